// Bar charts.
import { svg } from "../common/dom.js";

const WIDTH = 480;

function bars(items, slots, height) {
  const width = WIDTH / slots;
  const most = Math.max(...items.map((item) => item.value)) || 1;
  return items.map(({ value, title }, i) => {
    const tall = value && Math.max((value / most) * height, 1);
    const box = { x: i * width + 1, y: height - tall, width: width - 2, height: tall };
    return svg("rect", box, svg("title", {}, title));
  });
}

/** From items with a `value`, a `label` and a `title`. */
export function histogram(items) {
  const slots = Math.max(items.length, 8);
  const every = Math.ceil(slots / 14);
  const labels = items
    .map(({ label }, i) => svg("text", { x: ((i + 0.5) * WIDTH) / slots, y: 106 }, label))
    .filter((_, i) => i % every === 0);
  const frame = { viewBox: `0 0 ${WIDTH} 112`, role: "img", "aria-label": "A histogram" };
  return svg("svg", frame, ...bars(items, slots, 90), ...labels);
}

/** The latest of `slots` values is at the right. */
export function sparkline(values, slots, format) {
  const padded = [...Array(slots - values.length).fill(0), ...values];
  const items = padded.map((value) => ({ value, title: format(value) }));
  const frame = { viewBox: `0 0 ${WIDTH} 60`, preserveAspectRatio: "none", "aria-hidden": true };
  return svg("svg", frame, ...bars(items, slots, 60));
}
