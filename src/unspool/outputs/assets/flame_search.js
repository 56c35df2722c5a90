// The search of an SVG flame graph. outputs/searching.py writes its index.

import { matcher } from "./names.js";
import { quantity, withTwoDecimals } from "./quantities.js";

export async function inflatedIndex(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

// Whether each function matches. A command matches only if no function does, or a search for
// `sort` in a program of that name would always give 100%.
export function matchesOf(text, functions) {
  const test = matcher(text, functions);
  const named = functions.map(({ name }) => test(name));
  const real = named.map((isNamed, n) => isNamed && !functions[n].isRoot);
  return real.includes(true) ? real : named;
}

// The weight of the matches in each run, and the places where they lie: drawn boxes, and those
// that are too narrow to draw, `row` pixels above their callers. A match on top of another, as in
// recursion, adds no weight.
export function measured(index, boxes, matches, row) {
  const weights = index.runs.map(() => 0);
  const places = [];
  const counted = new Set();
  boxes.forEach((box, n) => {
    const isMatch = matches[index.boxes[n]] === true;
    const isCounted = counted.has(box.caller);
    if (isMatch) places.push(box);
    if (isMatch || isCounted) counted.add(box);
    if (!isMatch || isCounted) return;
    for (const [r, run] of index.runs.entries()) weights[r] += run.weights[n];
  });
  for (const { on, left, weight, stacks } of index.undrawn) {
    if (counted.has(boxes[on])) continue;
    const found = stacks.filter((stack) => stack.functions.some((n) => matches[n]));
    for (const stack of found) weights[stack.run] += stack.weight;
    if (found.length) places.push({ left, weight, y: boxes[on].y - row, caller: boxes[on] });
  }
  return { weights, places };
}

function figuresOfRun(run, weight) {
  const share = weight / (run.weights[0] || 1);
  const amount = run.cost !== null && `(${quantity(Math.round(share * run.cost), run.multiples)})`;
  return [`${withTwoDecimals(share * 100)}%`, amount, run.label].filter(Boolean).join(" ");
}

export function figuresOf(index, weights) {
  return index.runs.map((run, n) => figuresOfRun(run, weights[n])).join(", ");
}
