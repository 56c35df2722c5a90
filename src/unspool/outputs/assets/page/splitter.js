// The edge between the main area and the side pane, which a drag or the arrows move.

import { byId, onKeys } from "./dom.js";

const SPLITTER_STEP = 40; // pixels

export function letSplitterMove() {
  const splitter = byId("splitter");
  const { style } = splitter.parentElement;
  const width = () => byId("side").offsetWidth;
  const resize = (pixels) => style.setProperty("--side", `${pixels}px`); // the style limits it
  splitter.addEventListener("pointerdown", (event) => {
    event.preventDefault(); // which would select text
    splitter.setPointerCapture(event.pointerId);
  });
  splitter.addEventListener("pointermove", ({ pointerId, clientX }) => {
    if (splitter.hasPointerCapture(pointerId)) resize(document.body.clientWidth - clientX);
  });
  splitter.addEventListener("dblclick", () => style.removeProperty("--side"));
  onKeys(splitter, {
    ArrowLeft: () => resize(width() + SPLITTER_STEP),
    ArrowRight: () => resize(width() - SPLITTER_STEP),
  });
}
