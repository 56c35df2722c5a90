// The flame graph: a canvas that shows the rows scrolled to, and its pointer and keys.

import { byId, onKeys, surface } from "./dom.js";
import { showTooltip } from "./tooltip.js";

const ROW = 19; // pixels
const ROWS_AHEAD = 6; // laid out below those that show: deeper ones wait for the scrolling
const SLIVER = 4; // pixels
const TRUNK_SHARE = 0.95;

export class Flame {
  #pane = byId("flame");
  #canvas = byId("boxes");
  #rows = [];
  #cursor = null;

  constructor(change) {
    const zoom = (box) => {
      if (!box) return;
      const { key, role } = box.graph.chosen.profile.functions[box.fn];
      const panel = role === "cut" ? "trust" : "functions";
      change({ zoom: box.path, function: role ? "" : key, ...(box.parent && { panel }) });
    };
    const pane = this.#pane;
    this.#canvas.addEventListener("click", (event) => zoom(this.#under(event)));
    this.#canvas.addEventListener("mousemove", (event) => {
      const box = this.#under(event);
      this.#canvas.style.cursor = box ? "pointer" : "";
      this.#point(box, event.clientX, event.clientY);
    });
    this.#canvas.addEventListener("mouseleave", () => this.#point(null));
    pane.addEventListener("blur", () => this.#point(null));
    pane.addEventListener("focus", () => pane.matches(":focus-visible") && this.#move(this.focus));
    pane.addEventListener("scroll", () => pane.scrollTop !== this.top && this.draw());
    byId("above").addEventListener("click", () => pane.scrollTo(0, 0));
    new ResizeObserver(() => {
      if (pane.clientWidth !== this.width || pane.clientHeight !== this.height) this.draw();
    }).observe(pane);
    const step = (next) => () => this.#move(this.#cursor ? next(this.#cursor) : this.focus);
    const beside = (box, by) => this.#rows[box.depth]?.[this.#rows[box.depth].indexOf(box) + by];
    onKeys(pane, {
      ArrowUp: step((box) => box.parent),
      ArrowDown: step((box) => this.#rows[box.depth + 1]?.find(({ parent }) => parent === box)),
      ArrowLeft: step((box) => beside(box, -1)),
      ArrowRight: step((box) => beside(box, 1)),
      Home: step(() => this.focus),
      End: step((box) => this.#innermost(box)),
      Enter: () => {
        zoom(this.#cursor);
        this.#move(this.focus);
      },
      Backspace: () => {
        zoom(this.focus.parent);
        this.#move(this.focus);
      },
    });
  }

  // `found` tells for each function whether the search matches it; `marked` is a function.
  show(graph, focus, painter, found, marked) {
    const place = `${graph.inverted} ${focus.path}`;
    const moved = place !== this.place;
    if (moved || graph !== this.graph) this.#point(null);
    Object.assign(this, { graph, focus, painter, found, marked, place });
    if (moved) this.home = this.#firstRowWorthShowing() * ROW;
    this.draw(moved ? this.home : this.#pane.scrollTop);
  }

  // Rows that all fill the width say little, so a long run of them is scrolled past.
  #firstRowWorthShowing() {
    let box = this.focus;
    while (!this.focus.parent && box.children[0]?.weight >= TRUNK_SHARE * this.focus.weight) {
      box = box.children[0];
    }
    const fits = box.depth * ROW < this.#pane.clientHeight / 3;
    return fits || (box !== this.focus && !box.children.length) ? 0 : Math.max(0, box.depth - 3);
  }

  // Where the widest path from a box ends, or becomes too narrow to show.
  #innermost(start) {
    let box = start;
    while (box.children[0]?.weight >= this.focus.weight / this.width) box = box.children[0];
    return box;
  }

  #rectangle(box) {
    const { focus, width } = this;
    const y = box.depth * ROW - this.top;
    if (box.depth <= focus.depth) return [0, y, width, ROW - 1];
    const scale = width / focus.weight;
    const left = Math.round((box.start - focus.start) * scale);
    const right = Math.round((box.start + box.weight - focus.start) * scale);
    return [left, y, Math.max(1, right - left - 1), ROW - 1];
  }

  draw(scrollTop = this.#pane.scrollTop) {
    const { graph, focus, painter, found } = this;
    if (!graph) return;
    const { clientWidth: width, clientHeight: height } = this.#pane;
    Object.assign(this, { width, height });
    const deepest = Math.ceil((scrollTop + height) / ROW) + ROWS_AHEAD;
    const [rows, crowds] = focus.weight
      ? graph.rows(focus, focus.weight / width, deepest)
      : [[], []];
    this.#rows = rows;
    byId("depth").style.height = `${Math.max(this.#rows.length * ROW, this.home + height)}px`;
    const context = surface(this.#canvas, width, height);
    if (scrollTop !== this.#pane.scrollTop) this.#pane.scrollTop = scrollTop;
    this.top = this.#pane.scrollTop;
    const first = Math.floor(this.top / ROW);
    const { functions } = graph.chosen.profile;
    context.latestFont = "";
    for (const box of this.#rows.slice(first, first + height / ROW + 2).flat()) {
      const rectangle = this.#rectangle(box);
      const dimmed = found ? !found[box.fn] : box.depth < focus.depth;
      const entry = functions[box.fn];
      const plain = rectangle[2] < SLIVER && !entry.role && !painter.byMethod;
      if (plain) painter.sliver(context, rectangle, entry, dimmed);
      else painter.box(context, rectangle, entry, box.mix, dimmed);
      if (box.fn !== this.marked) continue;
      const [x, y, room, tall] = rectangle;
      context.fillStyle = painter.colours.marker;
      context.fillRect(x, y + tall - 3, room, 3);
    }
    for (const crowd of crowds) painter.crowd(context, this.#rectangle(crowd), crowd.count);
    byId("above").hidden = !first;
    byId("above").textContent = `↑ ${first} more above`;
    this.#outline();
  }

  #under({ offsetX, offsetY }) {
    return this.#rows[Math.floor((offsetY + this.top) / ROW)]?.find((box) => {
      const [x, , width] = this.#rectangle(box);
      return offsetX >= x && offsetX <= x + width;
    });
  }

  #outline() {
    const outline = byId("cursor");
    outline.hidden = !this.#cursor;
    if (!this.#cursor) return;
    const [left, y, width, height] = this.#rectangle(this.#cursor);
    for (const [name, pixels] of Object.entries({ left, top: y + this.top, width, height })) {
      outline.style[name] = `${pixels}px`;
    }
  }

  #point(box, x, y) {
    this.#cursor = box;
    this.#outline();
    showTooltip(box, x, y);
  }

  #move(box) {
    if (!box?.weight) return;
    const lowest = (box.depth + 2) * ROW - this.#pane.clientHeight;
    this.draw(Math.min(Math.max(this.top, lowest), box.depth * ROW));
    const [x, y] = this.#rectangle(box);
    const { left, top } = this.#pane.getBoundingClientRect();
    this.#point(box, left + x, top + y + ROW / 2);
  }
}
