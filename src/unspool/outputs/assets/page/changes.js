// The tables of a comparison, which stand in for those of one profile's costs.

import { byId, make, scrollToTop } from "./dom.js";
import { functionCell, rowsInPages, sortedRows, sortingHeading } from "./table.js";

export function showComparison({ runs, total, exact }) {
  document.body.classList.add("comparing", ...(exact ? ["counts"] : []));
  const [before, after] = runs;
  const lines = [`before: ${before}`, `after: ${after}`, total];
  byId("total").replaceChildren(...lines.map((line) => make("span", {}, line)));
}

// Before, after, and the growth.
export function changeCells(tag, change) {
  const verdict = change.real === null ? "" : change.verdict;
  return [
    ...change.figures.map((figure) => make(tag, { className: "figure" }, figure)),
    make(tag, { className: `figure ${verdict}` }, change.growth),
  ];
}

const changeHeadings = () =>
  ["Before", "After", "Change"].map((text) => make("th", { className: "figure" }, text));

// Those beyond noise first, and among them the largest, as in the table of `unspool diff`.
const largestFirst = (field) => (a, b) =>
  Boolean(b[field].real) - Boolean(a[field].real) ||
  Boolean(b.total.real) - Boolean(a.total.real) ||
  b[field].size - a[field].size ||
  b.total.size - a.total.size ||
  b[field].after - a[field].after;

export function showChanges({ compared, profile }, found, sort, painter, change) {
  const { functions } = profile;
  const listed = compared.functions.filter(({ id }) => !found || found[id]);
  const byName = (a, b) => functions[a.id].name.localeCompare(functions[b.id].name);
  const rows = sortedRows(listed, sort.replace("calls", "self"), byName, largestFirst);
  const fields = ["self", "total"];
  const group = (field) => Object.assign(sortingHeading(field, { sort }, change), { colSpan: 3 });
  const names = Object.assign(sortingHeading("name", { sort }, change), { rowSpan: 2 });
  const cellsOf = (row) => [
    ...fields.flatMap((field) => changeCells("td", row[field])),
    functionCell(functions[row.id], painter, change),
  ];
  byId("costs").replaceChildren(
    make("colgroup", {}, ...Array.from({ length: 6 }, () => make("col", { className: "figure" }))),
    make(
      "thead",
      {},
      make("tr", {}, ...fields.map(group), names),
      make("tr", {}, ...fields.flatMap(changeHeadings)),
    ),
    rowsInPages(rows, cellsOf, () => [make("td", { colSpan: 6 })], 50),
  );
  byId("no-functions").hidden = rows.length > 0;
  scrollToTop(byId("listing"));
}

// The callers or the callees of a function.
export function neighbourChanges(id, title, rows, nameCell, atOnce) {
  const cellsOf = (row) => [...changeCells("td", row.total), nameCell(row)];
  const sorted = rows.toSorted(largestFirst("total"));
  return make(
    "table",
    { id },
    make("thead", {}, make("tr", {}, ...changeHeadings(), make("th", {}, title))),
    rowsInPages(sorted, cellsOf, () => [make("td", { colSpan: 3 })], atOnce),
  );
}
