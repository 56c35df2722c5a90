// The boxes of a flame graph. Each merges the nodes of one function, and finds its children only
// when it is wide enough to show them.

import { grouped } from "./dom.js";

const MOST_PARTS = 12; // of a crowd that is too dense to open at once

// What the boxes of a graph merge: each has a run of nodes here, and the weight that it takes of each.
// Two arrays of its own for each box would cost more than all the drawing.
class Pool {
  count = 0;

  constructor({ tree, Sums }) {
    this.nodes = new Int32Array(tree.count);
    this.weights = new Sums(tree.count);
  }

  // Gives the place of so many more.
  take(more) {
    if (this.count + more > this.nodes.length) {
      for (const name of ["nodes", "weights"]) {
        const larger = new this[name].constructor(4 * (this.count + more));
        larger.set(this[name]);
        this[name] = larger;
      }
    }
    this.count += more;
    return this.count - more;
  }
}

class Box {
  weight = 0;
  start = 0; // the weight to its left
  first = 0; // its run in the pool starts here
  length = 0;
  #children;
  #mix;

  constructor(graph, parent, fn) {
    this.graph = graph;
    this.parent = parent;
    this.fn = fn;
    this.depth = parent ? parent.depth + 1 : 0;
  }

  get entry() {
    return this.graph.chosen.profile.functions[this.fn];
  }

  // The deepest box that fills the width when this one is zoomed to.
  get filling() {
    return this;
  }

  // The weight of the samples in which it is the running function.
  get self() {
    if (this.graph.inverted) return this.depth === 1 ? this.weight : 0;
    return this.sumOf(this.graph.chosen.self);
  }

  // Of a column by node.
  sumOf(column) {
    const { nodes } = this.graph.pool;
    let sum = 0;
    for (let n = this.first; n < this.first + this.length; n++) sum += column[nodes[n]];
    return sum;
  }

  // The part of its weight that comes from the nodes whose flag is 1.
  weightWith(flags) {
    const { nodes, weights } = this.graph.pool;
    let sum = 0;
    for (let n = this.first; n < this.first + this.length; n++) sum += flags[nodes[n]] * weights[n];
    return sum;
  }

  childOf(fn) {
    return this.children.find((child) => child.fn === fn);
  }

  // The heaviest first.
  get children() {
    if (this.#children) return this.#children;
    const children = this.graph.merged(this);
    if (children.length > 1) children.sort((a, b) => b.weight - a.weight || a.fn - b.fn);
    this.#children = children;
    let start = this.start;
    for (const child of this.#children) {
      child.start = start;
      start += child.weight;
    }
    return this.#children;
  }

  // The share of its weight that has each kind of frame, and that each method found.
  get mix() {
    if (this.#mix) return this.#mix;
    const { tree, kinds, methods, summed } = this.graph.chosen.profile;
    const [byKind, byMethod] = [kinds.map(() => 0), methods.map(() => 0)];
    const { nodes, weights } = this.graph.pool;
    for (let n = this.first; n < this.first + this.length; n++) {
      if (tree.kind[nodes[n]] < 0) continue;
      byKind[tree.kind[nodes[n]]] += weights[n];
      byMethod[tree.method[nodes[n]]] += weights[n];
    }
    const shares = (names, sums) => {
      const found = {};
      for (let n = 0; n < names.length; n++) {
        if (sums[n]) found[names[n]] = sums[n] / this.weight;
      }
      return found;
    };
    this.#mix = { kinds: shares(kinds, byKind), methods: summed ? {} : shares(methods, byMethod) };
    return this.#mix;
  }

  // What the URL calls it.
  get path() {
    const { functions } = this.graph.chosen.profile;
    const keys = [];
    for (let box = this; box.parent; box = box.parent) keys.push(functions[box.fn].key);
    return keys.reverse().join(".");
  }
}

// Children of one box that are too narrow to show, and whose room would else look like its own time.
// They are those from the rank `from` up to `to`. It can be pointed at and zoomed to like a box.
class Crowd {
  isCrowd = true;

  constructor(parent, from, to) {
    const last = parent.children[to - 1];
    this.graph = parent.graph;
    this.parent = parent;
    this.from = from;
    this.to = to;
    this.depth = last.depth;
    this.start = parent.children[from].start;
    this.weight = last.start + last.weight - this.start;
  }

  get members() {
    return this.parent.children.slice(this.from, this.to);
  }

  get children() {
    return [];
  }

  get entry() {
    return { name: `${grouped(this.to - this.from)} more`, module: "", role: "crowd" };
  }

  get filling() {
    return this.parent;
  }

  get path() {
    return [this.parent.path, `${this.from}-${this.to}`].filter(Boolean).join(".");
  }

  get parts() {
    const size = Math.ceil((this.to - this.from) / MOST_PARTS);
    const parts = [];
    for (let from = this.from; from < this.to; from += size) {
      parts.push(new Crowd(this.parent, from, Math.min(this.to, from + size)));
    }
    return parts;
  }
}

export class Graph {
  #next; // what follows one box, before it is merged
  #latestBox; // by function, while merging

  constructor(chosen, inverted) {
    this.chosen = chosen;
    this.inverted = inverted;
    this.pool = new Pool(chosen.profile);
    this.#next = new Pool(chosen.profile);
    this.#latestBox = chosen.profile.functions.map(() => null);
    this.root = new Box(this, null, chosen.profile.tree.fn[0]);
    Object.assign(this.root, { first: this.pool.take(1), length: 1, weight: chosen.weight });
    this.pool.weights[0] = chosen.weight;
  }

  // The boxes of the row after this one: one for each function.
  merged(box) {
    const next = this.#next;
    next.count = 0;
    if (!this.inverted) this.#findCallees(box);
    else if (box.parent) this.#findCallers(box);
    else this.#findRunning();
    const { fn } = this.chosen.profile.tree;
    const latestBox = this.#latestBox;
    const children = [];
    for (let n = 0; n < next.count; n++) {
      const id = fn[next.nodes[n]];
      if (latestBox[id]?.parent !== box) {
        latestBox[id] = new Box(this, box, id);
        children.push(latestBox[id]);
      }
      latestBox[id].length++;
    }
    for (const child of children) {
      child.first = this.pool.take(child.length);
      child.length = 0;
    }
    const { nodes, weights } = this.pool;
    for (let n = 0; n < next.count; n++) {
      const child = latestBox[fn[next.nodes[n]]];
      const at = child.first + child.length++;
      nodes[at] = next.nodes[n];
      weights[at] = next.weights[n];
      child.weight += next.weights[n];
    }
    return children;
  }

  #found(node, weight) {
    const next = this.#next;
    const at = next.take(1);
    next.nodes[at] = node;
    next.weights[at] = weight;
  }

  #findCallees({ first, length }) {
    const { total } = this.chosen;
    const { end } = this.chosen.profile.tree;
    for (let n = first; n < first + length; n++) {
      const node = this.pool.nodes[n];
      for (let child = node + 1; child < end[node]; child = end[child]) {
        if (total[child]) this.#found(child, total[child]);
      }
    }
  }

  #findCallers({ first, length }) {
    const { parent } = this.chosen.profile.tree;
    const { nodes, weights } = this.pool;
    for (let n = first; n < first + length; ) {
      const caller = parent[nodes[n]];
      let weight = weights[n++];
      while (n < first + length && parent[nodes[n]] === caller) weight += weights[n++];
      if (caller) this.#found(caller, weight);
    }
  }

  #findRunning() {
    const { self } = this.chosen;
    for (let node = 1; node < self.length; node++) if (self[node]) this.#found(node, self[node]);
  }

  // The last box on the path that has samples, or the crowd that the path ends in.
  at(path) {
    const { byKey, hidden } = this.chosen.profile;
    let box = this.root;
    for (const key of path.split(".")) {
      const [, from, to] = (key.match(/^(\d+)-(\d+)$/) ?? []).map(Number);
      const end = to && Math.min(to, box.children.length);
      if (from < end) return new Crowd(box, from, end);
      if (hidden[byKey.get(key)]) continue;
      const child = box.childOf(byKey.get(key));
      if (!child) break;
      box = child;
    }
    return box;
  }

  // By depth, down to `deepest`: the boxes and crowds of at least `narrowest`, when `focus` fills
  // the width. The `specks` are the crowds that are narrower still.
  rows(focus, narrowest, deepest) {
    const [rows, specks] = [[], []];
    if (!focus.weight) return { rows, specks };
    for (let box = focus.filling; box; box = box.parent) rows.push([box]);
    rows.reverse();
    const addChildren = (row, box, from, to) => {
      const { children } = box;
      let n = from;
      while (n < to && children[n].weight >= narrowest) row.push(children[n++]);
      if (n === to) return;
      const crowd = new Crowd(box, n, to);
      (crowd.weight >= narrowest ? row : specks).push(crowd);
    };
    if (focus.isCrowd) {
      const row = [];
      addChildren(row, focus.parent, focus.from, focus.to);
      rows.push(row[0]?.isCrowd ? focus.parts : row);
    }
    while (rows.length <= deepest) {
      const row = [];
      for (const box of rows.at(-1)) addChildren(row, box, 0, box.children.length);
      if (!row.length) break;
      rows.push(row);
    }
    return { rows, specks };
  }
}
