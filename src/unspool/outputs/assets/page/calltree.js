// The call tree: the flame graph's boxes as rows that open. Only the rows in sight are elements.

import { changeCells } from "./changes.js";
import { byId, make, meter, onKeys } from "./dom.js";
import { functionLabel } from "./table.js";

const TREE_ROW = 22; // pixels, as in calltree.css
const INDENT = 14;
const FIGURES = 320; // pixels of a row that are never given to indents
const HOT_SHARE = 0.05; // of all: the hottest path is not followed to less

export class CallTree {
  #pane = byId("tree");
  #open = new Set();
  #rows = [];
  #top = 0;
  cursor = null;

  constructor(change) {
    const pane = this.#pane;
    const choose = (box) => {
      const { key, role } = box.entry;
      change(role ? { function: "" } : { function: key, panel: "functions" });
    };
    byId("branches").addEventListener("click", ({ target, detail }) => {
      const box = target.closest(".branch")?.box;
      if (!box) return;
      this.cursor = box;
      const toggles = target.matches(".twisty") || detail === 2;
      if (toggles) this.#setOpen(box, !this.#open.has(box));
      else choose(box);
    });
    pane.addEventListener("scroll", () => pane.scrollTop !== this.#top && this.#draw());
    new ResizeObserver(() => this.#draw(this.#top)).observe(pane);
    const by = (rows) => {
      const row = this.#rows.indexOf(this.cursor) + rows;
      this.#move(this.#rows[Math.max(0, Math.min(this.#rows.length - 1, row))]);
    };
    onKeys(pane, {
      ArrowUp: () => by(-1),
      ArrowDown: () => by(1),
      PageUp: () => by(-this.#rowsInSight),
      PageDown: () => by(this.#rowsInSight),
      Home: () => by(-Infinity),
      End: () => by(Infinity),
      ArrowLeft: () => {
        if (this.#open.has(this.cursor)) this.#setOpen(this.cursor, false);
        else this.#move(this.cursor.parent);
      },
      ArrowRight: () => {
        if (this.#open.has(this.cursor)) this.#move(this.cursor.children[0]);
        else this.#setOpen(this.cursor, true);
      },
      "*": () => this.goTo(hottestFrom(this.cursor, 0)),
      Enter: () => choose(this.cursor),
    });
  }

  show({ graph, focus, painter, matches, marked }) {
    const { graph: before, zoom: zoomBefore, cursor } = this;
    Object.assign(this, { graph, painter, matches, marked, zoom: focus.path });
    const { profile } = graph.chosen;
    const stays = before?.inverted === graph.inverted && zoomBefore === this.zoom;
    if (stays && before.chosen.profile === profile && before.root.weight) {
      if (graph !== before) this.#carryOver(before);
      this.#draw(this.#top);
      return;
    }
    this.#openHottest(focus.filling);
    // A new filter does not lose the reader's place, unless it leaves that out.
    const twin = stays && cursor.parent && graph.at(cursor.path);
    if (twin && (twin.fn === cursor.fn || profile.hidden[cursor.fn])) this.goTo(twin);
  }

  takeFocus() {
    this.#pane.focus();
  }

  goTo(box) {
    for (let above = box.parent; above; above = above.parent) this.#open.add(above);
    this.#list();
    this.#move(box);
  }

  get #rowsInSight() {
    return Math.floor(this.#pane.clientHeight / TREE_ROW);
  }

  // An inverted tree starts at its top, where the hottest function is.
  #openHottest(start) {
    const end = hottestFrom(start, HOT_SHARE * start.weight);
    this.#open = new Set();
    for (let box = end; box; box = box.parent) if (box.children.length) this.#open.add(box);
    this.#list();
    this.cursor = this.graph.inverted ? (start.children[0] ?? start) : end;
    const above = Math.floor(0.7 * this.#rowsInSight);
    this.#draw(Math.max(0, this.#rows.indexOf(this.cursor) - above) * TREE_ROW);
  }

  // Opens what was open for the choice of samples before.
  #carryOver(before) {
    const wasOpen = this.#open;
    this.#open = new Set();
    const pending = [{ old: before.root, box: this.graph.root }];
    for (const { old, box } of pending) {
      if (!wasOpen.has(old) || !box.children.length) continue;
      this.#open.add(box);
      for (const child of old.children.filter((each) => wasOpen.has(each))) {
        const twin = box.childOf(child.fn);
        if (twin) pending.push({ old: child, box: twin });
      }
    }
    this.cursor = this.graph.at(this.cursor.path);
    this.#list();
  }

  #setOpen(box, open) {
    if (open && box.children.length) this.#open.add(box);
    else this.#open.delete(box);
    this.#list();
    this.#move(box);
  }

  #list() {
    this.#rows = [];
    const pending = [this.graph.root];
    while (pending.length) {
      const box = pending.pop();
      this.#rows.push(box);
      if (this.#open.has(box)) for (const child of box.children.toReversed()) pending.push(child);
    }
  }

  #move(box) {
    if (!box) return;
    this.cursor = box;
    const y = this.#rows.indexOf(box) * TREE_ROW;
    const lowest = y + 3 * TREE_ROW - this.#pane.clientHeight;
    this.#draw(Math.min(Math.max(this.#pane.scrollTop, lowest), y - TREE_ROW));
  }

  #draw(scrollTop = this.#pane.scrollTop) {
    const pane = this.#pane;
    if (!this.graph || !pane.clientWidth) return;
    const rows = this.graph.root.weight ? this.#rows : [];
    byId("branches").style.height = `${rows.length * TREE_ROW}px`;
    if (scrollTop !== pane.scrollTop) pane.scrollTop = scrollTop;
    this.#top = pane.scrollTop;
    const first = Math.floor(this.#top / TREE_ROW);
    const shown = rows.slice(first, first + this.#rowsInSight + 2);
    // However deep the rows in sight are, their names keep most of the width.
    const depths = shown.map(({ depth }) => depth);
    const [least, most] = [Math.min(...depths), Math.max(...depths)];
    const room = Math.max(40, 0.6 * (pane.clientWidth - FIGURES));
    const indent = Math.min(INDENT, room / (most - least));
    const elements = shown.map((box) => this.#rowOf(box, (box.depth - least) * indent));
    byId("branches").style.paddingTop = `${first * TREE_ROW}px`;
    byId("branches").replaceChildren(...elements);
  }

  #rowOf(box, indent) {
    const { chosen, inverted } = this.graph;
    const share = (weight) =>
      meter("span", weight, chosen.weight, { title: chosen.amount(weight) });
    const opens = box.children.length > 0;
    const twisty = make(
      "span",
      { className: "twisty" },
      opens && (this.#open.has(box) ? "▾" : "▸"),
    );
    twisty.style.marginLeft = `${indent}px`;
    const { kinds } = box.mix;
    const kind = ["inline", "tail-call"].find((name) => kinds[name] > 0.5);
    const row = make(
      "div",
      { className: "branch", role: "treeitem", ariaLevel: box.depth + 1, box },
      ...(chosen.compared
        ? changeCells("span", chosen.compared.ofBox(box))
        : [
            share(box.weight),
            inverted && box.depth > 1 ? make("span") : share(box.self),
            make("span", { className: "amount faint" }, chosen.figure(box.weight)),
          ]),
      make(
        "span",
        { className: "name", title: box.entry.name },
        twisty,
        ...functionLabel(box.entry, this.painter, make("b", {}, box.entry.name)),
        kind && make("i", { className: "faint" }, ` ${kind}`),
      ),
    );
    if (opens) row.ariaExpanded = this.#open.has(box);
    if (box === this.cursor) Object.assign(row, { id: "tree-cursor", ariaSelected: true });
    row.classList.toggle("marked", box.fn === this.marked);
    if (this.matches?.found[box.fn]) row.classList.add("match");
    else if (this.matches?.weightIn(box)) row.classList.add("leads");
    return row;
  }
}

// Follows the heaviest callee, while it weighs at least `least` and what its caller spends itself.
function hottestFrom(start, least) {
  let box = start;
  const own = () => (box.graph.inverted ? 0 : box.self);
  while (box.children[0]?.weight >= Math.max(least, own())) box = box.children[0];
  return box;
}
