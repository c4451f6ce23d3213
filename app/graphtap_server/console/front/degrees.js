// The histogram of in-degrees. Counting reads every edge, so it does not follow each change.
import { byId, show, update } from "../common/dom.js";
import { brief, counted, whole } from "../common/format.js";
import { Job } from "../common/job.js";
import { pathOf, post } from "../common/server.js";
import { histogram } from "./charts.js";

const MAX_UNASKED_EDGES = 10_000_000;

const job = new Job("degrees-error");
let graph;
let countedVersion;

function bar(nodes, i) {
  const [least, most] = [i && 2 ** (i - 1), 2 ** i - 1];
  const degrees = least === most ? whole(least) : `${whole(least)} to ${whole(most)}`;
  return { value: nodes, label: brief(least), title: `${degrees}: ${counted(nodes, "node")}` };
}

function showFreshness() {
  const isStale = countedVersion !== graph.version;
  const why = countedVersion ? "Stale: the graph has changed." : "Counting reads every edge.";
  byId("degrees").classList.toggle("stale", isStale);
  update("count", countedVersion ? "Count again" : "Count now");
  byId("count").hidden = !isStale || job.isRunning;
  update("degrees-note", job.isRunning ? "Counting…" : isStale ? why : "");
}

function count() {
  const counting = job.run(async (signal) => {
    const summary = await post(pathOf(graph, "summary"), { after: graph.version }, signal);
    const facts = [
      `Highest: ${whole(summary.max_in_degree)}`,
      counted(summary.isolated, "isolated node"),
      counted(summary.self_loops, "self-loop"),
      counted(summary.duplicates, "duplicate edge"),
    ];
    show("degrees", histogram(summary.in_degree_histogram.map(bar)), facts.join(" · "));
    countedVersion = summary.version;
  });
  showFreshness();
  counting.then(() => graph && showFreshness());
}

export function clear() {
  job.stop();
  graph = countedVersion = undefined;
  show("degrees");
}

export function follow(current) {
  const isNew = !graph;
  graph = current;
  if (isNew && graph.num_edges <= MAX_UNASKED_EDGES) count();
  else showFreshness();
}

byId("count").onclick = count;
