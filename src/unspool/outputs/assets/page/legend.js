// The key to the flame graph, which lists only what the chosen samples have.

import { byId, make, surface } from "./dom.js";
import { KIND_WORDS, METHOD_WORDS } from "./words.js";

const MODULES_LISTED = 4;

export function swatch(painter, { entry, kind, method = "cfi", look }) {
  const canvas = make("canvas", { className: "swatch" });
  const [module] = painter.hues.keys();
  const mix = { kinds: { [kind]: 1 }, methods: { [method]: 1 } };
  const blank = { module, ...entry, name: "", hash: undefined };
  painter.box(surface(canvas, 22, 13), [0, 0, 22, 13], blank, mix, look);
  return canvas;
}

export function showLegend(chosen, painter, isSearching) {
  const { functions } = chosen.profile;
  const item = (text, title, look) => {
    const key = `${text}\n${title}`;
    const { legendItems } = painter; // since a swatch is a canvas, which is slow to make
    if (!legendItems.has(key))
      legendItems.set(key, make("li", { title }, swatch(painter, look), text));
    return legendItems.get(key);
  };
  const modules = new Map();
  for (const { id, self, total } of chosen.costs) {
    const { kernel, waits, module } = functions[id];
    const name = waits ? "waiting" : kernel ? "kernel" : module || "other";
    if (!modules.has(name)) modules.set(name, { name, entry: functions[id], weight: total });
    modules.get(name).weight += self;
  }
  const widest = [...modules.values()].sort((a, b) => b.weight - a.weight).slice(0, MODULES_LISTED);
  const found = chosen.methods.map(([method]) => method);
  const textured = found.filter((method) => painter.textures[method]);
  const special = chosen.kinds
    .map(([kind]) => kind)
    .filter((kind) => /inline|tail-call/.test(kind));
  const matchKey = () => [
    item("match", "The search matches its name", { look: "match" }),
    make("li", {}, make("i", { className: "swatch leads" }), "share that leads to a match"),
  ];
  const changeKey = ({ about, isJudged }) => [
    ...Object.entries({
      grew: "grew",
      shrank: "shrank",
      noise: about.exact || !isJudged ? "the same" : "within noise",
    }).map(([verdict, text]) =>
      item(text, "", { entry: { colour: painter.colourOfChange({ verdict, depth: 1 }) } }),
    ),
    ...(isJudged
      ? []
      : [make("li", { className: "doubtful" }, "Under a filter, noise is not told apart")]),
  ];
  const moduleKey = () =>
    chosen.compared
      ? changeKey(chosen.compared)
      : widest.map(({ name, entry }) => item(name, name, { entry }));
  byId("legend").replaceChildren(
    ...(isSearching ? matchKey() : painter.byMethod ? [] : moduleKey()),
    ...(painter.byMethod ? found : textured).map((method) =>
      item(method, METHOD_WORDS[method], { method }),
    ),
    ...special.map((kind) => item(kind, KIND_WORDS[kind], { kind })),
  );
}
