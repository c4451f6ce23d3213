// Tables of fields, from JSON schemas.
import { html, prose, row, table } from "../common/dom.js";
import { JSON_TYPE } from "../common/server.js";

const branches = (schema) => schema.anyOf ?? schema.oneOf ?? [];
const nameOf = (schema) => schema.$ref?.split("/").at(-1) ?? schema.title;

/** An array's long form is an object with no name. The page's opening describes it once. */
const isModel = (schema) => Boolean(schema.$ref ?? (schema.properties && schema.title));

function kindsOf(schema) {
  if (isModel(schema)) return [nameOf(schema)];
  if (branches(schema).length) return branches(schema).flatMap(kindsOf);
  if (schema.enum || schema.const)
    return (schema.enum ?? [schema.const]).map((each) => `"${each}"`);
  if (schema.items) return [kind(schema.items) ? `[${kind(schema.items)}]` : "array"];
  if (schema.additionalProperties?.constructor === Object) {
    return [`{name: ${kind(schema.additionalProperties)}}`];
  }
  return schema.type && schema.type !== "null" && !schema.properties ? [schema.type] : [];
}

const kind = (schema) => [...new Set(kindsOf(schema))].join(" | ");

function fieldRow(name, schema, isRequired) {
  const fallback = JSON.stringify(schema.default);
  const note = isRequired ? "required" : fallback ? `default ${fallback}` : "";
  return row([
    html("div", {}, html("code", {}, name), html("small", {}, note)),
    kind(schema),
    prose(schema.description),
  ]);
}

const fieldTable = (rows) =>
  html("div", { class: "fields" }, table(["Field", "Type", "Meaning"], rows));

/** The models in a schema at any depth, by name, outermost first. */
function modelsIn(schema, components, found = new Map()) {
  const own = schema.$ref ? components[nameOf(schema)] : schema;
  if (isModel(own)) found.set(own.title, own);
  const fields = Object.values(own.properties ?? {});
  const inner = [...branches(own), ...fields, own.items, own.additionalProperties];
  for (const each of inner.filter(Boolean)) modelsIn(each, components, found);
  return found;
}

function modelTables(heading, schema, components) {
  const models = schema ? [...modelsIn(schema, components).values()] : [];
  return models.flatMap(({ title, description, properties, required = [] }) => {
    const isRequired = (name) => heading === "Body" && required.includes(name);
    const names = Object.keys(properties).sort((a, b) => isRequired(b) - isRequired(a));
    return [
      html("h3", {}, `${heading}: ${title}`),
      description ? html("p", {}, prose(description)) : "",
      fieldTable(names.map((name) => fieldRow(name, properties[name], isRequired(name)))),
    ];
  });
}

export function parameterFields({ parameters = [] }) {
  const rows = parameters.map(({ name, schema, required }) => fieldRow(name, schema, required));
  return rows.length ? [html("h3", {}, "In the path and query"), fieldTable(rows)] : [];
}

export const bodyFields = ({ requestBody }) =>
  modelTables("Body", requestBody?.content[JSON_TYPE].schema);

export const replyFields = ({ responses }, components) =>
  modelTables("Reply", responses[200]?.content[JSON_TYPE]?.schema, components);
