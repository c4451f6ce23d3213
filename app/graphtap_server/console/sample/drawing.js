// The picture of a sample.
import { svg } from "../common/dom.js";
import { textOf } from "../common/exact.js";
import { layOut } from "./layout.js";
import { coloursOf } from "./legend.js";

const HALF = 250; // Of the picture's side.
const MAX_LABELLED = 80;
const MAX_LETTERS = 20; // Every 64-bit integer fits.
const LETTER_WIDTH = 7;

function shortened(key) {
  const letters = [...textOf(key)];
  return letters.length > MAX_LETTERS
    ? `${letters.slice(0, MAX_LETTERS - 1).join("")}…`
    : textOf(key);
}

/** Those of the outermost ring point outwards, so that they never overlap. */
function label(node, { x, y, angle, isOutermost }) {
  if (!isOutermost) return svg("text", { x, y: y - 12 }, shortened(node.key));
  const isLeft = Math.cos(angle) < 0;
  const attributes = {
    transform: `translate(${x} ${y}) rotate(${(angle * 180) / Math.PI + (isLeft ? 180 : 0)})`,
    class: isLeft ? "left" : "right",
    x: isLeft ? -10 : 10,
    y: 4,
  };
  return svg("text", attributes, shortened(node.key));
}

function arrowhead() {
  const size = { viewBox: "0 0 6 6", markerWidth: 6, markerHeight: 6, refX: 13, refY: 3 };
  const head = svg("polygon", { points: "0,0 6,3 0,6" });
  return svg("marker", { id: "arrow", orient: "auto", ...size }, head);
}

export function drawing({ nodes, direction }, edges, onChoose) {
  const labelled = nodes.length <= MAX_LABELLED ? nodes : [];
  const letters = Math.max(0, ...labelled.map(({ key }) => shortened(key).length));
  const places = layOut(nodes, edges, HALF - 20 - LETTER_WIDTH * Math.min(letters, MAX_LETTERS));
  const colours = coloursOf(nodes);

  function line({ type, source, target }) {
    const [from, to] = [places.get(source), places.get(target)];
    const rest = source === target ? "c -24 32 24 32 0 0" : `L ${to.x} ${to.y}`;
    return svg("path", { d: `M ${from.x} ${from.y} ${rest}` }, svg("title", {}, type));
  }

  function dot(node) {
    const { x: cx, y: cy } = places.get(node);
    const r = node.hop === 0 ? 8 : labelled.length ? 5.5 : 3;
    const attributes = { cx, cy, r, fill: colours.get(node.group), onclick: () => onChoose(node) };
    return svg("circle", attributes, svg("title", {}, textOf(node.key)));
  }

  const viewBox = `${-HALF} ${-HALF} ${2 * HALF} ${2 * HALF}`;
  return svg(
    "svg",
    { viewBox, role: "img", "aria-label": "The sampled neighbourhood" },
    labelled.length && direction !== "both" ? arrowhead() : "",
    ...edges.map(line),
    ...nodes.map(dot),
    ...labelled.map((node) => label(node, places.get(node))),
  );
}
