// Amounts and times, for people to read. Keys and ids never come here.

const formatter = (options) => new Intl.NumberFormat("en", options).format;

export const whole = formatter();
export const brief = formatter({ notation: "compact", maximumFractionDigits: 1 });
const rough = formatter({ maximumSignificantDigits: 3 });

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${rough(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const duration = (seconds) =>
  seconds < 1 ? `${rough(seconds * 1000)} ms` : `${rough(seconds)} s`;

/** In the reader's zone, with the date unless that is today. */
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], {
    dateStyle: isToday ? undefined : "medium",
    timeStyle: "medium",
  });
}
