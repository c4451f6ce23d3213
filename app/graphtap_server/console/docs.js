import { byId, call, json, make, row } from "./common.js";

const kind = (schema) =>
  schema.enum?.join(" | ") ?? schema.type ?? (schema.anyOf ?? schema.oneOf ?? []).map(kind).join(" | ");

function fields(schema) {
  const rows = Object.entries(schema.properties).map(([name, field]) => {
    const fallback = schema.required?.includes(name) ? "required" : JSON.stringify(field.default);
    return row("td", [name, kind(field), fallback ?? "", field.description ?? ""]);
  });
  return make("table", {}, row("th", ["Field", "Type", "Default", ""]), ...rows);
}

function describe(method, path, route) {
  const body = route.requestBody?.content["application/json"];
  const address = make("input", { value: path.replace("{name}", "toy"), size: 50, "aria-label": "Path" });
  const input = body && make("textarea", { "aria-label": "Body", rows: 3 }, JSON.stringify(body.example));
  const [button, output] = [make("button", {}, "Send"), make("pre", {})];
  button.onclick = async () => {
    try {
      const reply = await call(`.${address.value}`, input && JSON.parse(input.value), method);
      output.textContent = `${reply.status} ${await reply.text()}`;
    } catch (error) {
      output.textContent = error.message;
    }
  };
  const tables = body ? (body.schema.oneOf ?? [body.schema]).map(fields) : [];
  const title = make("summary", {}, `${method} ${path}`);
  return make("details", {}, title, make("p", {}, route.description ?? ""), ...tables, input ?? "", address, button, output);
}

const api = await json("openapi.json");
byId("status").textContent = api.info.summary;
for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, route] of Object.entries(methods)) {
    byId("routes").append(describe(method.toUpperCase(), path, route));
  }
}
