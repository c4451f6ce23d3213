// Where nodes go: each hop is a ring, and a node's wedge is shared out among those that it drew.

/** Under each node, those that it was the first to draw. */
function treeOf(nodes, edges) {
  const parents = new Map();
  for (const { source, target } of edges) {
    const [near, far] = source.hop < target.hop ? [source, target] : [target, source];
    if (near.hop === far.hop - 1 && !parents.has(far)) parents.set(far, near);
  }
  return Map.groupBy(nodes.slice(1), (node) => parents.get(node) ?? nodes[0]);
}

/** Each node's place, around the seed at (0, 0). The seed is the first node. */
export function layOut(nodes, edges, radius) {
  const tree = treeOf(nodes, edges);
  const depth = Math.max(nodes.at(-1).hop, 1);
  const step = (2 * Math.PI) / nodes.filter((node) => !tree.has(node)).length;
  const places = new Map();
  let leaves = 0;

  function place(node) {
    const first = leaves;
    if (tree.has(node)) tree.get(node).forEach(place);
    else leaves += 1;
    const angle = (step * (first + leaves - 1)) / 2;
    const distance = (radius * node.hop) / depth;
    const [x, y] = [distance * Math.cos(angle), distance * Math.sin(angle)];
    places.set(node, { x, y, angle, isOutermost: node.hop === depth });
  }

  place(nodes[0]);
  return places;
}
