// How a box looks: its colour tells its module or method, and its texture how far to trust it.

import { fitted } from "../names.js";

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

export function themeColours() {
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
  for (const [id, { module, kernel, role }] of functions.entries()) {
    if (!role && !kernel) modules.set(module, (modules.get(module) ?? 0) + totals[id]);
  }
  const ranked = [...modules].sort((a, b) => b[1] - a[1]);
  // The first hue is the heaviest module's alone.
  const hue = (rank) => MODULE_HUES[rank && 1 + ((rank - 1) % (MODULE_HUES.length - 1))];
  return new Map(ranked.map(([module], rank) => [module, hue(rank)]));
}

export class Painter {
  #shades = new Map();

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

  shade(hue, { pale = false, dimmed = false, hash = 0x84 } = {}) {
    const { dark, line, sunken } = this.colours;
    if (dimmed) return pale ? sunken : line;
    const light = (pale ? 87 : 72) - (dark ? 9 : 0) + ((hash & 7) - 4) * 0.8;
    const turned = hue + (((hash >> 4) & 15) - 8) * 1.3;
    return `hsl(${turned} ${(hue < 60 ? 90 : 58) - (dark ? 16 : 0)}% ${light}%)`;
  }

  hueOf({ module, kernel }) {
    return kernel ? KERNEL_HUE : this.hues.get(module);
  }

  // Most boxes are too narrow for a text or a texture, and this is far quicker for them.
  sliver(context, [x, y, width, height], entry, dimmed) {
    if (!this.#shades.has(entry)) this.#shades.set(entry, this.shade(this.hueOf(entry), entry));
    context.fillStyle = dimmed ? this.colours.line : this.#shades.get(entry);
    context.fillRect(x, y, width, height);
  }

  crowd(context, [x, y, width, height], count) {
    context.fillStyle = this.colours.line;
    context.fillRect(x, y, width, height);
    const text = `${count} more`;
    if (fitted(text, width, this.characterWidth) !== text) return;
    context.font = this.font;
    context.fillStyle = this.colours.faint;
    context.fillText(text, x + 4, y + height / 2 + 0.5);
  }

  // A box that merges frames of several methods is divided among them.
  box(context, [x, y, width, height], entry, { kinds, methods }, dimmed = false) {
    const { colours } = this;
    const inline = kinds.inline > 0.5;
    const tailCall = kinds["tail-call"] > 0.5;
    const pale = inline || tailCall;
    const fill = (style, left = x, room = width) => {
      context.fillStyle = style;
      context.fillRect(left, y, room, height);
    };
    if (entry.role === "cut") fill(dimmed ? colours.line : colours.warning);
    else if (entry.role) fill(colours.line);
    else if (!this.byMethod || !entry.module)
      fill(this.shade(this.hueOf(entry), { pale, dimmed, hash: entry.hash }));
    let left = x;
    for (const method in methods) {
      const room = methods[method] * width;
      if (this.byMethod) fill(this.shade(METHOD_HUES[method], { pale, dimmed }), left, room);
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
    const ink = entry.role === "cut" ? colours.ground : entry.role ? colours.text : INK;
    context.fillStyle = dimmed ? colours.faint : ink;
    context.fillText(text, x + 4, y + height / 2 + 0.5, width - 5);
  }
}
