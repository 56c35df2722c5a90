// A long list of rows of one height, with a cursor. Only the rows in sight are elements.

import { onKeys } from "./dom.js";

export const CODE_ROW = 19; // pixels, as in code.css

export class Rows {
  count = 0;
  cursor = -1;

  // `pane` scrolls and has one child. `rowOf` makes a row's element, `choose` is told of a row that
  // the reader has gone to, and `decorate` may add an element over the rows from `first` to `end`.
  constructor(pane, { rowOf, choose, decorate = () => null }) {
    Object.assign(this, { pane, rowOf, decorate });
    pane.addEventListener("scroll", () => pane.scrollTop !== this.top && this.draw());
    new ResizeObserver(() => this.draw()).observe(pane);
    pane.addEventListener("click", ({ target }) => {
      const row = target.closest(".code-row")?.row;
      const isSelecting = !getSelection().isCollapsed; // text, to copy it
      if (row !== undefined && !isSelecting && !target.closest("button")) choose(row);
    });
    const by = (rows) => () => {
      if (this.count) choose(Math.max(0, Math.min(this.count - 1, this.cursor + rows())));
    };
    onKeys(pane, {
      ArrowUp: by(() => -1),
      ArrowDown: by(() => 1),
      PageUp: by(() => -this.#inSight),
      PageDown: by(() => this.#inSight),
      Home: by(() => -Infinity),
      End: by(() => Infinity),
    });
  }

  get #inSight() {
    return Math.floor(this.pane.clientHeight / CODE_ROW);
  }

  show(count) {
    this.count = count;
    this.pane.firstElementChild.replaceChildren(); // or they would be laid out once more
    this.pane.firstElementChild.style.height = `${count * CODE_ROW}px`;
  }

  // A row that is out of sight comes to the middle, and one that is near an edge moves in a little.
  goTo(row) {
    const { pane } = this;
    this.cursor = row;
    const [y, margin] = [row * CODE_ROW, 2 * CODE_ROW];
    const [highest, lowest] = [y - margin, y + CODE_ROW + margin - pane.clientHeight];
    const near = Math.min(highest, Math.max(lowest, pane.scrollTop));
    const isFar = Math.abs(near - pane.scrollTop) > margin;
    if (row >= 0) pane.scrollTop = isFar ? y - pane.clientHeight / 2 : near;
    this.draw();
  }

  draw() {
    const { pane } = this;
    if (!pane.clientWidth) return;
    this.top = pane.scrollTop;
    const first = Math.floor(this.top / CODE_ROW);
    const end = Math.min(this.count, first + this.#inSight + 2);
    const elements = [];
    for (let row = first; row < end; row++) {
      const element = Object.assign(this.rowOf(row), { row, role: "option" });
      element.classList.add("code-row");
      if (row === this.cursor) element.id = `${pane.id}-cursor`;
      element.ariaSelected = row === this.cursor;
      elements.push(element);
    }
    pane.firstElementChild.style.paddingTop = `${first * CODE_ROW}px`;
    pane.firstElementChild.replaceChildren(...elements, this.decorate(first, end) ?? "");
  }
}
