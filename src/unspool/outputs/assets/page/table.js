// Tables of costs, which list their first rows and more on request, and the one of all functions.

import { byId, grouped, make, meter, onKeys, onSingleClick, scrollToTop } from "./dom.js";

const HEADINGS = { self: "Self", total: "Total", calls: "Calls", name: "Function" };
const MEANINGS = {
  self: "Spent in the function itself",
  total: "Spent in the function and in all that it calls",
  calls: "How often it was called",
};

export const usesInBrief = ({ strings, imports }) =>
  [...strings.slice(0, 2), ...imports.slice(0, 3)].join(" ");

// The element that holds a function's name, between its colour and its module. For one with no name,
// which has its module in its label, what it uses takes the module's place.
export function functionLabel(entry, painter, element) {
  const { name, module, role, uses } = entry;
  if (role) return [element];
  const dot = make("i", { className: "dot" });
  dot.style.background = painter.colourOf(entry);
  const isInLabel = name.startsWith(`${module}+0x`) || [module, `[${module}]`].includes(name);
  const words = uses ? usesInBrief(uses) : !isInLabel && module;
  return [dot, element, words && make("span", { className: "faint" }, ` ${words}`)];
}

export function functionCell(entry, painter, change) {
  const { name, module, role, key } = entry;
  const title = module ? `${name} in ${module}` : name;
  if (role) return make("td", { className: "name faint", title }, name);
  const button = make("button", { value: key, tabIndex: -1 }, name);
  onSingleClick(button, () => change({ function: key }));
  return make("td", { className: "name", title }, ...functionLabel(entry, painter, button));
}

// A table is one stop of the Tab key, and the arrows move within it.
function letArrowsMove(body) {
  const move = (by) => (event) => {
    const buttons = [...body.querySelectorAll("button")];
    buttons[buttons.indexOf(event.target) + by]?.focus();
  };
  onKeys(body, { ArrowUp: move(-1), ArrowDown: move(1) });
  const first = body.querySelector("button");
  if (first) first.tabIndex = 0;
}

// A table's body. `restCells` stand before the link to the rows that are not listed yet.
export function rowsInPages(rows, cellsOf, restCells, atOnce) {
  const body = make("tbody");
  function list(start, count) {
    for (const row of rows.slice(start, start + count))
      body.append(make("tr", {}, ...cellsOf(row)));
    const rest = rows.slice(start + count);
    if (!rest.length) return;
    const more = make("button", { className: "link" }, `${grouped(rest.length)} more…`);
    const last = make("tr", {}, ...restCells(rest), make("td", {}, more));
    more.addEventListener("click", () => {
      last.remove();
      list(start + count, 4 * count);
      body.rows[start + count].querySelector("button")?.focus();
    });
    body.append(last);
  }
  list(0, atOnce);
  letArrowsMove(body);
  return body;
}

// `fields` are those of a row that come before its name.
export function costRows(chosen, rows, fields, nameCell, atOnce) {
  const cell = (row, field) => {
    if (field === "calls") return make("td", { className: "calls" }, grouped(row.calls));
    const title = chosen.amount(row[field]);
    return meter("td", row[field], chosen.weight, { title });
  };
  // Totals can overlap, so they have no sum.
  const sumCell = (rest, field) =>
    field === "total"
      ? make("td")
      : cell({ [field]: rest.reduce((sum, row) => sum + row[field], 0) }, field);
  const cellsOf = (row) => [...fields.map((field) => cell(row, field)), nameCell(row)];
  return rowsInPages(rows, cellsOf, (rest) => fields.map((field) => sumCell(rest, field)), atOnce);
}

export const costHeading = (field, content = HEADINGS[field]) =>
  make("th", { className: field, title: MEANINGS[field] ?? "" }, content);

// `order` is the one property of the view that sorts the table, such as { sort: "-total" }.
export function sortingHeading(field, order, change, text = HEADINGS[field]) {
  const [[property, sort]] = Object.entries(order);
  const [sorted, reversed] = [sort.replace("-", "") === field, sort.startsWith("-")];
  const button = make("button", { id: `${property}-${field}` }, text);
  button.addEventListener("click", () => {
    change({ [property]: sorted && !reversed ? `-${field}` : field });
    byId(button.id).focus();
  });
  const heading = costHeading(field, button);
  if (sorted) heading.ariaSort = reversed === (field === "name") ? "descending" : "ascending";
  return heading;
}

// The dearest first, or in the order of `byName`; after a "-", the other way round.
export function sortedRows(rows, sort, byName, byCost = (field) => (a, b) => b[field] - a[field]) {
  const field = sort.replace("-", "");
  const sorted = rows.toSorted(field === "name" ? byName : byCost(field));
  return sort.startsWith("-") ? sorted.reverse() : sorted;
}

export function showFunctions(chosen, found, sort, painter, change) {
  const { functions } = chosen.profile;
  const listed = chosen.costs.filter(({ id }) => !found || found[id]);
  const byName = (a, b) => functions[a.id].name.localeCompare(functions[b.id].name);
  const rows = sortedRows(listed, sort, byName);
  const fields = ["self", "total", ...(chosen.calls ? ["calls"] : [])];
  const headings = [...fields, "name"].map((name) => sortingHeading(name, { sort }, change));
  const nameCell = ({ id }) => functionCell(functions[id], painter, change);
  byId("costs").replaceChildren(
    make("thead", {}, make("tr", {}, ...headings)),
    costRows(chosen, rows, fields, nameCell, 50),
  );
  byId("no-functions").hidden = rows.length > 0;
  scrollToTop(byId("listing"));
}

export function markFunction(key) {
  for (const button of byId("costs").querySelectorAll("button[value]")) {
    button.closest("tr").classList.toggle("marked", button.value === key);
  }
}
