// Two runs in one page, from outputs/difference_page.py. Each is an event, and a third event is
// their sum, which gives the boxes their widths.

import { quantity } from "../quantities.js";
import { Graph } from "./boxes.js";
import { Matches } from "./search.js";
import { Chosen } from "./selection.js";

export const SIDES = ["before", "after"];
const SCALED_WHOLE = 2 ** 48; // so that weights stay whole numbers, whose sums are exact
const DEEPEST_AT = 0.5; // the change, against the larger side, that has the full colour

const scaleOf = ({ costs }) => 2 ** Math.floor(Math.log2(SCALED_WHOLE / (costs[0] + costs[1])));

// The samples' weights, scaled so that each run's add up to its cost, or for shares to the same.
export function weightsToCompare({ comparison, sampleWeight, sampleTrack, tracks }) {
  const sideOf = tracks.map(([event]) => SIDES.indexOf(event));
  const wholes = [0, 0];
  for (const [n, weight] of sampleWeight.entries()) wholes[sideOf[sampleTrack[n]]] += weight;
  const scales = wholes.map(
    (whole, side) => (scaleOf(comparison) * comparison.costs[side]) / whole,
  );
  return Float64Array.from(sampleWeight, (weight, n) =>
    Math.round(weight * scales[sideOf[sampleTrack[n]]]),
  );
}

// Costs are shares of each run or, if the comparison has a unit, amounts. `real` says whether the
// change is beyond noise, and is null where that has not been judged.
class Change {
  constructor(about, before, after, real) {
    const size = Math.abs(after - before);
    const isSame = size <= 1e-9 * Math.max(before, after) && !(about.exact && size);
    Object.assign(this, { about, before, after, size: isSame ? 0 : size });
    this.real = about.exact ? !isSame : real;
  }

  #figure(cost) {
    const { unit, multiples } = this.about;
    if (unit) return quantity(Math.round(cost), multiples);
    return cost > 0 && cost < 0.00005 ? "<0.01%" : `${(100 * cost).toFixed(2)}%`;
  }

  get figures() {
    return [this.#figure(this.before), this.#figure(this.after)];
  }

  // As in the table of `unspool diff`, where ~ marks what is within noise. Large figures
  // are shorter, to fit a column.
  get growth() {
    const { before, after } = this;
    if (!this.size) return "=";
    const grown = 100 * (after / before - 1);
    const rounded = grown.toFixed(grown < 100 ? 1 : 0);
    const percent =
      grown < 1000 ? `${grown > 0 ? "+" : ""}${rounded}%` : `×${Math.round(after / before)}`;
    return `${this.real === false ? "~" : ""}${before ? (after ? percent : "gone") : "new"}`;
  }

  get verdict() {
    if (!this.size || this.real === false) return "noise";
    return this.after > this.before ? "grew" : "shrank";
  }

  get depth() {
    return Math.min(this.size / Math.max(this.before, this.after) / DEEPEST_AT, 1);
  }

  toString() {
    return `${this.figures.join(" → ")} (${this.growth})`;
  }
}

// Each row becomes { real, below: the rows under it by name }. Gives the root.
function verdictTree(rows) {
  const nodes = rows.map(({ real }) => ({ real, below: new Map() }));
  for (const [n, { parent, name }] of rows.entries())
    if (n) nodes[parent].below.set(name, nodes[n]);
  return nodes[0];
}

// Both runs under one choice of filters.
export class Compared {
  #twins = new WeakMap(); // by box: the same box in each run's own graph, and its verdict
  #children = new WeakMap(); // by twin, and then by function

  constructor(profile, view) {
    this.profile = profile;
    this.about = profile.comparison;
    this.sides = SIDES.map((event) => new Chosen(profile, { ...view, event }));
    // Noise was judged for the runs as they are, and a filter makes other figures of them.
    this.isJudged = this.about.exact || !(view.focus.length || view.hide.length);
    this.hasCalls = !(view.focus.length || view.hide.length);
    this.changed = Object.fromEntries(
      ["self", "total"].map((field) => [field, new Set(this.about.changed[field])]),
    );
  }

  change(weights, real = null) {
    const { about } = this;
    const [before, after] = weights.map(
      (weight = 0, side) => weight / (about.unit ? scaleOf(about) : this.sides[side].weight || 1),
    );
    return new Change(about, before, after, this.isJudged ? real : null);
  }

  #twinsOf(box) {
    const unknown = [];
    for (let each = box; each && !this.#twins.has(each); each = each.parent) unknown.push(each);
    for (const each of unknown.reverse()) this.#twins.set(each, this.#findTwins(each));
    return this.#twins.get(box);
  }

  #findTwins({ parent, graph, fn, entry }) {
    if (!parent) {
      const boxes = this.sides.map((side) => new Graph(side, graph.inverted).root);
      const rows = this.about.changed[graph.inverted ? "invertedBoxes" : "boxes"];
      return { boxes, verdict: verdictTree(rows) };
    }
    const { boxes, verdict } = this.#twins.get(parent);
    const childOf = (twin) => {
      if (!this.#children.has(twin)) {
        this.#children.set(twin, new Map(twin.children.map((child) => [child.fn, child])));
      }
      return this.#children.get(twin).get(fn);
    };
    return {
      boxes: boxes.map((twin) => twin && childOf(twin)),
      verdict: verdict?.below.get(entry.name),
    };
  }

  ofBox(box) {
    if (box.isCrowd) {
      const twins = box.members.map((member) => this.#twinsOf(member).boxes);
      const sum = (side) => twins.reduce((sum, pair) => sum + (pair[side]?.weight ?? 0), 0);
      return this.change([sum(0), sum(1)]);
    }
    const { boxes, verdict } = this.#twinsOf(box);
    return this.change(
      boxes.map((twin) => twin?.weight),
      Boolean(verdict?.real),
    );
  }

  // Of the samples that a search matches.
  ofMatches({ found }) {
    return this.change(this.sides.map((side) => new Matches(new Graph(side, false), found).weight));
  }

  // Joins the rows that `rowsOf` gives for each run. `self` and `total` become Changes.
  joined(rowsOf, { keyOf = ({ id }) => id, realOf = () => null } = {}) {
    const joined = new Map();
    for (const [side, chosen] of this.sides.entries()) {
      for (const row of rowsOf(chosen)) {
        const key = keyOf(row);
        if (!joined.has(key)) joined.set(key, { ...row, pair: [] });
        joined.get(key).pair[side] = row;
      }
    }
    const changeOf = ({ id, pair }, field) =>
      this.change([pair[0]?.[field], pair[1]?.[field]], realOf(id, field));
    return [...joined.values()].map((row) => ({
      ...row,
      isRecursive: row.pair.some(({ isRecursive }) => isRecursive),
      self: changeOf(row, "self"),
      total: changeOf(row, "total"),
    }));
  }

  get functions() {
    const realOf = (id, field) => this.changed[field].has(this.profile.functions[id].name);
    this.rows ??= this.joined((side) => side.costs, { realOf });
    return this.rows;
  }

  callsOf(name) {
    const calls = this.hasCalls && this.about.calls.find((each) => each.name === name);
    return calls ? new Change(this.about, calls.before, calls.after, true) : null;
  }
}
