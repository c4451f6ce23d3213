import { make } from "./common.js";

const COLOURS = ["#e1572a", "#2a7de1", "#3aa676", "#9a62d6", "#c9a227"];
export const MAX_NODES = 400;

export function bars(values, height, label) {
  const [width, most] = [480 / Math.max(values.length, 12), Math.max(...values, 1)];
  return values.flatMap((value, i) => {
    const [x, tall] = [i * width, value && Math.max((value / most) * height, 1)];
    const box = { x: x + 1, y: height - tall, width: width - 2, height: tall };
    const bar = make("rect", box, make("title", {}, value.toLocaleString()));
    return label ? [bar, make("text", { x: x + width / 2, y: height + 14 }, label(i))] : [bar];
  });
}

// Each hop is a ring, and a node sits near the one that first drew it.
export function neighbourhood(batch) {
  const edgeParts = batch.edges ?? { "node:edge:node": batch };
  const nodes = {};
  for (const [type, part] of Object.entries(batch.nodes ?? { node: batch })) {
    const hops = part.num_sampled_nodes.flatMap((count, hop) => Array(count).fill(hop));
    nodes[type] = part.n_id.map((id, i) => ({ type, id, hop: hops[i], angle: 0 }));
  }
  const edges = Object.entries(edgeParts).flatMap(([name, { edge_index: [from, to] }]) => {
    const types = name.split(":");
    return from.map((source, i) => [nodes[types[0]][source], nodes[types.at(-1)][to[i]]]);
  });
  for (const [source, target] of edges) if (target.hop < source.hop) source.parent ??= target;

  const all = Object.values(nodes).flat();
  const depth = Math.max(...all.map((node) => node.hop), 1);
  for (let hop = 0; hop <= depth; hop++) {
    const ring = all.filter((node) => node.hop === hop);
    ring.sort((a, b) => a.parent.angle - b.parent.angle).forEach((node, i) => {
      node.angle = (2 * Math.PI * (i + 0.5)) / ring.length;
      node.x = (240 * hop * Math.cos(node.angle)) / depth;
      node.y = (165 * hop * Math.sin(node.angle)) / depth;
    });
  }
  const dot = ({ x, y, hop, type, id }) =>
    make("circle", { cx: x, cy: y, r: hop ? 5 : 8, fill: COLOURS[hop % COLOURS.length] }, make("title", {}, `${type} ${id}`));
  return [
    ...edges.slice(0, 10 * MAX_NODES).map(([a, b]) => make("line", { x1: a.x, y1: a.y, x2: b.x, y2: b.y })),
    ...all.map(dot),
    ...(all.length <= 60 ? all.map(({ x, y, id }) => make("text", { x, y: y - 10 }, String(id))) : []),
  ];
}
