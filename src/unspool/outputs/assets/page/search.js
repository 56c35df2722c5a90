// What a search finds: functions by their names, and where in a graph those lie.

import { matcher, patternProblem } from "../names.js";
import { percent } from "./dom.js";
import { atOrBelow } from "./filters.js";

// By function: whether it matches. Null for no search. A command matches only if no function does,
// or a search for "sort" in a program of that name would always give 100%.
export function functionsFound({ functions }, text) {
  if (!text.trim()) return null;
  const named = functions.filter(({ role }) => role !== "all");
  const matches = matcher(text, named);
  const found = Uint8Array.from(functions, ({ name, role }) => role !== "all" && matches(name));
  const apartFromCommands = found.map((isFound, id) => isFound && functions[id].role !== "command");
  return apartFromCommands.includes(1) ? apartFromCommands : found;
}

// The matched share, or why there is none.
export function searchOutcome(matches, text) {
  if (!matches) return "";
  const { compared, weight } = matches.graph.chosen;
  if (matches.weight)
    return `${compared?.ofMatches(matches) ?? percent(matches.weight, weight)} matched`;
  if (matches.found.includes(1)) return "No match in the chosen samples";
  const problem = patternProblem(text);
  return problem ? `Bad pattern: ${problem}` : "No match";
}

export class Matches {
  #leads; // by node: the weight below it that meets a match, or if inverted, whether one is above
  #upcoming = this.heaviestFirst();
  #visited = [];
  #position = -1;

  constructor(graph, found) {
    Object.assign(this, { graph, found });
    const { self, total, profile } = graph.chosen;
    const { parent, fn, count } = profile.tree;
    const leads = graph.inverted ? atOrBelow(profile.tree, fn, found) : new profile.Sums(count);
    let weight = 0;
    for (let node = count - 1; node > 0; node--) {
      if (graph.inverted) {
        weight += leads[node] * self[node];
      } else {
        if (found[fn[node]]) leads[node] = total[node];
        leads[parent[node]] += leads[node];
      }
    }
    this.#leads = leads;
    this.weight = graph.inverted ? weight : leads[0]; // of the samples that have a match
  }

  // The part of a box's weight, or of a crowd's, that meets a match in it or in the rows below it.
  weightIn(box) {
    if (!box.parent) return this.weight;
    if (box.isCrowd) return box.members.reduce((sum, member) => sum + this.weightIn(member), 0);
    return this.graph.inverted ? box.weightWith(this.#leads) : box.sumOf(this.#leads);
  }

  // The matching boxes that lie under no other. No box holds a match heavier than its `weightIn`,
  // so only the most promising box is ever opened.
  *heaviestFirst() {
    const waiting = [{ box: this.graph.root, weight: this.weight }]; // the heaviest last
    while (waiting.length) {
      const { box } = waiting.pop();
      if (this.found[box.fn]) {
        yield box;
        continue;
      }
      for (const child of box.children.toReversed()) {
        const weight = this.weightIn(child);
        if (weight) waiting.splice(placeAmong(waiting, weight), 0, { box: child, weight });
      }
    }
  }

  // The next match for 1, the one before for -1. After the last comes the first.
  step(by) {
    this.#position = Math.max(0, this.#position + by);
    if (this.#position === this.#visited.length) {
      const { value, done } = this.#upcoming.next();
      if (done) this.#position = 0;
      else this.#visited.push(value);
    }
    return this.#visited[this.#position];
  }
}

// The position after every entry of at most this weight.
function placeAmong(sorted, weight) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle].weight <= weight) low = middle + 1;
    else high = middle;
  }
  return low;
}
