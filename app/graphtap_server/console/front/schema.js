// The chosen graph's types and columns.
import { html, row, show, table, update } from "../common/dom.js";
import { whole } from "../common/format.js";

function column([name, { categorical, datetime, dtype, shape }]) {
  const kind = categorical ? "text" : datetime ? "datetime" : dtype;
  const size = shape.length ? ` [${shape.join(", ")}]` : "";
  return html("div", {}, html("code", {}, name), ` ${kind}${size}`);
}

function typeRow([name, type]) {
  const notes = [
    type.has_keys && "has keys",
    type.undirected && "undirected",
    type.reverse_of && `reverse of ${type.reverse_of}`,
    type.removed && `${whole(type.removed)} removed`,
  ];
  return row([
    html("div", {}, name, html("small", {}, notes.filter(Boolean).join(", "))),
    whole(type.count - type.removed),
    html("div", {}, ...Object.entries(type.columns).map(column)),
  ]);
}

export const clear = () => show("schema");

export function follow({ nodes, edges, members }) {
  const types = [nodes, edges, members ? { members } : {}].flatMap(Object.entries);
  update("schema", table(["Type", "Count", "Columns"], types.map(typeRow)));
}
