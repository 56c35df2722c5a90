// The filters that are in force, each as a button that removes it.

import { byId, make, onSingleClick, percent } from "./dom.js";

const TRAIT_WORDS = { end: "Ends", method: "Found by", kind: "Has" };

// The change to the view that adds a value to a filter, or else removes it.
export function toggled(view, filter, value) {
  const others = view[filter].filter((each) => each !== value);
  return { [filter]: others.length < view[filter].length ? others : [...others, value] };
}

export function showChips(chosen, view, change) {
  const chip = (filter, value, verb, name = value) => {
    const button = make(
      "button",
      { className: "chip", title: `Remove this filter: ${verb} ${name}` },
      `${verb} `,
      make("span", { className: "name" }, name),
      " ✕",
    );
    onSingleClick(button, () => change(toggled(view, filter, value)));
    return button;
  };
  const traitChip = (trait) => {
    const [column, name] = trait.split(":");
    return chip("only", trait, TRAIT_WORDS[column], name);
  };
  const keptShare = ({ weight, unfilteredWeight }) => percent(weight, unfilteredWeight);
  const whole = chosen.compared ? "each run" : chosen.amount(chosen.unfilteredWeight);
  byId("chips").replaceChildren(
    ...view.focus.map((name) => chip("focus", name, "Focus")),
    ...view.hide.map((name) => chip("hide", name, "Hide")),
    ...view.only.map(traitChip),
  );
  Object.assign(byId("kept"), {
    hidden: !byId("chips").firstChild,
    textContent: `${(chosen.compared?.sides ?? [chosen]).map(keptShare).join(" → ")} kept`,
    title: `Of ${whole}. Every other share is of what the filters keep`,
  });
}
