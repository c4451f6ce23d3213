// What the server is doing: rates by the second, and latency by route over the last minute.
import { html, row, show, table, update } from "../common/dom.js";
import { brief, bytes, duration, whole } from "../common/format.js";
import { sparkline } from "./charts.js";
import { continues, gains, latencyBound, read, total } from "./metrics.js";

const KEPT_SECONDS = 60;
const HEADINGS = ["Route", "Requests", "Errors", "Mean", "Median", "99%"];

const isChange = ({ route, status }) => route.endsWith("/changes") && status === "200";
const RATES = [
  { label: "requests/s", name: "requests_total", format: brief },
  { label: "edges/s", name: "edges_total", format: brief },
  { label: "sent/s", name: "reply_bytes_total", format: bytes },
  { label: "changes/s", name: "requests_total", format: brief, isWanted: isChange },
];

let readings = []; // Each has the `rates` since the one before it.

function ratesBetween(earlier, later) {
  const gained = gains(earlier, later);
  const seconds = later.time - earlier.time;
  return RATES.map(({ name, isWanted }) => total(gained, name, isWanted) / seconds);
}

function tile({ label, format }, i) {
  const values = readings.slice(1).map(({ rates }) => rates[i]);
  const now = html("strong", {}, values.length ? format(values.at(-1)) : "–");
  return html("div", {}, now, ` ${label}`, sparkline(values, KEPT_SECONDS, format));
}

function latencyRow([route, samples]) {
  const count = total(samples, "request_seconds_count");
  const bounds = [0.5, 0.99].map((share) => latencyBound(samples, share));
  return row([
    route.replace(/^\/v1\/(graphs\/\{name\}\/)?/, ""),
    whole(count),
    whole(total(samples, "requests_total", ({ status }) => status >= 400)),
    duration(total(samples, "request_seconds_sum") / count),
    ...bounds.map((bound) => (bound < Infinity ? `≤ ${duration(bound)}` : "off the scale")),
  ]);
}

function latencyTable() {
  const byRoute = Map.groupBy(gains(readings[0], readings.at(-1)), ({ route }) => route);
  const used = [...byRoute].filter(([, samples]) => total(samples, "request_seconds_count"));
  if (!used.length) return html("p", { class: "note" }, "No requests seen.");
  return table(HEADINGS, used.map(latencyRow));
}

export function clear() {
  readings = [];
  update("rates", ...RATES.map(tile));
  show("latency");
}

export function showMetrics(text) {
  const [last, now] = [readings.at(-1), read(text)];
  if (last && continues(last, now)) {
    const recent = readings.filter(({ time }) => now.time - time <= KEPT_SECONDS);
    readings = [...recent, { ...now, rates: ratesBetween(last, now) }].slice(-KEPT_SECONDS);
  } else {
    readings = [now];
  }
  update("rates", ...RATES.map(tile));
  update("latency", latencyTable());
}
