// What is said of the box under the pointer or the keyboard's cursor.

import { byId, make, percent } from "./dom.js";
import { usesInBrief } from "./table.js";
import { END_WORDS, KIND_WORDS, METHOD_WORDS } from "./words.js";

const PLACE_WORDS = {
  command: "the name of the command or thread",
  crowd: "each too narrow to show: click to open them",
};

function remarksOn(box) {
  const lines = (shares, words, prefix) =>
    Object.entries(shares)
      .filter(([name]) => words[name])
      .sort((a, b) => b[1] - a[1])
      .map(([name, share]) => [
        `${prefix}${name}${share < 1 ? ` (${percent(share)})` : ""}`,
        words[name],
      ]);
  if (box.isCrowd) return [];
  if (box.entry.role === "cut") return [["callers unknown", END_WORDS[box.entry.end]]];
  const { kinds, methods } = box.mix;
  return [...lines(kinds, KIND_WORDS, ""), ...lines(methods, METHOD_WORDS, "found by ")];
}

function changeWords({ figures: [before, after], growth, real, size }) {
  const noise = real === false && size ? ", within noise" : "";
  return [`${before} before, ${after} after, `, make("b", {}, growth.replace("~", "")), noise];
}

// With no `pointer` it takes the legend's place, where it covers no box.
export function showTooltip(box, matches, pointer) {
  const tip = byId("tooltip");
  tip.hidden = !box;
  if (!box) return;
  const { chosen } = box.graph;
  const { name, role, module, uses } = box.entry;
  const cost = (weight) => [
    make("b", {}, percent(weight, chosen.weight)),
    ` · ${chosen.amount(weight)}`,
  ];
  const change = chosen.compared?.ofBox(box);
  const matched = !change && matches && !matches.found[box.fn] && matches.weightIn(box);
  tip.replaceChildren(
    make("div", { className: "name" }, name),
    make("div", { className: "faint" }, PLACE_WORDS[role] ?? (uses ? usesInBrief(uses) : module)),
    make("p", {}, ...(change ? changeWords(change) : cost(box.weight))),
    ...(matched ? [make("p", { className: "leads" }, "matches in it: ", ...cost(matched))] : []),
    ...remarksOn(box).map(([term, meaning]) =>
      make("div", {}, `${term}: `, make("span", { className: "faint" }, meaning)),
    ),
  );
  tip.className = pointer ? "floating" : "docked";
  tip.style.left = tip.style.top = "";
  if (!pointer) return;
  const { clientX: x, clientY: y } = pointer;
  const below = y + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(x + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${below ? y + 18 : y - tip.offsetHeight - 18}px`;
}
