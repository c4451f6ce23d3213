// How much is drawn, and saying what that leaves out.
import { counted, whole } from "../common/format.js";
import { pathOf, post } from "../common/server.js";
import { unpack } from "./batch.js";

export const MAX_NODES = 400;
export const MAX_EDGES = 4000;
const MAX_COUNTED = 5000;

/** The same draw with more room tells how many nodes were turned away. */
async function missingNodes(graph, request, signal) {
  const roomy = { ...request, max_nodes: MAX_COUNTED, return_keys: false };
  try {
    const { nodes, isTruncated } = unpack(await post(pathOf(graph, "sample"), roomy, signal));
    return (isTruncated ? "more than " : "") + counted(nodes.length - MAX_NODES, "node");
  } catch {
    return "the other nodes"; // The larger draw may be past a limit of the server's.
  }
}

export async function leftOut(graph, request, { edges, isTruncated }, signal) {
  const notes = [];
  if (isTruncated) {
    const missing = await missingNodes(graph, request, signal);
    notes.push(
      `Only the first ${MAX_NODES} nodes are drawn. Left out: ${missing}, with their edges.`,
    );
  }
  if (edges.length > MAX_EDGES) {
    notes.push(`Only ${whole(MAX_EDGES)} of the batch's ${whole(edges.length)} edges are drawn.`);
  }
  return notes.join(" ");
}
