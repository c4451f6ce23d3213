// Code that repeats a request. It reads the token from GRAPHTAP_TOKEN, and never holds it.
import { BASE, pathOf } from "../common/server.js";
import { token } from "../common/token.js";

const UNSEEN = /(?=[^ \u{10000}-\u{10ffff}])[\p{C}\p{Z}]/gu; // A copy might lose or change these.

/** JSON, which for strings, numbers and lists of them is also Python. */
function literal(value) {
  const escaped = (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(UNSEEN, escaped);
}

function inPython(value) {
  if (Array.isArray(value)) return `[${value.map(inPython).join(", ")}]`;
  return value === true ? "True" : literal(value);
}

export const shellWord = (text) =>
  /^[\w:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

export function python(graph, { version, node_type: type, ...request }) {
  const options = Object.entries(request).map(([name, value]) => {
    const hasType = type !== undefined && (name === "seeds" || name === "keys");
    return `    ${name}=${hasType ? `(${literal(type)}, ${inPython(value)})` : inPython(value)},`;
  });
  return [
    "import graphtap",
    "",
    ...(token() ? ["# The token comes from GRAPHTAP_TOKEN."] : []),
    `client = graphtap.connect(${literal(BASE)})`,
    `graph = client.graph(${literal(graph.name)}, version=${literal(version)})`,
    "batch = graph.sample(",
    ...options,
    ")",
    "print(batch)",
  ].join("\n");
}

export function curl(graph, request) {
  const lines = [
    `curl ${shellWord(BASE + pathOf(graph, "sample"))}`,
    token() && '-H "Authorization: Bearer $GRAPHTAP_TOKEN"',
    `--json ${shellWord(literal(request))}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}
