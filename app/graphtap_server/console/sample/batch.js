// A reply of `sample`, as lists of nodes and edges.

/** A node's `group` is what its colour stands for: its type, or without types its hop. */
function nodesOf(type, part, isTyped) {
  const hops = part.num_sampled_nodes.flatMap((count, hop) => Array(count).fill(hop));
  return part.n_id.map((id, i) => {
    const group = isTyped ? type : hops[i] ? `hop ${hops[i]}` : "seed";
    return { type, id, key: part.keys?.[i], hop: hops[i], group };
  });
}

/** `edge_index` ends at the node that drew the edge, which with `out` is the edge's source. */
export function unpack(reply, direction) {
  const isTyped = "nodes" in reply;
  const nodeParts = Object.entries(isTyped ? reply.nodes : { node: reply });
  const edgeParts = Object.entries(isTyped ? reply.edges : { "node:edge:node": reply });
  const byType = new Map(nodeParts.map(([type, part]) => [type, nodesOf(type, part, isTyped)]));
  const edges = edgeParts.flatMap(([type, { edge_index: ends }]) => {
    const [from, to] = direction === "out" ? ends.toReversed() : ends;
    const [sources, targets] = [0, -1].map((end) => byType.get(type.split(":").at(end)));
    return from.map((source, i) => ({ type, source: sources[source], target: targets[to[i]] }));
  });
  const nodes = [...byType.values()].flat().sort((a, b) => a.hop - b.hop);
  return { nodes, edges, direction, isTyped, isTruncated: Boolean(reply.truncated) };
}
