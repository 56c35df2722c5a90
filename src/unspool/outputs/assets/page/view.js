// What the reader has chosen, and its form in the URL.

const FIRST_VIEW = {
  event: "",
  process: "",
  thread: "",
  range: null, // [from, to] in seconds
  zoom: "", // the keys of the functions on the way to a box
  invert: false,
  search: "",
  colour: "module",
  function: "",
  sort: "self",
  panel: "functions",
  theme: "",
};
const ALLOWED = {
  colour: /^(module|method)$/,
  sort: /^-?(self|total|calls|name)$/,
  panel: /^(functions|trust)$/,
  theme: /^(light|dark)$/,
};

// Whatever makes no sense is left as it is at first.
export function viewOf(hash, { events, duration }) {
  const view = { ...FIRST_VIEW };
  for (const [name, text] of new URLSearchParams(hash.slice(1))) {
    if (Object.hasOwn(view, name) && (ALLOWED[name]?.test(text) ?? true)) view[name] = text;
  }
  const [from, to] = (view.range ?? "").split(",").map(Number);
  return {
    ...view,
    event: (events.find(({ name }) => name === view.event) ?? events[0])?.name ?? "",
    range: duration && from >= 0 && from < to && Number.isFinite(to) ? [from, to] : null,
    invert: view.invert === "true",
  };
}

export function hashOf(view, profile) {
  const first = viewOf("", profile);
  const changed = Object.entries(view).filter(([name, value]) => value !== first[name]);
  return `#${new URLSearchParams(changed)}`;
}
