// From what a person types to a node's key. In a type without keys, a key is an id.
import { integer } from "../common/exact.js";
import { pathOf, post } from "../common/server.js";
import { unpack } from "./batch.js";

const TRIES = 32;

/** Of those of the ids that are not removed, one with a neighbour if there is any. */
async function bestKey(graph, ofType, ids, signal) {
  const request = { seeds: ids, num_neighbors: [1], on_missing: "skip", return_keys: true };
  const batch = unpack(await post(pathOf(graph, "sample"), { ...ofType, ...request }, signal));
  const seeds = batch.nodes.filter(({ hop }) => hop === 0);
  const reached = new Set(batch.edges.map(({ target }) => target));
  return (seeds.find((node) => reached.has(node)) ?? seeds[0])?.key;
}

/** A seed to suggest. It also shows whether the type's keys are text or integers. */
export async function exampleKey(graph, type, signal) {
  const { count } = graph.nodes[type];
  const ofType = graph.typed ? { node_type: type } : {};
  const spread = Array.from({ length: TRIES }, (_, i) => Math.floor((i * count) / TRIES));
  const key = await bestKey(graph, ofType, spread, signal);
  if (key !== undefined) return key;
  // Those were all removed, so the list of the rest is likely to be short.
  const { values } = await post(pathOf(graph, "nodes"), { ...ofType, where: {} }, signal);
  if (!values.length) throw new Error("There are no nodes of this type.");
  return bestKey(graph, ofType, values.slice(0, TRIES), signal);
}

/** Text is taken to the letter, with its spaces, commas, quotes and zeros. */
export function keyFrom(typed, example) {
  const key = typeof example === "string" ? typed : integer(typed);
  if (key === undefined) throw new Error(`These nodes go by integers, and "${typed}" is none.`);
  return key;
}
