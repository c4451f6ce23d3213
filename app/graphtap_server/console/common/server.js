// Requests to the server that sent this page, under whatever prefix a proxy has given it.
import { parse } from "./exact.js";
import { token } from "./token.js";

export const JSON_TYPE = "application/json";
export const BASE = new URL(".", location).href.slice(0, -1);

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The body goes as it is. Gives the reply whatever its status, and throws if none comes. */
export async function send(method, path, { body, type = JSON_TYPE, signal } = {}) {
  if (!path.startsWith("/")) throw new Error("A path starts with /.");
  if (/[^ -~]/.test(token())) throw new Refusal(401, "A token has only ASCII characters.");
  const headers = { "content-type": type };
  if (token()) headers.authorization = `Bearer ${token()}`;
  try {
    const reply = await fetch(BASE + path, { method, headers, body, signal, cache: "no-store" });
    const isJson = reply.headers.get("content-type")?.startsWith(JSON_TYPE);
    return { ok: reply.ok, status: reply.status, isJson, text: await reply.text() };
  } catch {
    throw new Error("The server does not answer.");
  }
}

/** What a good reply holds, parsed if it is JSON. Any other is thrown. */
function contentOf({ ok, status, isJson, text }) {
  const content = isJson ? parse(text) : text;
  if (ok) return content;
  throw new Refusal(status, content.message ?? `A proxy answered ${status} for the server.`);
}

export const get = async (path, signal) => contentOf(await send("GET", path, { signal }));

export const post = async (path, fields, signal) =>
  contentOf(await send("POST", path, { body: JSON.stringify(fields), signal }));

export const pathOf = (graph, route) => `/v1/graphs/${graph.name}/${route}`;
