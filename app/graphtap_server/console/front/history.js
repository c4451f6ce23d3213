// The chosen graph's latest versions. Changes appear at the top as they come in.
import { html, prose, row, show, table, update } from "../common/dom.js";
import { moment } from "../common/format.js";
import { Job } from "../common/job.js";
import { get, pathOf } from "../common/server.js";

const LATEST = 20;
const RECHECK_MS = 5000; // A tag or a purge shows in no list of graphs.

const job = new Job("history-error");
let asked;

function entryRow({ version, time, who, change, tags }) {
  const labels = tags.map((tag) => html("mark", {}, tag));
  return row([
    moment(time),
    html("div", {}, change, ...labels, html("small", {}, who ? `by ${who}` : "")),
    html("code", {}, version),
  ]);
}

export function clear() {
  job.stop();
  asked = undefined;
  show("history");
}

export function follow(graph) {
  const isFresh = asked?.version === graph.version && Date.now() - asked.time < RECHECK_MS;
  if (isFresh || job.isRunning) return;
  asked = { version: graph.version, time: Date.now() };
  job.run(async (signal) => {
    const { history } = await get(pathOf(graph, `history?limit=${LATEST}`), signal);
    const note = history.length < LATEST ? "" : `\`graphtap history ${graph.name}\` has more.`;
    update("history", table(["When", "Change", "Version"], history.map(entryRow)), prose(note));
  });
}
