// One function: its costs, its hottest lines, its callers and its callees.

import { byId, make, percent } from "./dom.js";
import { costHeading, costRows, functionCell } from "./table.js";

const LISTED = 6;

function placeCell({ place }) {
  const [file, ...folders] = place.split("/").reverse();
  const folder = make("span", { className: "faint" }, ` ${folders[0] ?? ""}`);
  return make("td", { className: "name", title: place }, file, folder);
}

export function showDetails(chosen, id, painter, change) {
  const pane = byId("details");
  const { functions } = chosen.profile;
  const entry = functions[id];
  const hadFocus = pane.contains(document.activeElement);
  pane.hidden = !entry || Boolean(entry.role);
  if (pane.hidden) return;

  function part(name, title, rows, fields, nameCell, otherwise) {
    if (!rows.length) return make("p", { id: name, className: "faint" }, otherwise);
    const headings = [...fields.map((field) => costHeading(field)), make("th", {}, title)];
    const head = make("thead", {}, make("tr", {}, ...headings));
    return make("table", { id: name }, head, costRows(chosen, rows, fields, nameCell, LISTED));
  }

  const { self = 0, total = 0 } = chosen.costs.find((row) => row.id === id) ?? {};
  const cost = (weight) => `${percent(weight, chosen.weight)} (${chosen.amount(weight)})`;
  const close = make("button", { className: "close", ariaLabel: "Close" }, "✕");
  close.addEventListener("click", () => change({ function: "" }));
  const heat = self > total / 20 ? "self" : "total"; // a function may do little but call others
  const lines = chosen.linesOf(id).sort((a, b) => b[heat] - a[heat]);
  const noLines = "No source lines are known: they need debug information (-g, or --debug-dir).";
  const [callers, callees] = chosen.neighboursOf(id);
  const fields = ["total", ...(chosen.calls ? ["calls"] : [])];
  const named = (row) => functionCell(functions[row.id], painter, change);
  pane.replaceChildren(
    make("h2", { className: "name" }, close, entry.name),
    make("p", {}, make("span", { className: "faint" }, entry.module)),
    make("p", { id: "cost" }, `Self ${cost(self)} · total ${cost(total)}`),
    part("callers", "Callers", callers, fields, named, "It has no samples here."),
    part("callees", "Callees", callees, fields, named, "No callee has samples."),
    part("lines", "Hottest lines", lines, ["self", "total"], placeCell, noLines),
  );
  if (hadFocus) pane.focus();
}
