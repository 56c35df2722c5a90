// Tables of costs, which list their first rows and more on request, and the one of all functions.

import { byId, grouped, make, meter, onKeys } from "./dom.js";

const HEADINGS = { self: "Self", total: "Total", calls: "Calls", name: "Function" };
const MEANINGS = {
  self: "Spent in the function itself",
  total: "Spent in the function and in all that it calls",
  calls: "How often it was called",
  name: "Its name and its module",
};

export function functionCell(entry, painter, change) {
  const { name, module, role, key } = entry;
  const title = module ? `${name} in ${module}` : name;
  if (role) return make("td", { className: "name faint", title }, name);
  const dot = make("i", { className: "dot" });
  dot.style.background = painter.shade(painter.hueOf(entry));
  const button = make("button", { value: key, tabIndex: -1 }, name);
  button.addEventListener("click", () => change({ function: key }));
  const where = !name.includes(module) && make("span", { className: "faint" }, ` ${module}`);
  return make("td", { className: "name", title }, dot, button, where);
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

// `fields` are those of a row that come before its name.
export function costRows(chosen, rows, fields, nameCell, atOnce) {
  const body = make("tbody");
  const cell = (row, field) => {
    if (field === "calls") return make("td", { className: "calls" }, grouped(row.calls));
    const title = chosen.amount(row[field]);
    return meter("td", row[field], chosen.weight, { title });
  };
  function list(start, count) {
    for (const row of rows.slice(start, start + count)) {
      body.append(make("tr", {}, ...fields.map((field) => cell(row, field)), nameCell(row)));
    }
    const left = rows.length - start - count;
    if (left <= 0) return;
    const more = make("button", { className: "link" }, `${grouped(left)} more…`);
    const last = make("tr", {}, make("td", { colSpan: fields.length + 1 }, more));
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

export const costHeading = (field, content = HEADINGS[field]) =>
  make("th", { className: field, title: MEANINGS[field] }, content);

function sortingHeading(field, sort, change) {
  const [sorted, reversed] = [sort.replace("-", "") === field, sort.startsWith("-")];
  const button = make("button", { id: `sort-${field}` }, HEADINGS[field]);
  button.addEventListener("click", () => {
    change({ sort: sorted && !reversed ? `-${field}` : field });
    byId(button.id).focus();
  });
  const heading = costHeading(field, button);
  if (sorted) heading.ariaSort = reversed === (field === "name") ? "descending" : "ascending";
  return heading;
}

export function showFunctions(chosen, found, sort, painter, change) {
  const { functions } = chosen.profile;
  const rows = chosen.costs.filter(({ id }) => !found || found[id]);
  const field = sort.replace("-", "");
  if (field === "name")
    rows.sort((a, b) => functions[a.id].name.localeCompare(functions[b.id].name));
  else rows.sort((a, b) => b[field] - a[field]);
  if (sort.startsWith("-")) rows.reverse();
  const fields = ["self", "total", ...(chosen.calls ? ["calls"] : [])];
  const headings = [...fields, "name"].map((name) => sortingHeading(name, sort, change));
  const nameCell = ({ id }) => functionCell(functions[id], painter, change);
  byId("costs").replaceChildren(
    make("thead", {}, make("tr", {}, ...headings)),
    costRows(chosen, rows, fields, nameCell, 50),
  );
  byId("no-functions").hidden = rows.length > 0;
}

export function markFunction(key) {
  for (const button of byId("costs").querySelectorAll("button[value]")) {
    button.closest("tr").classList.toggle("marked", button.value === key);
  }
}
