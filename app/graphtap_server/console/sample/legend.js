// What the picture's colours stand for, and its nodes as a table.
import { html, row, svg, table } from "../common/dom.js";
import { textOf } from "../common/exact.js";
import { counted } from "../common/format.js";

const GOLDEN_ANGLE = 137.5; // Keeps any number of hues apart.
const DIRECTION_NOTES = {
  out: "Edges are drawn as stored. The batch's edge_index has them reversed.",
  both: "No arrows: the batch does not say which way each edge is stored.",
};

export function coloursOf(nodes) {
  const groups = [...new Set(nodes.map(({ group }) => group))];
  return new Map(groups.map((name, i) => [name, `oklch(0.66 0.16 ${40 - i * GOLDEN_ANGLE})`]));
}

function entry(symbol, name, amount) {
  const icon = svg("svg", { viewBox: "0 0 12 12", "aria-hidden": true }, symbol);
  return html("li", {}, icon, `${name}: ${amount}`);
}

export function legend({ nodes, edges, direction, isTyped }) {
  const colours = coloursOf(nodes);
  const dots = [...Map.groupBy(nodes, ({ group }) => group)].map(([name, own]) => {
    const dot = svg("circle", { cx: 6, cy: 6, r: 5, fill: colours.get(name) });
    return entry(dot, name, counted(own.length, "node"));
  });
  const lines = [...Map.groupBy(edges, ({ type }) => type)].map(([name, own]) => {
    const line = svg("path", { d: "M 0 6 H 12" });
    return entry(line, isTyped ? name : "all hops", counted(own.length, "edge"));
  });
  const note = DIRECTION_NOTES[direction];
  return [...dots, ...lines, note ? html("li", { class: "note" }, note) : ""];
}

export function nodeTable(nodes, onChoose) {
  const rows = nodes.map((node) => {
    const key = html("button", { class: "link", onclick: () => onChoose(node) }, textOf(node.key));
    return row([key, node.type, textOf(node.id), node.hop]);
  });
  return table(["Key", "Type", "Id", "Hop"], rows);
}
