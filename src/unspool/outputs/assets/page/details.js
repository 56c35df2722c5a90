// One function: its costs, its filters, its hottest lines, its callers and its callees.

import { neighbourChanges } from "./changes.js";
import { toggled } from "./chips.js";
import { byId, make, percent, scrollToTop } from "./dom.js";
import { isCode } from "./profile.js";
import { costHeading, costRows, functionCell, sortedRows, sortingHeading } from "./table.js";

const LISTED = 6;
const RECURSION_WORDS = {
  callers:
    "↻ Recursion: calls made while it was already on the stack. Their samples are also in the " +
    "unmarked rows, which add up to its total.",
  callees: "↻ Recursion: these lead back to it, so their samples can be in other rows too.",
  lines: "With recursion a sample passes through several lines, so their totals overlap.",
};

const remark = (text, id = "") => make("p", { id, className: "faint remark" }, text);

function placeCell({ file, line, isTailCall }) {
  if (!line) {
    const words = isTailCall ? "after its tail call" : "no line known";
    const title = isTailCall ? "It had left by a jump, and the stack does not tell from where" : "";
    return make("td", { className: "name faint", title }, words);
  }
  const [name, folder = ""] = file.split("/").reverse();
  const where = make("span", { className: "faint" }, ` ${folder}`);
  return make("td", { className: "name", title: `${file}:${line}` }, `${name}:${line}`, where);
}

// Debug information is advised only for a file that the page has no line of.
function whyNoLines({ functions, frameFunction, frameLine }, { module, kernel }) {
  const isFile = !kernel && /^[^[]/.test(module) && !/^(perf-\d+\.map|jit-\d+\.dump)$/.test(module);
  const hasLines = (line, frame) => line && functions[frameFunction[frame]].module === module;
  if (!isFile || frameLine.some(hasLines)) return "No source lines are known for this function.";
  const unless = frameLine.some(Boolean) ? "" : ", and --no-inline leaves them out";
  return `No source lines are known in ${module}: they need debug information (-g, or --debug-dir)${unless}.`;
}

function tableOf(id, headings, body) {
  return make("table", { id }, make("thead", {}, make("tr", {}, ...headings)), body);
}

function linesPart(chosen, id, isRecursive, sort, change) {
  const { profile } = chosen;
  const lines = chosen.linesOf(id);
  if (!lines.some(({ line, isTailCall }) => line || isTailCall)) {
    return [remark(whyNoLines(profile, profile.functions[id]), "lines")];
  }
  const rows = sortedRows(lines, sort, (a, b) => a.file.localeCompare(b.file) || a.line - b.line);
  const fields = ["self", "total"];
  const heading = (field, text) => sortingHeading(field, { lineSort: sort }, change, text);
  const headings = [...fields.map((field) => heading(field)), heading("name", "Hottest lines")];
  return [
    tableOf("lines", headings, costRows(chosen, rows, fields, placeCell, LISTED)),
    isRecursive && remark(RECURSION_WORDS.lines),
  ];
}

function neighboursPart(chosen, name, title, rows, nameCell) {
  const fields = ["total", ...(chosen.calls ? ["calls"] : [])];
  const headings = [...fields.map((field) => costHeading(field)), make("th", {}, title)];
  return [
    tableOf(name, headings, costRows(chosen, rows, fields, nameCell, LISTED)),
    rows.some(({ isRecursive }) => isRecursive) && remark(RECURSION_WORDS[name]),
  ];
}

function changeParts(compared, id, nameCell) {
  const { self, total } = compared.functions.find((row) => row.id === id);
  const calls = compared.callsOf(compared.profile.functions[id].name);
  const callers = compared.joined((side) => side.callersOf(id), {
    keyOf: (row) => `${row.id} ${row.isRecursive}`,
  });
  const callees = compared.joined((side) => side.calleesOf(id));
  const part = (name, title, rows) => [
    rows.length > 0 && neighbourChanges(name, title, rows, nameCell, LISTED),
    rows.some(({ isRecursive }) => isRecursive) && remark(RECURSION_WORDS[name]),
  ];
  return [
    make("p", { id: "cost" }, `Self ${self} · total ${total}`, calls && ` · calls ${calls}`),
    ...part("callers", "Callers", callers),
    ...part("callees", "Callees", callees),
  ].filter(Boolean);
}

function costParts(chosen, id, view, painter, change) {
  const { functions, hidden } = chosen.profile;
  const costs = chosen.costs.find((row) => row.id === id);
  if (hidden[id]) return [remark("It is hidden: its cost goes to its callers.", "cost")];
  if (!costs) return [remark("It has no samples in this choice.", "cost")];
  const named = (row) => {
    const cell = functionCell(functions[row.id], painter, change);
    if (row.isRecursive) cell.prepend(make("b", { className: "again", title: "Recursion" }, "↻"));
    return cell;
  };
  if (chosen.compared) return changeParts(chosen.compared, id, named);
  const cost = (weight) => `${percent(weight, chosen.weight)} (${chosen.amount(weight)})`;
  const [callers, callees] = [chosen.callersOf(id), chosen.calleesOf(id)];
  const recurs = callers.some(({ isRecursive }) => isRecursive);
  return [
    make("p", { id: "cost" }, `Self ${cost(costs.self)} · total ${cost(costs.total)}`),
    ...neighboursPart(chosen, "callers", "Callers", callers, named),
    ...(callees.length
      ? neighboursPart(chosen, "callees", "Callees", callees, named)
      : [remark("No callee has samples.", "callees")]),
    ...linesPart(chosen, id, recurs, view.lineSort, change),
  ].filter(Boolean);
}

function usesParts({ uses = {} }) {
  const part = (title, words) =>
    words?.length &&
    make(
      "p",
      { className: "uses name" },
      make("span", { className: "faint" }, `${title} `),
      words.join(", "),
    );
  return [part("Strings", uses.strings), part("Imports", uses.imports)].filter(Boolean);
}

function actionButtons({ name }, view, change) {
  const button = (id, text, title) => {
    const ariaPressed = view[id].includes(name);
    const element = make("button", { id, className: "plain", title, ariaPressed }, text);
    element.addEventListener("click", () => change(toggled(view, id, name)));
    return element;
  };
  const title = "Its source and instructions (3)";
  const code = make("button", { id: "to-code", className: "plain", title }, "Code");
  code.addEventListener("click", () => change({ tab: "code" }));
  return [
    code,
    button("focus", "Focus", "Keep only the stacks that pass through it (F)"),
    button("hide", "Hide", "Leave out its frames: their cost goes to its callers (H)"),
  ];
}

export function showDetails(chosen, id, view, painter, change) {
  const pane = byId("details");
  const entry = chosen.profile.functions[id];
  const focused = pane.contains(document.activeElement) && document.activeElement;
  if (entry !== pane.entry) scrollToTop(pane);
  Object.assign(pane, { entry, hidden: !entry || Boolean(entry.role) });
  if (pane.hidden) return;
  const close = make("button", { className: "close", ariaLabel: "Close" }, "✕");
  close.addEventListener("click", () => change({ function: "" }));
  const module = make("span", { className: "faint gap" }, entry.module);
  const actions = isCode(entry) ? actionButtons(entry, view, change) : [];
  pane.replaceChildren(
    make("h2", { className: "name" }, close, entry.name),
    make("p", { id: "origin" }, module, ...actions),
    ...usesParts(entry),
    ...costParts(chosen, id, view, painter, change),
  );
  if (focused) (byId(focused.id) ?? pane).focus({ preventScroll: true });
}
