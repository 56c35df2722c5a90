import { figuresOf, inflatedIndex, matchesOf, measured } from "./flame_search.js";
import { fitted, patternProblem } from "./names.js";

const CHARACTER = 7.3; // pixels, as are the next three
const ROW = 17;
const MARK = 2; // the least width of a match
const STRIP = 8;
const byId = (id) => document.getElementById(id);
const latestAt = new Map(); // by y. A box comes after its caller, and before its caller's next.
const boxes = Array.from(byId("boxes").children, (element) => {
  const y = Number(element.getAttribute("y"));
  const { name, left, weight } = element.dataset;
  const caller = latestAt.get(y + ROW);
  const box = { element, name, left: Number(left), weight: Number(weight), y, caller };
  latestAt.set(y, box);
  return box;
});
const root = boxes[0];
const height = document.documentElement.height.baseVal.value;
let focused = root;
let index = null; // until it is inflated
let places = []; // of the matches, the widest first
let visited = 0; // how many of them Enter has gone to

// The shares of the window's width at which a place starts and that it takes; null if it has none.
function spanOf({ left, weight }) {
  const start = Math.max(left, focused.left);
  const end = Math.min(left + weight, focused.left + focused.weight);
  if (end <= start) return null;
  return { x: (start - focused.left) / focused.weight, width: (end - start) / focused.weight };
}

// A narrow match gets a mark in its row. The strip below the key has every match, whatever its row.
function mark() {
  const pixels = byId("boxes").width.baseVal.value;
  const marks = new Set();
  const strip = new Set();
  for (const place of places) {
    const span = spanOf(place);
    if (!span) continue;
    const x = Math.min(Math.round(span.x * pixels), pixels - MARK);
    const width = Math.max(Math.round(span.width * pixels), MARK);
    strip.add(`M${x} 0h${width}v${STRIP}H${x}z`);
    if (!place.element || width === MARK) marks.add(`M${x} ${place.y}h${width}v${ROW - 1}H${x}z`);
  }
  byId("marks").setAttribute("d", [...marks].join(""));
  byId("strip").setAttribute("d", [...strip].join(""));
}

function zoom(target) {
  focused = target;
  const pixels = byId("boxes").width.baseVal.value;
  for (const box of boxes) {
    const span = spanOf(box);
    box.element.classList.toggle("hidden", !span);
    if (!span) continue;
    box.element.classList.toggle("ancestor", box.y > target.y);
    box.element.setAttribute("x", `${100 * span.x}%`);
    box.element.setAttribute("width", `${100 * span.width}%`);
    box.element.lastChild.textContent = fitted(box.name, span.width * pixels, CHARACTER);
  }
  byId("reset").disabled = target === root;
  mark();
}

// Which functions match. Where one has the very name that was typed, its own share follows.
function described(text, matches) {
  const names = new Set(index.functions.filter((_, n) => matches[n]).map(({ name }) => name));
  if (names.size === 1) return `in ${[...names][0]}`;
  const count = `in ${names.size.toLocaleString("en")} functions`;
  if (!names.has(text)) return count;
  const alone = index.functions.map(({ name }, n) => matches[n] && name === text);
  return `${count}; ${text} alone ${figuresOf(index, measured(index, boxes, alone, ROW).weights)}`;
}

function search() {
  if (!index) return;
  const text = byId("search").value.trim();
  const matches = matchesOf(text, index.functions);
  const found = measured(index, boxes, matches, ROW);
  places = found.places.sort((a, b) => b.weight - a.weight);
  visited = 0;
  const lit = new Set(places);
  for (const box of boxes) box.element.classList.toggle("match", lit.has(box));
  mark();
  if (places.length) {
    byId("matched").textContent = `Matched: ${figuresOf(index, found.weights)}`;
    byId("found").textContent = described(text, matches);
  } else {
    const problem = patternProblem(text);
    byId("matched").textContent = text && "No match";
    byId("found").textContent = problem && `and no regular expression: ${problem}`;
  }
}

// The controls and the line of figures stay at the window's edges, however deep the graph is.
function pin() {
  const below = Math.min(scrollY + innerHeight - height, 0);
  byId("header").setAttribute("transform", `translate(0 ${Math.max(scrollY, 0)})`);
  byId("footer").setAttribute("transform", `translate(0 ${below})`);
}

function scrollDownTo(y) {
  scrollTo(0, y);
  pin();
}

function showNextMatch() {
  if (!places.length) return;
  const place = places[visited++ % places.length];
  const box = place.element ? place : place.caller;
  // A match of under a twentieth of the graph is too narrow for its name.
  zoom(place.weight * 20 < root.weight ? box : root);
  scrollDownTo(place.y - innerHeight / 2);
}

function showAll() {
  zoom(root);
  scrollDownTo(height);
}

for (const box of boxes) {
  box.element.addEventListener("click", () => zoom(box));
  box.element.addEventListener("mouseover", () => {
    byId("status").textContent = box.element.firstChild.textContent;
  });
}
byId("search").addEventListener("input", search);
byId("reset").addEventListener("click", showAll);
window.addEventListener("scroll", pin);
window.addEventListener("resize", () => {
  zoom(focused);
  pin();
});
window.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    byId("search").value = "";
    byId("search").blur();
    search();
    showAll();
  } else if (event.key === "Enter" && event.target === byId("search")) {
    showNextMatch();
  } else if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus({ preventScroll: true });
  }
});
window.addEventListener("load", () => scrollDownTo(height));
zoom(root);
inflatedIndex(byId("index").textContent).then((inflated) => {
  index = inflated;
  search();
});
