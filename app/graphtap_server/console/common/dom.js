// Building the page. Whatever is passed in becomes text or an attribute's value, never markup.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const option = (value) => html("option", { value }, value);

export const row = (cells, attributes = {}) =>
  html("tr", attributes, ...cells.map((cell) => html("td", {}, cell)));

export function table(headings, rows) {
  const head = html("tr", {}, ...headings.map((heading) => html("th", {}, heading)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows));
}

/** Replace what an element holds. With no children, empty it. */
export const show = (id, ...children) => byId(id).replaceChildren(...children);

/** Like `show`, but leaves alone what would not change, so that focus and selections last. */
export function update(id, ...children) {
  const fresh = byId(id).cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(byId(id))) show(id, ...fresh.childNodes);
}

/** Text in which `code` stands between backticks. */
export function prose(text = "") {
  const parts = text.split("`").map((part, i) => (i % 2 ? html("code", {}, part) : part));
  return html("span", {}, ...parts);
}
