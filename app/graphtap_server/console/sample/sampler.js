// The form that asks for a sample, and what it shows of the reply.
import { byId, option, show, update } from "../common/dom.js";
import { integer, textOf } from "../common/exact.js";
import { Job } from "../common/job.js";
import { pathOf, post } from "../common/server.js";
import { unpack } from "./batch.js";
import { drawing } from "./drawing.js";
import { legend, nodeTable } from "./legend.js";
import { MAX_EDGES, MAX_NODES, leftOut } from "./limits.js";
import { exampleKey, keyFrom } from "./seeds.js";
import { curl, python } from "./snippets.js";

const OUTPUTS = ["drawing", "legend", "left-out", "nodes", "python", "curl"];

const fields = byId("sample").elements;
const sampling = new Job("sample-error");
const suggesting = new Job("sample-error");
let graph;
let drawnVersion;

function fanouts() {
  const numbers = fields.fanouts.value
    .split(/[\s,]+/)
    .filter(Boolean)
    .map(integer);
  if (numbers.includes(undefined)) throw new Error("Fan-outs are integers, such as 6, 4.");
  return numbers;
}

function requestFor(type, key) {
  return {
    ...(graph.typed && { node_type: type }),
    [graph.nodes[type].has_keys ? "keys" : "seeds"]: [key],
    num_neighbors: fanouts(),
    ...(fields.direction.value !== "in" && { direction: fields.direction.value }),
    max_nodes: MAX_NODES,
    return_keys: true,
  };
}

function erase() {
  [sampling, suggesting].forEach((job) => job.stop());
  drawnVersion = undefined;
  OUTPUTS.forEach((id) => show(id));
  byId("result").hidden = true;
  showFreshness();
}

function showFreshness() {
  const isStale = Boolean(drawnVersion) && drawnVersion !== graph.version;
  const note = `Stale: this is from version ${drawnVersion}, and the graph has changed since.`;
  update("sample-note", isStale ? note : "");
  byId("drawing").classList.toggle("stale", isStale);
}

async function draw(type, key, signal) {
  const request = requestFor(type, key);
  const reply = await post(pathOf(graph, "sample"), request, signal);
  const repeat = { ...request, random_seed: reply.random_seed, version: reply.version };
  const batch = unpack(reply, request.direction);
  const omissions = await leftOut(graph, repeat, batch, signal);
  signal.throwIfAborted();
  show("left-out", omissions);
  show("drawing", drawing(batch, batch.edges.slice(0, MAX_EDGES), sampleAround));
  show("legend", ...legend(batch));
  show("nodes", nodeTable(batch.nodes, sampleAround));
  show("python", python(graph, repeat));
  show("curl", curl(graph, repeat));
  byId("result").hidden = false;
  drawnVersion = reply.version;
}

function sample(type, findKey) {
  erase();
  sampling.run(async (signal) => draw(type, await findKey(signal), signal));
}

function sampleAround({ type, key }) {
  [fields.type.value, fields.seed.value] = [type, textOf(key)];
  sample(type, () => key);
}

function sampleAsTyped(event) {
  event.preventDefault();
  const [type, typed] = [fields.type.value, fields.seed.value];
  sample(type, async (signal) => keyFrom(typed, await exampleKey(graph, type, signal)));
}

function suggestSeed() {
  fields.seed.value = "";
  suggesting.run(async (signal) => {
    fields.seed.value = textOf(await exampleKey(graph, fields.type.value, signal));
  });
}

export function clear() {
  erase();
  graph = undefined;
  fields.seed.value = "";
  fields.type.replaceChildren();
}

export function follow(current) {
  graph = current;
  const types = Object.keys(graph.nodes);
  const listed = [...fields.type.options].map(({ value }) => value);
  if (JSON.stringify(types) !== JSON.stringify(listed)) {
    erase();
    fields.type.replaceChildren(...types.map(option));
    // A type that no edges lead into has no neighbours to draw.
    fields.type.value = Object.keys(graph.edges)[0]?.split(":").at(-1) ?? types[0];
    suggestSeed();
  }
  byId("type-field").hidden = !graph.typed;
  update("seed-kind", graph.nodes[fields.type.value]?.has_keys ? "Seed key" : "Seed id");
  showFreshness();
}

byId("sample").onsubmit = sampleAsTyped;
fields.type.onchange = suggestSeed;
fields.seed.oninput = () => suggesting.stop();
