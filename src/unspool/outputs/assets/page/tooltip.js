// What is said of the box under the pointer or the keyboard's cursor.

import { byId, make, percent } from "./dom.js";
import { END_WORDS, KIND_WORDS, METHOD_WORDS } from "./words.js";

function remarksOn(box, entry) {
  const lines = (shares, words, prefix) =>
    Object.entries(shares)
      .filter(([name]) => words[name])
      .sort((a, b) => b[1] - a[1])
      .map(([name, share]) => [
        `${prefix}${name}${share < 1 ? ` (${percent(share)})` : ""}`,
        words[name],
      ]);
  if (entry.role === "cut") return [["callers unknown", END_WORDS[entry.end]]];
  const { kinds, methods } = box.mix;
  return [...lines(kinds, KIND_WORDS, ""), ...lines(methods, METHOD_WORDS, "found by ")];
}

export function showTooltip(box, x, y) {
  const tip = byId("tooltip");
  tip.hidden = !box;
  if (!box) return;
  const { chosen } = box.graph;
  const entry = chosen.profile.functions[box.fn];
  const where = entry.role === "command" ? "the name of the command or thread" : entry.module;
  tip.replaceChildren(
    make("div", { className: "name" }, entry.name),
    make("div", { className: "faint" }, where),
    make(
      "p",
      {},
      make("b", {}, percent(box.weight, chosen.weight)),
      ` · ${chosen.amount(box.weight)}`,
    ),
    ...remarksOn(box, entry).map(([term, meaning]) =>
      make("div", {}, `${term}: `, make("span", { className: "faint" }, meaning)),
    ),
  );
  const below = y + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(x + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${below ? y + 18 : y - tip.offsetHeight - 18}px`;
}
