import { byId, call, json, make, row } from "./common.js";
import { MAX_NODES, bars, neighbourhood } from "./drawing.js";

const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const bytes = (count) => `${brief(count)}B`.replace("BB", "GB");
const form = byId("sample");
const history = Array(60).fill(0);
let chosen, listed, totals, pollFailed;

const reporting = (work) => async (event) => {
  event?.preventDefault();
  try {
    await work();
    byId("error").textContent = "";
  } catch (error) {
    byId("error").textContent = error.message;
  }
};

function showGraphs(graphs) {
  const rows = graphs.map((graph) => {
    const button = make("button", {}, graph.name);
    button.onclick = reporting(() => choose(graph, graphs));
    const cells = [button, brief(graph.num_nodes), brief(graph.num_edges), `${bytes(graph.bytes)} (${graph.placement})`];
    return row("td", cells, { "aria-selected": graph.name === chosen?.name });
  });
  byId("graphs").replaceChildren(row("th", ["Name", "Nodes", "Edges", "Memory"]), ...rows);
}

async function choose(graph, graphs) {
  chosen = graph;
  showGraphs(graphs);
  const types = Object.entries({ ...graph.nodes, ...graph.edges });
  const lines = types.flatMap(([type, { count, columns }]) => [
    `${type}: ${count.toLocaleString("en")}`,
    ...Object.entries(columns).map(([name, c]) => `  ${name}: ${c.categorical ? "text" : c.dtype} [${c.shape}]`),
  ]);
  byId("schema").textContent = lines.join("\n");
  form.type.replaceChildren(...Object.keys(graph.nodes).map((type) => make("option", { value: type }, type)));
  const summary = await json(`v1/graphs/${graph.name}/summary`, {});
  byId("degrees").replaceChildren(...bars(summary.in_degree_histogram, 110, (i) => brief(i && 2 ** (i - 1))));
}

async function sample() {
  if (!chosen) throw new Error("There is no graph yet. Try `graphtap generate demo`.");
  const [seeds, fanouts] = [[Number(form.node.value)], form.fanouts.value.split(/[ ,]+/).filter(Boolean).map(Number)];
  const request = { seeds, num_neighbors: fanouts, max_nodes: MAX_NODES };
  if (chosen.typed) request.node_type = form.type.value;
  const address = new URL(`v1/graphs/${chosen.name}/sample`, location);
  const batch = await json(address, request);
  byId("drawing").replaceChildren(...neighbourhood(batch));

  const given = chosen.typed ? `(${JSON.stringify(request.node_type)}, [${seeds}])` : `[${seeds}]`;
  byId("python").textContent =
    `graph = graphtap.connect("${new URL(".", location)}").graph("${chosen.name}")\n` +
    `graph.sample(${given}, [${fanouts.join(", ")}], max_nodes=${MAX_NODES}, random_seed=${batch.random_seed})`;
  const body = JSON.stringify({ ...request, random_seed: batch.random_seed }).replaceAll("'", "'\\''");
  const token = byId("token").value ? ' -H "Authorization: Bearer $GRAPHTAP_TOKEN"' : "";
  byId("curl").textContent = `curl ${address}${token} --json '${body}'`;
}

async function showThroughput() {
  const lines = (await (await call("metrics")).text()).split("\n");
  const sum = (name) =>
    lines.filter((line) => line.startsWith(name)).reduce((total, line) => total + Number(line.split(" ").at(-1)), 0);
  const now = [performance.now() / 1000, ...["requests", "edges", "reply_bytes"].map((name) => sum(`graphtap_${name}_total`))];
  const [, requests, edges, sent] = now.map((value, i) => (totals ? Math.max(value - totals[i], 0) / (now[0] - totals[0]) : 0));
  totals = now;
  history.push(edges);
  history.shift();
  byId("rates").textContent = `${brief(edges)} edges/s · ${bytes(sent)}/s · ${brief(requests)} requests/s`;
  byId("history").replaceChildren(...bars(history, 60));
}

async function poll() {
  try {
    const [status, { graphs, damaged }] = await Promise.all([json("v1/status"), json("v1/graphs"), showThroughput()]);
    byId("status").textContent = [`${status.version} on ${status.device}`, ...Object.values(damaged)].join(" · ");
    if (listed !== (listed = JSON.stringify(graphs))) {
      showGraphs(graphs);
      if (graphs.length) reporting(() => choose(graphs.find(({ name }) => name === chosen?.name) ?? graphs[0], graphs))();
    }
    if (pollFailed) byId("error").textContent = "";
    pollFailed = false;
  } catch (error) {
    byId("error").textContent = error.message;
    pollFailed = true;
  }
  setTimeout(poll, 1000);
}

form.onsubmit = reporting(sample);
poll();
