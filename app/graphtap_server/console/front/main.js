// The console: asks the server for its state every second, and hands that to the panels.
import { byId, show, update } from "../common/dom.js";
import { moment } from "../common/format.js";
import { get } from "../common/server.js";
import { token } from "../common/token.js";
import * as sampler from "../sample/sampler.js";
import * as activity from "./activity.js";
import "./copy.js";
import * as degrees from "./degrees.js";
import * as graphList from "./graphs.js";
import * as history from "./history.js";
import * as schema from "./schema.js";

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const NO_GRAPHS = { graphs: [], damaged: {}, changed: {} };
const PANELS = [schema, history, degrees, sampler]; // Each has `clear()` and `follow(graph)`.

let listing = NO_GRAPHS;
let chosenName;
let heardAt;

/** The address's fragment names the chosen graph, so a reload or a link keeps it. */
function showGraphs() {
  const named = (name) => listing.graphs.find((graph) => graph.name === name);
  const wanted = location.hash.slice(1);
  const chosen = wanted ? named(wanted) : (named(chosenName) ?? listing.graphs[0]);
  if (chosen?.name !== chosenName) PANELS.forEach((panel) => panel.clear());
  chosenName = chosen?.name;
  graphList.showList(listing, chosenName);
  graphList.showMissing(chosen || Object.hasOwn(listing.damaged, wanted) ? "" : wanted);
  byId("chosen").hidden = !chosen;
  if (chosen) PANELS.forEach((panel) => panel.follow(chosen));
}

function showState(state, notice = "") {
  document.body.dataset.state = state;
  update("notice", notice);
}

function showFailure(error) {
  activity.clear();
  if (error.status === 401) {
    [listing, heardAt] = [NO_GRAPHS, undefined];
    showGraphs();
    show("status");
    const fault = token() ? "The server refused this token." : "This server needs a token.";
    const [cause] = error.message.split(/(?<=\.) /); // The rest is advice for programs.
    showState("waiting", `${fault} Enter one above.\nIt says: ${cause}`);
  } else if (heardAt) {
    showState("stale", `${error.message} What you see is stale, from ${moment(heardAt)}.`);
  } else {
    showState("waiting", error.message);
  }
}

async function refresh() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const status = await get("/v1/status", signal); // First and alone: a refusal is logged.
  const [graphs, metrics] = await Promise.all([get("/v1/graphs", signal), get("/metrics", signal)]);
  [listing, heardAt] = [graphs, Date.now()];
  showState("live");
  update("status", `${status.version} on ${status.device} · role: ${status.role}`);
  activity.showMetrics(metrics);
  graphList.showWelcome(listing, status.role);
  showGraphs();
}

const pause = () =>
  new Promise((resume) => {
    setTimeout(resume, POLL_MS);
    byId("token").oninput = resume;
  });

async function poll() {
  for (;;) {
    const used = token();
    await refresh().catch(showFailure);
    if (token() === used) await pause();
    if (token() !== used) activity.clear(); // Each token has counts of its own.
  }
}

addEventListener("hashchange", showGraphs);
poll();
