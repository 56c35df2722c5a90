// The flame graph: a canvas that shows the rows scrolled to, and its pointer and keys.

import { byId, grouped, onKeys, onSingleClick, percent, surface } from "./dom.js";
import { Matches } from "./search.js";
import { showTooltip } from "./tooltip.js";

const ROW = 19; // pixels
const ROWS_AHEAD = 6; // laid out below those that show: deeper ones wait for the scrolling
const SLIVER = 4; // pixels
const LEGIBLE = 60; // pixels: going to a narrower match zooms in
const TRUNK_SHARE = 0.95;

export class Flame {
  #pane = byId("flame");
  #canvas = byId("boxes");
  #change;
  #rows = []; // of boxes and crowds
  #specks = [];
  #painted = []; // what the canvas was last painted from
  #pointer = null; // where the mouse is, unless a key has been used since it moved
  #pathBeforeInverting = "";
  cursor = null; // the keyboard's box
  top = 0;

  constructor(change) {
    this.#change = change;
    const [pane, canvas] = [this.#pane, this.#canvas];
    onSingleClick(canvas, (event) => {
      this.cursor = null;
      this.#zoom(this.#under(event));
    });
    const point = (pointer) => {
      this.#pointer = pointer;
      this.#showCursors();
    };
    canvas.addEventListener("mousemove", point);
    canvas.addEventListener("mouseleave", () => point(null));
    pane.addEventListener("blur", () => this.#showCursors());
    pane.addEventListener("focus", () => pane.matches(":focus-visible") && this.#step());
    pane.addEventListener("scroll", () => pane.scrollTop !== this.top && this.draw());
    addEventListener("scroll", () => this.#showCursors()); // a narrow window scrolls as a whole
    byId("above").addEventListener("click", () => pane.scrollTo(0, 0));
    new ResizeObserver(() => {
      if (pane.clientWidth !== this.width || pane.clientHeight !== this.height) this.draw(this.top);
    }).observe(pane);
    const step = (next) => () => this.#step(next);
    const beside = ({ depth, start }, by) => {
      const row = this.#rows[depth] ?? [];
      return row[row.findIndex((box) => box.start === start) + by];
    };
    const zoom = (box) => {
      this.#zoom(box);
      this.#move(this.#rows[this.focus.depth]?.[0]);
    };
    onKeys(pane, {
      ArrowUp: step((box) => box.parent),
      ArrowDown: step((box) => this.#rows[box.depth + 1]?.find(({ parent }) => parent === box)),
      ArrowLeft: step((box) => beside(box, -1)),
      ArrowRight: step((box) => beside(box, 1)),
      Home: () => this.#move(this.focus.filling),
      End: () => this.#move(this.#innermost(this.cursor ?? this.focus.filling)),
      Enter: () => zoom(this.cursor),
      Backspace: () => zoom(this.focus.parent),
    });
  }

  // `focus` is the box or crowd that is zoomed to; `marked` is a function.
  show({ graph, focus, painter, matches, marked }) {
    const place = `${graph.inverted} ${focus.path}`;
    const moved = place !== this.place;
    const stale = moved || graph !== this.graph;
    const { cursor } = this;
    Object.assign(this, { graph, focus, painter, matches, marked, place });
    if (stale) this.cursor = null;
    if (moved) this.home = this.#firstRowWorthShowing() * ROW;
    this.draw(moved ? this.home : this.top);
    if (stale && cursor) this.#move(this.#nearestShown(this.#twinOf(cursor)));
  }

  takeFocus() {
    this.#pane.focus();
    this.#step();
  }

  goTo(box) {
    const isLegibleIn = (whole) => box.weight * this.width >= LEGIBLE * whole.weight;
    if (!this.#isInFocus(box) || !isLegibleIn(this.focus)) {
      let around = box;
      while (around.parent && isLegibleIn(around.parent)) around = around.parent;
      this.#change({ zoom: around.path }, "going to matches");
    }
    this.#move(box);
  }

  #zoom(box) {
    if (!box) return;
    const { key, role } = box.entry;
    const panel = role === "cut" ? "trust" : "functions";
    this.#change({ zoom: box.path, function: role ? "" : key, ...(box.parent && { panel }) });
  }

  // Rows that all fill the width say little, so a long run of them is scrolled past. Not so in an
  // inverted graph, whose first row says the most.
  #firstRowWorthShowing() {
    const { focus } = this;
    const skipsTrunk = !focus.parent && !this.graph.inverted;
    let box = focus;
    while (skipsTrunk && box.children[0]?.weight >= TRUNK_SHARE * focus.weight) {
      box = box.children[0];
    }
    const fits = box.depth * ROW < this.#pane.clientHeight / 3;
    return fits || (box !== focus && !box.children.length) ? 0 : Math.max(0, box.depth - 3);
  }

  get #narrowest() {
    return this.focus.weight / this.width;
  }

  // Where the widest path from a box ends, or becomes too narrow to show.
  #innermost(start) {
    let box = start;
    while (box.children[0]?.weight >= this.#narrowest) box = box.children[0];
    return box;
  }

  #isInFocus({ start, weight }) {
    return start < this.focus.start + this.focus.weight && this.focus.start < start + weight;
  }

  #nearestShown(start) {
    let box = start;
    while (box.parent && box.weight < this.#narrowest) box = box.parent;
    return this.#isInFocus(box) ? box : this.focus.filling;
  }

  // What stands for a box of an earlier graph. Across an inversion, that is a box of its function.
  #twinOf(old) {
    const { graph } = this;
    if (old.graph.inverted === graph.inverted) return graph.at(old.path);
    const before = graph.at(this.#pathBeforeInverting);
    this.#pathBeforeInverting = old.path;
    if (old.entry.role) return graph.root;
    if (before.fn === old.fn) return before;
    if (graph.inverted) {
      const inSight = this.#rows.slice(0, this.height / ROW - 2).flat();
      return inSight.find(({ fn }) => fn === old.fn) ?? graph.root.children[0] ?? graph.root;
    }
    const found = new Uint8Array(graph.chosen.profile.functions.length);
    found[old.fn] = 1;
    return new Matches(graph, found).step(1) ?? graph.root;
  }

  #rectangle(box) {
    const { focus, width } = this;
    const y = box.depth * ROW - this.top;
    if (box.depth <= focus.filling.depth) return [0, y, width, ROW - 1];
    const scale = width / focus.weight;
    const left = Math.min(width - 1, Math.round((box.start - focus.start) * scale));
    const right = Math.round((box.start + box.weight - focus.start) * scale);
    return [left, y, Math.max(1, right - left - 1), ROW - 1];
  }

  draw(scrollTop = this.#pane.scrollTop) {
    const { graph, focus } = this;
    const { clientWidth: width, clientHeight: height } = this.#pane;
    if (!graph || !width) return;
    Object.assign(this, { width, height });
    const deepest = Math.ceil((scrollTop + height) / ROW) + ROWS_AHEAD;
    const { rows, specks } = graph.rows(focus, this.#narrowest, deepest);
    this.#rows = rows;
    this.#specks = specks;
    byId("depth").style.height = `${Math.max(rows.length * ROW, this.home + height)}px`;
    if (scrollTop !== this.#pane.scrollTop) this.#pane.scrollTop = scrollTop;
    this.top = this.#pane.scrollTop;
    const first = Math.floor(this.top / ROW);
    byId("above").hidden = !first;
    byId("above").textContent = `↑ ${first} more above`;
    this.#showCursors();
    queueMicrotask(() => this.#paintRows()); // once, however often one key moves things
  }

  #paintRows() {
    const { graph, place, painter, matches, marked, width, height, top } = this;
    const inputs = [graph, place, painter, matches, marked, width, height, top, devicePixelRatio];
    if (inputs.every((input, n) => input === this.#painted[n])) return;
    this.#painted = inputs;
    const context = surface(this.#canvas, width, height);
    const first = Math.floor(top / ROW);
    context.latestFont = "";
    for (const row of this.#rows.slice(first, first + height / ROW + 2)) {
      for (const box of row) this.#paint(context, box);
    }
    for (const speck of this.matches ? this.#specks : []) {
      const isFound = speck.depth >= first && this.matches.weightIn(speck);
      if (isFound) this.painter.matchedPart(context, this.#rectangle(speck), 1, true);
    }
  }

  #paint(context, box) {
    const { focus, painter, matches } = this;
    const { compared } = this.graph.chosen;
    const colour = compared && !box.isCrowd && painter.colourOfChange(compared.ofBox(box));
    const entry = colour ? { ...box.entry, colour } : box.entry;
    const rectangle = this.#rectangle(box);
    const isMatch = matches?.found[box.fn];
    const look = isMatch ? "match" : matches || box.depth < focus.depth ? "dimmed" : "plain";
    if (box.isCrowd) {
      const share = compared
        ? compared.ofBox(box).figures.join(" → ")
        : percent(box.weight, this.graph.chosen.weight);
      const count = grouped(box.to - box.from);
      painter.crowd(context, rectangle, [`${entry.name} · ${share}`, entry.name, `+${count}`, "…"]);
    } else if (box === focus.filling && focus.isCrowd) {
      const name = `${entry.name} › ${focus.entry.name}`;
      painter.box(context, rectangle, { ...entry, name }, box.mix, look);
    } else if (rectangle[2] < SLIVER && !entry.role && !painter.byMethod) {
      painter.sliver(context, rectangle, entry, look);
    } else {
      painter.box(context, rectangle, entry, box.mix, look);
    }
    if (box.fn === this.marked && !box.isCrowd) painter.underline(context, rectangle);
    if (matches && !isMatch) {
      const share = matches.weightIn(box) / box.weight;
      if (share) painter.matchedPart(context, rectangle, share, box.isCrowd);
    }
  }

  #under({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    const [x, y] = [clientX - left, clientY - top];
    return this.#rows[Math.floor((y + this.top) / ROW)]?.find((box) => {
      const [start, , width] = this.#rectangle(box);
      return x >= start && x <= start + width;
    });
  }

  #outline(id, box) {
    const outline = byId(id);
    outline.hidden = !box;
    if (!box) return;
    const [left, y, width, height] = this.#rectangle(box);
    for (const [name, pixels] of Object.entries({ left, top: y + this.top, width, height })) {
      outline.style[name] = `${pixels}px`;
    }
  }

  // The box under the pointer is looked up anew, since the graph may have moved beneath it.
  #showCursors() {
    if (!this.graph) return;
    const pointer = this.#pane.clientWidth ? this.#pointer : null;
    const pointed = pointer && this.#under(pointer);
    this.#canvas.style.cursor = pointed ? "pointer" : "";
    this.#outline("pointed", pointed);
    this.#outline("cursor", this.cursor);
    const keyed = document.activeElement === this.#pane ? this.cursor : null;
    showTooltip(pointer ? pointed : keyed, this.matches, pointer);
  }

  // The first key only shows the cursor, on the first box in sight.
  #step(next = (box) => box) {
    const firstInSight = Math.max(this.focus.depth, Math.ceil(this.top / ROW));
    this.#move(this.cursor ? next(this.cursor) : this.#rows[firstInSight]?.[0]);
  }

  #move(box) {
    if (!box?.weight) return;
    this.cursor = box;
    this.#pointer = null;
    const lowest = (box.depth + 3) * ROW - this.height;
    this.draw(Math.min(Math.max(this.top, lowest), box.depth * ROW));
  }
}
