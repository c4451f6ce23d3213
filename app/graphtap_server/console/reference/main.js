// The API reference, from the server's OpenAPI file.
import { byId, html, prose, show } from "../common/dom.js";
import { get } from "../common/server.js";
import { bodyFields, parameterFields, replyFields } from "./fields.js";
import { trial } from "./trial.js";

// A route is in the first section that takes it. From top to bottom, the examples work in turn.
const SECTIONS = Object.entries({
  "Create and describe graphs": ({ path, method }) =>
    /graphs(\/\{name\})?$/.test(path) && method !== "DELETE",
  "Read a graph": ({ path, role }) => path.includes("{name}") && role === "read",
  "Change a graph": ({ role, method }) => role === "write" && method !== "DELETE",
  "Operations on arrays": ({ path }) => path.startsWith("/v1/ops/"),
  "Tokens, on a server that has them": ({ role }) => role === "admin",
  "The server": ({ method }) => method !== "DELETE",
  "Delete a graph": () => true,
});

function routesOf(api) {
  return Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, route]) => {
      return { ...route, path, method: method.toUpperCase(), role: route["x-role"] };
    }),
  );
}

function contentsOf(route, api) {
  const role =
    route.role === "none" ? "It needs no token." : `It needs the role \`${route.role}\`.`;
  return [
    html("p", {}, prose(`${route.description} ${role}`)),
    trial(route),
    ...parameterFields(route),
    ...bodyFields(route),
    ...replyFields(route, api.components.schemas),
  ];
}

function entry(route, api) {
  const title = html("summary", {}, html("b", {}, route.method), ` ${route.path}`);
  return html("details", { class: "route" }, title, ...contentsOf(route, api));
}

function showRoutes(api) {
  const place = (route) => SECTIONS.findIndex(([, takes]) => takes(route));
  const routes = Map.groupBy(routesOf(api), place);
  const sections = SECTIONS.map(([title], i) => {
    const entries = routes.get(i).map((route) => entry(route, api));
    return html("section", { class: "card" }, html("h2", {}, title), ...entries);
  });
  show("status", api.info.version);
  show("summary", api.info.summary);
  show("routes", ...sections);
}

function filterRoutes() {
  const wanted = byId("filter").value.trim().toLowerCase();
  for (const route of document.querySelectorAll(".route")) {
    route.hidden = !route.textContent.toLowerCase().includes(wanted);
  }
}

byId("filter").oninput = filterRoutes;
get("/openapi.json").then(showRoutes, (error) => show("notice", error.message));
