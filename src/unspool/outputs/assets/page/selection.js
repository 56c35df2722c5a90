// The samples that the view chooses, and the sums over them.

import { grouped, seconds } from "./dom.js";
import { LEFT_OUT } from "./filters.js";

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
  #traits;
  #callsBelow; // by node. A trace's recursive calls lie under a node that has no instructions
  #latestNodes; // of one function, since each of its tables asks for them

  // `profile` has been through filters.js.
  constructor(profile, view) {
    const { tree, tracks, ends, events } = profile;
    this.profile = profile;
    this.unit = events.find(({ name }) => name === view.event)?.unit ?? "samples";
    this.self = new profile.Sums(tree.count);
    this.byEnd = new Float64Array(ends.length);
    this.byTrack = new Float64Array(tracks.length); // whichever event and thread are chosen
    this.unfilteredWeight = this.#addSamples(view);
    this.total = summedUpwards(tree, this.self.slice());
    this.weight = this.total[0];
    if (profile.exact && view.event !== "calls") {
      const calls = new Chosen(profile, { ...view, event: "calls" });
      this.calls = calls.self;
      this.#callsBelow = calls.total;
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
  // of a key once, however often its stack holds that key. If only some `nodes` are to count, in
  // rising order, then `keys` are theirs.
  tally(count, keys, nodes = null) {
    const { end } = this.profile.tree;
    const { self: nodeSelf, total: nodeTotal, calls: nodeCalls } = this;
    const [self, total, calls] = Array.from({ length: 3 }, () => new Float64Array(count));
    const countedUntil = new Int32Array(count);
    for (let n = 0; n < keys.length; n++) {
      const key = keys[n];
      if (key < 0) continue;
      const node = nodes ? nodes[n] : n;
      self[key] += nodeSelf[node];
      if (nodeCalls) calls[key] += nodeCalls[node];
      if (node < countedUntil[key]) continue;
      total[key] += nodeTotal[node];
      countedUntil[key] = end[node];
    }
    return rowsOf(self, total, calls);
  }

  // The nodes of a function that have samples or calls, in rising order.
  nodesOf(id) {
    if (this.#latestNodes?.id === id) return this.#latestNodes.nodes;
    const { fn } = this.profile.tree;
    const nodes = [];
    for (let node = fn.indexOf(id); node >= 0; node = fn.indexOf(id, node + 1)) {
      if (this.total[node] || this.#callsBelow?.[node]) nodes.push(node);
    }
    this.#latestNodes = { id, nodes: new Int32Array(nodes) };
    return this.#latestNodes.nodes;
  }

  get costs() {
    const { functions, tree } = this.profile;
    this.#costs ??= this.tally(functions.length, tree.fn).filter(({ id }) => !functions[id].role);
    return this.#costs;
  }

  // The name of each kind or method that occurs, with the weight of the stacks that have it.
  get kinds() {
    return this.#named(this.profile.kinds, 0);
  }

  get methods() {
    const { summed, methods, kinds } = this.profile;
    return summed ? [] : this.#named(methods, kinds.length);
  }

  #named(names, first) {
    const { tree, kinds, methods } = this.profile;
    this.#traits ??= traitTotals(tree, this.total, kinds.length, methods.length);
    const pairs = names.map((name, n) => [name, this.#traits[first + n]]);
    return pairs.filter(([, total]) => total).sort(([, a], [, b]) => b - a);
  }

  // Those of its outermost calls, which add up to its total, and apart from them the recursive ones.
  callersOf(id) {
    const { functions, tree } = this.profile;
    const { fn, parent, end } = tree;
    const nodes = this.nodesOf(id);
    let outermostEnd = 0;
    const keys = nodes.map((node) => {
      const isRecursive = node < outermostEnd;
      if (!isRecursive) outermostEnd = end[node];
      return 2 * fn[parent[node]] + Number(isRecursive);
    });
    const rows = this.tally(2 * functions.length, keys, nodes);
    return rows.map((row) => ({ ...row, id: row.id >> 1, isRecursive: row.id % 2 === 1 }));
  }

  // A callee is recursive if the function runs again within it.
  calleesOf(id) {
    const { functions, tree } = this.profile;
    const { fn, end } = tree;
    const [nodes, children, recursive] = [this.nodesOf(id), [], new Set()];
    for (const node of nodes) {
      for (let child = node + 1; child < end[node]; child = end[child]) children.push(child);
    }
    const sorted = new Int32Array(children).sort();
    let next = 0; // among `nodes`: the first that is not before the child
    const keys = sorted.map((child) => {
      while (nodes[next] < child) next++;
      if (nodes[next] < end[child]) recursive.add(fn[child]);
      return fn[child];
    });
    const rows = this.tally(functions.length, keys, sorted);
    return rows.map((row) => ({ ...row, isRecursive: recursive.has(row.id) }));
  }

  // Frames with no line have rows too, whose line is 0: one for tail calls, and one for the rest.
  linesOf(id) {
    const { frameFile, frameLine, frameKind, files, kinds, tree } = this.profile;
    const [places, numbers] = [[], new Map()];
    const placeOf = (frame) => {
      const line = frameLine[frame];
      const file = line ? (files[frameFile[frame]] ?? "?") : "";
      const isTailCall = !line && kinds[frameKind[frame]] === "tail-call";
      const key = `${isTailCall} ${line} ${file}`;
      if (!numbers.has(key)) numbers.set(key, places.push({ file, line, isTailCall }) - 1);
      return numbers.get(key);
    };
    const byFrame = new Int32Array(frameLine.length).fill(-1);
    const nodes = this.nodesOf(id);
    const keys = nodes.map((node) => {
      const frame = tree.frame[node]; // which a wait does not have
      if (byFrame[frame] < 0) byFrame[frame] = placeOf(frame);
      return byFrame[frame] ?? -1;
    });
    const rows = this.tally(places.length, keys, nodes);
    return rows.map((row) => ({ ...row, ...places[row.id] }));
  }
}

// The heaviest first.
function rowsOf(self, total, calls) {
  const rows = [];
  for (let id = 0; id < total.length; id++) {
    if (total[id] || calls[id])
      rows.push({ id, self: self[id], total: total[id], calls: calls[id] });
  }
  return rows.sort((a, b) => b.total - a.total);
}

// As `tally` would give for the kinds and then for the methods, in one pass.
function traitTotals({ count, end, kind, method }, total, kindCount, methodCount) {
  const totals = new Float64Array(kindCount + methodCount);
  const countedUntil = new Int32Array(totals.length);
  const add = (key, node) => {
    totals[key] += total[node];
    countedUntil[key] = end[node];
  };
  for (let node = 1; node < count; node++) {
    if (!total[node]) {
      node = end[node] - 1; // nor has any node below it
      continue;
    }
    if (kind[node] < 0) continue;
    if (node >= countedUntil[kind[node]]) add(kind[node], node);
    if (node >= countedUntil[kindCount + method[node]]) add(kindCount + method[node], node);
  }
  return totals;
}

function summedUpwards({ parent, count }, sums) {
  for (let node = count - 1; node > 0; node--) sums[parent[node]] += sums[node];
  return sums;
}
