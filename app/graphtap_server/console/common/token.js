// The token in the header's field. The tab keeps it, apart for each server behind one proxy.
import { byId } from "./dom.js";

const KEY = `graphtap token for ${new URL(".", location).pathname}`;
const field = byId("token");

field.value = sessionStorage.getItem(KEY) ?? "";
field.addEventListener("input", () => sessionStorage.setItem(KEY, field.value));

export const token = () => field.value.trim();
