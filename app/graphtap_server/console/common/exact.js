// JSON whose numbers stay as they were written. JavaScript's own would round a 64-bit integer,
// and turn 1.0 into 1, which the server reads as another dtype.

/** A number that would be rewritten is kept as its text, which `JSON.stringify` gives back. */
export function parse(text) {
  if (!JSON.rawJSON) throw new Error("This browser is too old to read 64-bit integers exactly.");
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

export const textOf = (value) => (JSON.isRawJSON(value) ? value.rawJSON : String(value));

/** An integer of any size, from what a person typed. Undefined if it is none. */
export const integer = (text) =>
  /^\s*-?\d+\s*$/.test(text) ? JSON.rawJSON(String(BigInt(text))) : undefined;
