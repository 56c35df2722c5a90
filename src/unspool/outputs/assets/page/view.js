// What the reader has chosen, and its form in the URL.

// Each is a list, whose values the URL gives one by one: focus=a&focus=b. filters.js applies them.
export const NO_FILTERS = { focus: [], hide: [], only: [] };
const FIRST_VIEW = {
  event: "",
  process: "",
  thread: "",
  range: null, // [from, to] in seconds
  ...NO_FILTERS,
  tab: "flame",
  zoom: "", // the keys of the functions on the way to a box
  invert: false,
  search: "",
  colour: "module",
  function: "",
  copy: "", // the number of the body that the Code tab shows, if the function is in it
  sort: "self",
  lineSort: "total",
  panel: "functions",
  theme: "",
};
const ALLOWED = {
  colour: /^(module|method)$/,
  sort: /^-?(self|total|calls|name)$/,
  lineSort: /^-?(self|total|name)$/,
  only: /^(end|method|kind):[a-z-]+$/,
  tab: /^(flame|tree|code)$/,
  panel: /^(functions|trust)$/,
  theme: /^(light|dark)$/,
};

// Whatever makes no sense is left as it is at first.
export function viewOf(hash, { events, duration, comparison }) {
  const view = { ...FIRST_VIEW };
  for (const [name, text] of new URLSearchParams(hash.slice(1))) {
    if (!Object.hasOwn(view, name) || ALLOWED[name]?.test(text) === false) continue;
    view[name] = name in NO_FILTERS ? [...view[name], text] : text;
  }
  const [from, to] = (view.range ?? "").split(",").map(Number);
  return {
    ...view,
    event: (events.find(({ name }) => name === view.event) ?? events[0])?.name ?? "",
    range: duration && from >= 0 && from < to && Number.isFinite(to) ? [from, to] : null,
    invert: view.invert === "true",
    ...(comparison && {
      event: events[0].name,
      only: [],
      panel: "functions",
      tab: view.tab === "code" ? "flame" : view.tab,
    }),
  };
}

export function hashOf(view, profile) {
  const first = viewOf("", profile);
  const changed = Object.entries(view).flatMap(([name, value]) => {
    if (name in NO_FILTERS) return value.map((each) => [name, each]);
    return value === first[name] ? [] : [[name, value]];
  });
  return `#${new URLSearchParams(changed)}`;
}
