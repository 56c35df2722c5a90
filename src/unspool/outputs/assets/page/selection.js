// The samples that the view chooses, and the sums over them.

import { grouped, seconds } from "./dom.js";
import { NO_FRAME } from "./tree.js";

export function holdsTrack({ event, process, thread }, track) {
  return (
    track.events.includes(event) &&
    (!process || track.process === process) &&
    (!thread || track.thread === thread)
  );
}

export class Chosen {
  constructor(profile, view) {
    const { tree, sampleTrack, sampleStack, times, weights } = profile;
    const wanted = profile.tracks.map((track) => holdsTrack(view, track));
    const [from, to] = view.range ?? [NaN, NaN];
    const onlyWaits = view.event === profile.waiting; // which then need no box that says so
    const self = new Float64Array(tree.count);
    const byEnd = new Float64Array(profile.ends.length);
    for (let n = 0; n < sampleTrack.length; n++) {
      if (!wanted[sampleTrack[n]] || times[n] < from || times[n] > to) continue;
      const node = tree.sampleNode[n];
      self[onlyWaits ? tree.parent[node] : node] += weights[n];
      byEnd[tree.stackEnd[sampleStack[n]]] += weights[n];
    }
    const total = self.slice();
    for (let node = tree.count - 1; node > 0; node--) total[tree.parent[node]] += total[node];
    const unit = profile.events.find(({ name }) => name === view.event)?.unit ?? "samples";
    Object.assign(this, { profile, self, total, byEnd, unit, weight: total[0] });
    if (profile.exact && view.event !== "calls") this.calls = this.#callsInto(view);
  }

  // By node. A call enters a real frame, whatever is inlined at its first instruction.
  #callsInto(view) {
    const { tree, frameKind, kinds } = this.profile;
    const calls = new Chosen(this.profile, { ...view, event: "calls" }).self;
    for (let node = tree.count - 1; node > 0; node--) {
      if (kinds[frameKind[tree.frame[node]]] !== "inline") continue;
      calls[tree.parent[node]] += calls[node];
      calls[node] = 0;
    }
    return calls;
  }

  amount(weight) {
    return this.unit === "ns" ? seconds(weight / 1e9) : `${grouped(weight)} ${this.unit}`;
  }

  // Sums by a key below `count` that `keyOf` gives each node, or -1. A sample adds to the total
  // of a key once, however often its stack holds that key.
  tally(count, keyOf) {
    const { end } = this.profile.tree;
    const [self, total, calls] = Array.from({ length: 3 }, () => new Float64Array(count));
    const countedUntil = new Int32Array(count);
    for (let node = 0; node < end.length; node++) {
      const key = this.total[node] || this.calls?.[node] ? keyOf(node) : -1;
      if (key < 0) continue;
      self[key] += this.self[node];
      if (this.calls) calls[key] += this.calls[node];
      if (node < countedUntil[key]) continue;
      total[key] += this.total[node];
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

  // Likewise by a column of the frames.
  tallyFrames(count, column) {
    const { frame } = this.profile.tree;
    return this.tally(count, (node) => (frame[node] === NO_FRAME ? -1 : column[frame[node]]));
  }

  get costs() {
    const { functions, tree } = this.profile;
    this.byFunction ??= this.tally(functions.length, (node) => tree.fn[node]).filter(
      ({ id }) => !functions[id].role,
    );
    return this.byFunction;
  }

  callersOf(id) {
    const { functions, tree } = this.profile;
    const { fn, parent } = tree;
    return this.tally(functions.length, (node) => (fn[node] === id ? fn[parent[node]] : -1));
  }

  calleesOf(id) {
    const { functions, tree } = this.profile;
    const { fn, parent } = tree;
    return this.tally(functions.length, (node) => (fn[parent[node]] === id ? fn[node] : -1));
  }

  linesOf(id) {
    const { frameFunction, frameFile, frameLine, files } = this.profile;
    const places = new Map();
    const column = new Int32Array(frameFunction.length).fill(-1);
    for (let frame = 0; frame < column.length; frame++) {
      if (frameFunction[frame] !== id || !frameLine[frame]) continue;
      const place = `${files[frameFile[frame]] ?? "?"}:${frameLine[frame]}`;
      if (!places.has(place)) places.set(place, places.size);
      column[frame] = places.get(place);
    }
    const names = [...places.keys()];
    return this.tallyFrames(names.length, column).map((row) => ({ ...row, place: names[row.id] }));
  }

  // The weight of the samples that pass through any function for which `found` is true.
  matched(found) {
    const { fn } = this.profile.tree;
    return this.tally(1, (node) => (found[fn[node]] ? 0 : -1))[0]?.total ?? 0;
  }
}
