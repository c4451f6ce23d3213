// The table of graphs, or what to type if there are none.
import { byId, html, row, table, update } from "../common/dom.js";
import { brief, bytes, moment } from "../common/format.js";
import { BASE } from "../common/server.js";
import { token } from "../common/token.js";
import { shellWord } from "../sample/snippets.js";

const HEADINGS = ["Name", "Nodes", "Edges", "Memory", "Changed"];

const living = (types) =>
  Object.values(types).reduce((sum, { count, removed }) => sum + count - removed, 0);

export function showList({ graphs, changed, damaged }, chosenName) {
  const rows = graphs.map(({ name, nodes, edges, ...graph }) => {
    const cells = [
      html("a", { href: `#${name}` }, name),
      brief(living(nodes)),
      brief(living(edges)),
      `${bytes(graph.bytes)} (${graph.placement})`,
      changed[name] ? moment(changed[name]) : "",
    ];
    return row(cells, { "aria-current": name === chosenName });
  });
  update("graphs", rows.length ? table(HEADINGS, rows) : "");
  update("damaged", ...Object.values(damaged).map((why) => html("p", { class: "error" }, why)));
}

export function showMissing(name) {
  const scope = token() ? " that this token can see" : "";
  update("missing", name && `There is no graph "${name}"${scope}.`);
}

export function showWelcome({ graphs }, role) {
  byId("welcome").hidden = graphs.length > 0;
  byId("welcome-token").hidden = !token();
  byId("welcome-reader").hidden = role !== "read";
  update("first-command", `graphtap generate demo --url ${shellWord(BASE)}`);
  update("load-command", `graphtap load mine edges.csv --url ${shellWord(BASE)}`);
}
