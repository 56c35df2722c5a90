// The samples that the view chooses, and the sums over them.

import { grouped, seconds } from "./dom.js";
import { byNode } from "./tree.js";

export function holdsTrack({ event, process, thread }, track) {
  return (
    track.events.includes(event) &&
    (!process || track.process === process) &&
    (!thread || track.thread === thread)
  );
}

export class Chosen {
  #costs;

  constructor(profile, view) {
    const { tree, sampleTrack, sampleStack, starts, times, weights } = profile;
    const wanted = profile.tracks.map((track) => holdsTrack(view, track));
    const [from, to] = view.range ?? [NaN, NaN];
    const onlyWaits = view.event === profile.waiting; // which then need no box that says so
    const self = new Float64Array(tree.count);
    const byEnd = new Float64Array(profile.ends.length);
    for (let n = 0; n < sampleTrack.length; n++) {
      if (view.range && Number.isNaN(times[n])) continue;
      if (!wanted[sampleTrack[n]] || times[n] < from || starts[n] > to) continue;
      let weight = weights[n];
      if (starts[n] < from || times[n] > to) {
        // A wait, of which only a part lies in the range.
        weight = Math.round((Math.min(times[n], to) - Math.max(starts[n], from)) * 1e9);
      }
      const node = tree.sampleNode[n];
      self[onlyWaits ? tree.parent[node] : node] += weight;
      byEnd[tree.stackEnd[sampleStack[n]]] += weight;
    }
    const total = self.slice();
    for (let node = tree.count - 1; node > 0; node--) total[tree.parent[node]] += total[node];
    const unit = profile.events.find(({ name }) => name === view.event)?.unit ?? "samples";
    Object.assign(this, { profile, self, total, byEnd, unit, weight: total[0] });
    if (profile.exact && view.event !== "calls") this.calls = this.#callsInto(view);
  }

  // By node. A call enters a real frame, whatever is inlined at its first instruction.
  #callsInto(view) {
    const { tree, kinds } = this.profile;
    const calls = new Chosen(this.profile, { ...view, event: "calls" }).self;
    for (let node = tree.count - 1; node > 0; node--) {
      if (kinds[tree.kind[node]] !== "inline") continue;
      calls[tree.parent[node]] += calls[node];
      calls[node] = 0;
    }
    return calls;
  }

  amount(weight) {
    if (this.unit === "ns") return seconds(weight / 1e9);
    return `${grouped(weight)} ${weight === 1 ? this.unit.replace(/s$/, "") : this.unit}`;
  }

  // Sums by the key below `count` that each node has in `keys`, or -1. A sample adds to the total
  // of a key once, however often its stack holds that key.
  tally(count, keys) {
    const { end } = this.profile.tree;
    const { self: nodeSelf, total: nodeTotal, calls: nodeCalls } = this;
    const [self, total, calls] = Array.from({ length: 3 }, () => new Float64Array(count));
    const countedUntil = new Int32Array(count);
    for (let node = 0; node < keys.length; node++) {
      const key = keys[node];
      if (key < 0) continue;
      self[key] += nodeSelf[node];
      if (nodeCalls) calls[key] += nodeCalls[node];
      if (node < countedUntil[key]) continue;
      total[key] += nodeTotal[node];
      countedUntil[key] = end[node];
    }
    const rows = [];
    for (let id = 0; id < count; id++) {
      if (total[id] || calls[id]) {
        rows.push({ id, self: self[id], total: total[id], calls: calls[id] });
      }
    }
    return rows.sort((a, b) => b.total - a.total);
  }

  get costs() {
    const { functions, tree } = this.profile;
    this.#costs ??= this.tally(functions.length, tree.fn).filter(({ id }) => !functions[id].role);
    return this.#costs;
  }

  // The name of each kind or method that occurs, with the weight of the stacks that have it.
  get kinds() {
    return this.#named(this.profile.kinds, this.profile.tree.kind);
  }

  get methods() {
    return this.profile.summed ? [] : this.#named(this.profile.methods, this.profile.tree.method);
  }

  #named(names, keys) {
    return this.tally(names.length, keys).map(({ id, total }) => [names[id], total]);
  }

  // The functions that call this one, and those that it calls.
  neighboursOf(id) {
    const { functions, tree } = this.profile;
    const { fn, parent, count } = tree;
    const [callers, callees] = [new Int32Array(count).fill(-1), new Int32Array(count).fill(-1)];
    for (let node = 1; node < count; node++) {
      const above = fn[parent[node]];
      if (fn[node] === id) callers[node] = above;
      if (above === id) callees[node] = fn[node];
    }
    return [callers, callees].map((keys) => this.tally(functions.length, keys));
  }

  linesOf(id) {
    const { frameFunction, frameFile, frameLine, files, tree } = this.profile;
    const places = new Map();
    const column = new Int32Array(frameFunction.length).fill(-1);
    for (let frame = 0; frame < column.length; frame++) {
      if (frameFunction[frame] !== id || !frameLine[frame]) continue;
      const place = `${files[frameFile[frame]] ?? "?"}:${frameLine[frame]}`;
      if (!places.has(place)) places.set(place, places.size);
      column[frame] = places.get(place);
    }
    const names = [...places.keys()];
    const rows = this.tally(names.length, byNode(tree.frame, column));
    return rows.map((row) => ({ ...row, place: names[row.id] }));
  }

  // The weight of the samples that pass through any function for which `found` is true.
  matched(found) {
    const { fn } = this.profile.tree;
    return (
      this.tally(
        1,
        fn.map((id) => (found[id] ? 0 : -1)),
      )[0]?.total ?? 0
    );
  }
}
