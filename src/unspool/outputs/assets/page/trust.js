// How far the stacks can be trusted: how they end, what would mend them, and how frames were found.

import { byId, make, meter, percent } from "./dom.js";
import { swatch } from "./legend.js";
import { Painter } from "./paint.js";
import { END_WORDS, KIND_WORDS, METHOD_WORDS } from "./words.js";

const SOUND_SHARE = 0.99;

const endsOf = ({ profile, byEnd }) =>
  profile.ends
    .map((end, n) => ({ end, weight: byEnd[n] }))
    .filter(({ weight }) => weight)
    .sort((a, b) => b.weight - a.weight);

export function showBadge(chosen) {
  const { profile, weight, byEnd } = chosen;
  const whole = byEnd[profile.ends.indexOf("outermost")];
  const chained = endsOf(chosen)[0]?.end === "callchain" && !whole;
  const badge = byId("badge");
  badge.hidden = !weight || (profile.summed && whole === weight);
  const hints = profile.notes.length + Object.values(profile.advice).flat().length;
  byId("hints").textContent = hints || "";
  badge.className = whole >= SOUND_SHARE * weight ? "sound" : "doubtful";
  badge.textContent = chained ? "Kernel call chains" : `${percent(whole, weight)} whole stacks`;
}

// Options stay whole and stand out, as they are what the reader will type.
function adviceLine(text, className) {
  const pieces = text.split(/(?<=\s)(--?[a-zA-Z][\w-]*(?: dwarf(?:,\d+)?)?)/);
  const marked = pieces.map((piece, n) => (n % 2 ? make("code", {}, piece) : piece));
  return make("p", { className }, ...marked);
}

// The path to where most of the stacks that end so are set apart, if they are.
function pathToEnd({ profile, total }, end) {
  const { tree, functions } = profile;
  let heaviest = 0;
  const reason = functions.findIndex((entry) => entry.end === end);
  for (let node = 0; node < tree.count; node++) {
    if (tree.fn[node] === reason && total[node] > (heaviest && total[heaviest])) heaviest = node;
  }
  const path = [tree.parent[heaviest], heaviest].filter(Boolean);
  return path.map((node) => functions[tree.fn[node]].key).join(".");
}

export function showTrust(chosen, painter, change) {
  const { profile } = chosen;
  const item = (weight, heading, meaning, ...more) => {
    const share = meter("span", weight, chosen.weight, { title: chosen.amount(weight) });
    const words = make("p", { className: "faint" }, meaning);
    return make("li", {}, share, make("div", {}, make("h3", {}, ...heading), words, ...more));
  };
  const ends = endsOf(chosen).map(({ end, weight }) => {
    const zoom = pathToEnd(chosen, end);
    const show = make("button", { className: "link" }, "Show");
    show.addEventListener("click", () => change({ zoom, invert: false, function: "" }));
    const advice = (profile.advice[end] ?? []).map((line) => adviceLine(line, "advice"));
    const name = end === "outermost" ? "whole" : end;
    return item(weight, [name, zoom && show], END_WORDS[end], ...advice);
  });
  const byMethod = new Painter(painter.hues, true);
  const methods = chosen.methods.map(([method, total]) =>
    item(total, [swatch(byMethod, { method }), method], METHOD_WORDS[method]),
  );
  const kinds = chosen.kinds
    .filter(([kind]) => KIND_WORDS[kind])
    .map(([kind, total]) => item(total, [swatch(painter, { kind }), kind], KIND_WORDS[kind]));
  const notes = profile.notes.map((note) => make("li", {}, adviceLine(note, "advice")));
  const section = (id, title, items) =>
    items.length ? [make("h2", {}, title), make("ul", { id }, ...items)] : [];
  const origin = profile.exact
    ? "Every instruction was counted, so these figures have no sampling noise."
    : "These stacks were read or added up as sums, which do not keep how each was found.";
  byId("trust").replaceChildren(
    ...(profile.summed ? [make("p", { className: "advice" }, origin)] : []),
    ...section("ends", "How the stacks end", ends),
    ...section("notes", "Worth mending", notes),
    ...section("methods", "Stacks with a frame found by", methods),
    ...section("kinds", "Stacks with a frame that is", kinds),
  );
}
