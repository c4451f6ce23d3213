// Everything from the server becomes text nodes or attribute values, never markup.
const SVG = new Set(["rect", "circle", "line", "text", "title"]);

export const byId = (id) => document.getElementById(id);

export function make(tag, attributes, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const row = (tag, cells, attributes = {}) =>
  make("tr", attributes, ...cells.map((cell) => make(tag, {}, cell)));

export async function call(path, body, method = body ? "POST" : "GET") {
  const headers = { "content-type": "application/json" };
  if (byId("token").value) headers.authorization = `Bearer ${byId("token").value}`;
  const reply = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
  if (!reply.ok) throw new Error((await reply.json()).message);
  return reply;
}

export const json = async (...request) => (await call(...request)).json();
