// A form that sends a route's example. The body and the reply are text, and are never parsed.
import { html, option } from "../common/dom.js";
import { counted } from "../common/format.js";
import { send } from "../common/server.js";

const MAX_SHOWN = 200_000;

/** A line for each field. */
function written(example) {
  if (typeof example === "string") return example;
  const line = ([name, value]) => `\n  ${JSON.stringify(name)}: ${JSON.stringify(value)}`;
  return `{${Object.entries(example).map(line).join(",")}\n}`;
}

function examplePath({ path, parameters = [] }) {
  const example = (_, name) => parameters.find((each) => each.name === name).schema.examples[0];
  return path.replace(/\{(\w+)\}/g, example);
}

/** The body's field, and a choice of media types if there are examples of several. */
function bodyInputs(content) {
  const types = Object.keys(content).filter((type) => content[type].example);
  const body = html("textarea", { name: "body", "aria-label": "Body", spellcheck: false });
  const choice = html("select", { name: "type", "aria-label": "Media type" }, ...types.map(option));
  choice.hidden = types.length < 2;
  choice.onchange = () => {
    body.value = written(content[choice.value].example);
    body.rows = body.value.split("\n").length + 1;
  };
  choice.onchange();
  return [choice, body];
}

function shown(text) {
  if (text.length <= MAX_SHOWN) return text;
  return `${text.slice(0, MAX_SHOWN)}\n… and ${counted(text.length - MAX_SHOWN, "more character")}.`;
}

export function trial(route) {
  const path = html("input", { name: "path", value: examplePath(route), "aria-label": "Path" });
  const [type, body] = route.requestBody ? bodyInputs(route.requestBody.content) : [];
  const [button, status, reply] = [html("button", {}, "Send"), html("output"), html("pre")];

  function showReply(said, isGood, text = "") {
    status.textContent = said;
    status.className = isGood ? "" : "error";
    reply.textContent = shown(text);
  }

  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    showReply("Waiting…", true);
    try {
      const answer = await send(route.method, path.value, { body: body?.value, type: type?.value });
      showReply(`Status ${answer.status}`, answer.ok, answer.text);
    } catch (error) {
      showReply(error.message, false);
    }
    button.disabled = false;
  }

  const line = html("div", { class: "fields-in-line" }, path, type ?? "", button);
  return html("form", { onsubmit }, line, body ?? "", status, reply);
}
