// How a box looks: its colour tells its module or method, and its texture how far to trust it.

import { fitted } from "../names.js";
import { isCode } from "./profile.js";

const MODULE_HUES = [28, 150, 268, 52, 182, 330, 95];
const INK = "#1b1f27"; // on a coloured box, in light and in dark
const KERNEL_HUE = 214;
const METHOD_HUES = {
  context: 172,
  cfi: 135,
  exidx: 85,
  signal: 320,
  code: 204,
  "frame-pointer": 45,
  callchain: 234,
  scan: 4,
  stitched: 275,
};

// colours.css has the dark colours in a media rule, so that a page with no script can use it too.
export function useTheme(theme) {
  const [{ cssRules }] = document.styleSheets;
  const darkRule = [...cssRules].find((rule) => rule instanceof CSSMediaRule);
  const media = theme === "dark" ? "all" : "not all";
  if (darkRule.media.mediaText !== media) darkRule.media.mediaText = media;
}

function themeColours() {
  const style = getComputedStyle(document.documentElement);
  const names = [
    "text",
    "faint",
    "line",
    "ground",
    "sunken",
    "accent",
    "warning",
    "marker",
    "match",
    "running",
    "waiting",
    "mono",
  ];
  const colours = Object.fromEntries(names.map((n) => [n, style.getPropertyValue(`--${n}`)]));
  return { ...colours, dark: style.colorScheme === "dark" };
}

// By module, the heaviest first. The order is the whole profile's, so that no choice changes it.
export function moduleHues({ functions, tree, weights }) {
  const totals = new Float64Array(functions.length);
  for (let n = 0; n < weights.length; n++) totals[tree.fn[tree.sampleNode[n]]] += weights[n];
  const modules = new Map();
  for (const [id, entry] of functions.entries()) {
    const { module, kernel } = entry;
    if (isCode(entry) && !kernel) modules.set(module, (modules.get(module) ?? 0) + totals[id]);
  }
  const ranked = [...modules].sort((a, b) => b[1] - a[1]);
  // The first hue is the heaviest module's alone.
  const hue = (rank) => MODULE_HUES[rank && 1 + ((rank - 1) % (MODULE_HUES.length - 1))];
  return new Map(ranked.map(([module], rank) => [module, hue(rank)]));
}

export class Painter {
  #shades = new WeakMap();
  legendItems = new Map();

  constructor(hues, byMethod) {
    Object.assign(this, { hues, byMethod, colours: themeColours() });
    this.textures = {
      stitched: Painter.#hatching("#00000055", [1]),
      scan: Painter.#hatching("#c0000078", [1, -1]),
    };
    this.font = `11px ${this.colours.mono}`;
    const context = document.createElement("canvas").getContext("2d");
    context.font = this.font;
    this.characterWidth = context.measureText("m").width;
  }

  static #hatching(ink, slopes) {
    const tile = Object.assign(document.createElement("canvas"), { width: 7, height: 7 });
    const context = tile.getContext("2d");
    context.strokeStyle = ink;
    for (const slope of slopes) {
      context.moveTo(0, 3.5 + 3.5 * slope);
      context.lineTo(7, 3.5 - 3.5 * slope);
    }
    context.stroke();
    return context.createPattern(tile, "repeat");
  }

  shade(hue, { pale = false, hash = 0x84 } = {}) {
    const { dark } = this.colours;
    const light = (pale ? 87 : 72) - (dark ? 9 : 0) + ((hash & 7) - 4) * 0.8;
    const turned = hue + (((hash >> 4) & 15) - 8) * 1.3;
    return `hsl(${turned} ${(hue < 60 ? 90 : 58) - (dark ? 16 : 0)}% ${light}%)`;
  }

  // Red grew and blue shrank, the deeper the more.
  colourOfChange({ verdict, depth }) {
    const dark = this.colours.dark ? 8 : 0;
    if (verdict === "noise") return `hsl(220 6% ${86 - 2 * dark}%)`;
    return `hsl(${verdict === "grew" ? 4 : 218} 90% ${86 - dark - 18 * depth}%)`;
  }

  // A function's own colour, or in a comparison that of its box.
  colourOf({ module, kernel, waits, hash, colour }, pale = false) {
    if (colour) return colour;
    if (waits) return this.colours.waiting;
    return this.shade(kernel ? KERNEL_HUE : this.hues.get(module), { pale, hash });
  }

  // Most boxes are too narrow for a text or a texture, and this is far quicker for them.
  sliver(context, [x, y, width, height], entry, look) {
    if (!this.#shades.has(entry)) this.#shades.set(entry, this.colourOf(entry));
    const { line, match } = this.colours;
    context.fillStyle =
      look === "plain" ? this.#shades.get(entry) : look === "match" ? match : line;
    context.fillRect(x, y, width, height);
  }

  // It bears the first of `texts` that fits.
  crowd(context, [x, y, width, height], texts) {
    context.fillStyle = this.colours.line;
    context.fillRect(x, y, width, height);
    const text = texts.find(({ length }) => length * this.characterWidth + 6 <= width);
    if (!text) return;
    context.font = context.latestFont = this.font;
    context.fillStyle = this.colours.text;
    context.fillText(text, x + 4, y + height / 2 + 0.5);
  }

  // The share of a box that leads to matches: a strip, as they have boxes of their own further down,
  // or else at full height.
  matchedPart(context, [x, y, width, height], share, isFull) {
    const tall = isFull ? height : 3;
    context.fillStyle = this.colours.match;
    context.fillRect(x, y + height - tall, Math.max(1, Math.round(share * width)), tall);
  }

  underline(context, [x, y, width, height]) {
    context.fillStyle = this.colours.marker;
    context.fillRect(x, y + height - 3, width, 3);
  }

  // A box that merges frames of several methods is divided among them. `look` is "plain", "dimmed"
  // or "match".
  box(context, [x, y, width, height], entry, { kinds, methods }, look = "plain") {
    const { colours } = this;
    const inline = kinds.inline > 0.5;
    const tailCall = kinds["tail-call"] > 0.5;
    const pale = inline || tailCall;
    const dimmed = look === "dimmed";
    const byMethod = this.byMethod && look === "plain";
    const fill = (style, left = x, room = width) => {
      context.fillStyle = style;
      context.fillRect(left, y, room, height);
    };
    if (look === "match") fill(colours.match);
    else if (dimmed) fill(pale ? colours.sunken : colours.line);
    else if (entry.role && !entry.colour)
      fill(entry.role === "cut" ? colours.warning : colours.line);
    else fill(this.colourOf(entry, pale));
    let left = x;
    for (const method in methods) {
      const room = methods[method] * width;
      if (byMethod) fill(this.shade(METHOD_HUES[method], { pale }), left, room);
      if (this.textures[method]) fill(this.textures[method], left, room);
      left += room;
    }
    if (tailCall && width > 3) {
      context.setLineDash([3, 2]);
      context.strokeStyle = dimmed ? colours.faint : INK;
      context.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
      context.setLineDash([]);
    }
    const text = fitted(tailCall ? `↪ ${entry.name}` : entry.name, width, this.characterWidth);
    if (!text) return;
    const font = inline ? `italic ${this.font}` : this.font;
    if (context.latestFont !== font) context.font = font;
    context.latestFont = font; // reading `font` back is slow
    const role = !entry.colour && entry.role;
    const ink = role === "cut" ? colours.ground : role ? colours.text : INK;
    context.fillStyle = dimmed ? colours.faint : look === "match" ? INK : ink;
    context.fillText(text, x + 4, y + height / 2 + 0.5, width - 5);
  }
}
