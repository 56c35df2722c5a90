// The samples that the view chooses, and the sums over them.

import { grouped, seconds } from "./dom.js";
import { LEFT_OUT } from "./filters.js";
import { byNode } from "./tree.js";

export function holdsTrack({ event, process, thread }, track) {
  return (
    track.events.includes(event) &&
    (!process || track.process === process) &&
    (!thread || track.thread === thread)
  );
}

// `self`, `total` and an exact profile's `calls` are by node of `profile.tree`.
export class Chosen {
  #costs;

  // `profile` has been through filters.js.
  constructor(profile, view) {
    const { tree, tracks, ends, events } = profile;
    this.profile = profile;
    this.unit = events.find(({ name }) => name === view.event)?.unit ?? "samples";
    this.self = new Float64Array(tree.count);
    this.byEnd = new Float64Array(ends.length);
    this.byTrack = new Float64Array(tracks.length); // whichever event and thread are chosen
    this.unfilteredWeight = this.#addSamples(view);
    this.total = summedUpwards(tree, this.self.slice());
    this.weight = this.total[0];
    if (profile.exact && view.event !== "calls") {
      this.calls = new Chosen(profile, { ...view, event: "calls" }).self;
    }
  }

  #addSamples(view) {
    const { profile, self, byEnd, byTrack } = this;
    const { sampleTrack, sampleStack, starts, times, weights } = profile;
    const { sampleNode, parent, stackEnd } = profile.tree;
    const wanted = profile.tracks.map((track) => holdsTrack(view, track));
    const { range } = view;
    const [from, to] = range ?? [];
    const onlyWaits = view.event === profile.waiting; // which then need no box that says so
    let unfiltered = 0;
    for (let n = 0; n < sampleTrack.length; n++) {
      let weight = weights[n];
      if (range) {
        if (!(times[n] >= from && starts[n] <= to)) continue; // as is so with no time
        if (starts[n] < from || times[n] > to) {
          // A wait, of which only a part lies in the range.
          weight = Math.round((Math.min(times[n], to) - Math.max(starts[n], from)) * 1e9);
        }
      }
      const track = sampleTrack[n];
      const node = sampleNode[n];
      if (node !== LEFT_OUT) byTrack[track] += weight;
      if (!wanted[track]) continue;
      unfiltered += weight;
      if (node === LEFT_OUT) continue;
      self[onlyWaits ? parent[node] : node] += weight;
      byEnd[stackEnd[sampleStack[n]]] += weight;
    }
    return unfiltered;
  }

  // A weight for a column that is headed by its unit.
  figure(weight) {
    return this.unit === "ns" ? seconds(weight / 1e9) : grouped(weight);
  }

  amount(weight) {
    if (this.unit === "ns") return this.figure(weight);
    return `${this.figure(weight)} ${weight === 1 ? this.unit.replace(/s$/, "") : this.unit}`;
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

  // Those of its outermost calls, which add up to its total, and apart from them the recursive ones.
  callersOf(id) {
    const { functions, tree } = this.profile;
    const { fn, parent, end, count } = tree;
    const keys = new Int32Array(count).fill(-1);
    let outermostEnd = 0;
    for (let node = 1; node < count; node++) {
      if (fn[node] !== id) continue;
      keys[node] = 2 * fn[parent[node]] + Number(node < outermostEnd);
      outermostEnd = Math.max(outermostEnd, end[node]);
    }
    const rows = this.tally(2 * functions.length, keys);
    return rows.map((row) => ({ ...row, id: row.id >> 1, isRecursive: row.id % 2 === 1 }));
  }

  // A callee is recursive if the function runs again within it.
  calleesOf(id) {
    const { functions, tree } = this.profile;
    const { fn, parent, end, count } = tree;
    const keys = new Int32Array(count).fill(-1);
    const recursive = new Set();
    let nextCall = count; // the first node of the function from `node` on
    for (let node = count - 1; node > 0; node--) {
      if (fn[node] === id && this.total[node]) nextCall = node;
      if (fn[parent[node]] !== id) continue;
      keys[node] = fn[node];
      if (nextCall < end[node]) recursive.add(fn[node]);
    }
    const rows = this.tally(functions.length, keys);
    return rows.map((row) => ({ ...row, isRecursive: recursive.has(row.id) }));
  }

  // Frames with no line have rows too, whose line is 0: one for tail calls, and one for the rest.
  linesOf(id) {
    const { frameFunction, frameFile, frameLine, frameKind, files, kinds, tree } = this.profile;
    const [places, numbers] = [[], new Map()];
    const column = new Int32Array(frameFunction.length).fill(-1);
    for (let frame = 0; frame < column.length; frame++) {
      if (frameFunction[frame] !== id) continue;
      const line = frameLine[frame];
      const file = line ? (files[frameFile[frame]] ?? "?") : "";
      const isTailCall = !line && kinds[frameKind[frame]] === "tail-call";
      const key = `${isTailCall} ${line} ${file}`;
      if (!numbers.has(key)) numbers.set(key, places.push({ file, line, isTailCall }) - 1);
      column[frame] = numbers.get(key);
    }
    const rows = this.tally(places.length, byNode(tree.frame, column));
    return rows.map((row) => ({ ...row, ...places[row.id] }));
  }
}

function summedUpwards({ parent, count }, sums) {
  for (let node = count - 1; node > 0; node--) sums[parent[node]] += sums[node];
  return sums;
}
