// How far the stacks can be trusted: how they end, what would mend them, and how frames were found.

import { toggled } from "./chips.js";
import { byId, make, meter, onSingleClick, percent } from "./dom.js";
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

export function showTrust(chosen, view, painter, change) {
  const { profile } = chosen;
  const showButton = (trait) => {
    const title = "Keep only these stacks";
    const show = make("button", { className: "link", title, value: trait }, "Show");
    onSingleClick(show, () => change({ ...toggled(view, "only", trait), zoom: "" }));
    return show;
  };
  const item = (trait, weight, heading, meaning, ...more) => {
    const share = meter("span", weight, chosen.weight, { title: chosen.amount(weight) });
    const title = make("h3", {}, ...heading, weight < chosen.weight && showButton(trait));
    const words = make("p", { className: "faint" }, meaning);
    return make("li", {}, share, make("div", {}, title, words, ...more));
  };
  const ends = endsOf(chosen).map(({ end, weight }) => {
    const advice = (profile.advice[end] ?? []).map((line) => adviceLine(line, "advice"));
    const name = end === "outermost" ? "whole" : end;
    return item(`end:${end}`, weight, [name], END_WORDS[end], ...advice);
  });
  const byMethod = new Painter(painter.hues, true);
  const methods = chosen.methods.map(([method, total]) =>
    item(`method:${method}`, total, [swatch(byMethod, { method }), method], METHOD_WORDS[method]),
  );
  const kinds = chosen.kinds
    .filter(([kind]) => KIND_WORDS[kind])
    .map(([kind, total]) =>
      item(`kind:${kind}`, total, [swatch(painter, { kind }), kind], KIND_WORDS[kind]),
    );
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
