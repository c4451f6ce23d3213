// Reading Prometheus's text, and what happened between two readings.

const LINE = /^graphtap_(\w+)(?:\{(.*)\})? (\S+)$/gm;
const LABEL = /(\w+)="([^"]*)"/g;
// Work on graphs and arrays. The console's own polling is none of these.
const WORK = /^\/v1\/(ops\/|graphs\/\{name\}\/(?!history$))/;

export function read(text) {
  const samples = new Map();
  for (const [, name, labels = "", value] of text.matchAll(LINE)) {
    const pairs = [...labels.matchAll(LABEL)].map((match) => match.slice(1));
    samples.set(`${name} ${labels}`, { ...Object.fromEntries(pairs), name, value: Number(value) });
  }
  return { time: performance.now() / 1000, samples };
}

/** False after a restart, or if another replica answered: their counts cannot be compared. */
export const continues = (earlier, later) =>
  [...earlier.samples].every(([key, { name, value }]) => {
    const now = later.samples.get(key)?.value;
    return name.endsWith("_created") ? now === value : !name.endsWith("_total") || now >= value;
  });

/** What each count has gained, leaving out the routes that are not work. */
export const gains = (earlier, later) =>
  [...later.samples]
    .filter(([, { route }]) => !route || WORK.test(route))
    .map(([key, sample]) => {
      const before = earlier.samples.get(key)?.value ?? 0;
      return { ...sample, value: sample.value - before };
    });

export const total = (samples, name, isWanted = () => true) =>
  samples.reduce((sum, each) => sum + (each.name === name && isWanted(each) ? each.value : 0), 0);

/** The least of the histogram's bounds that this share of the requests kept within. */
export function latencyBound(samples, share) {
  const wanted = share * total(samples, "request_seconds_count");
  const bounds = samples.map(({ le }) => Number(le)).filter(Number.isFinite);
  const within = (bound) => total(samples, "request_seconds_bucket", ({ le }) => +le === bound);
  return Math.min(...bounds.filter((bound) => within(bound) >= wanted));
}
