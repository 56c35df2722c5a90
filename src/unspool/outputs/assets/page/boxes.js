// The boxes of a flame graph. Each merges the nodes of one function, and finds its children only
// when it is wide enough to show them.

import { grouped } from "./dom.js";

const MOST_PARTS = 12; // of a crowd that is too dense to open at once

class Box {
  weight = 0;
  start = 0; // the weight to its left
  nodes = [];
  weights = [];
  #children;
  #latest = -1;
  #mix;

  constructor(graph, parent, fn) {
    this.graph = graph;
    this.parent = parent;
    this.fn = fn;
    this.depth = parent ? parent.depth + 1 : 0;
  }

  add(node, weight) {
    this.weight += weight;
    if (this.#latest === node) {
      this.weights[this.weights.length - 1] += weight;
    } else {
      this.#latest = node;
      this.nodes.push(node);
      this.weights.push(weight);
    }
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
    return this.nodes.reduce((sum, node) => sum + this.graph.chosen.self[node], 0);
  }

  childOf(fn) {
    return this.children.find((child) => child.fn === fn);
  }

  // The heaviest first.
  get children() {
    if (this.#children) return this.#children;
    const { graph } = this;
    const { fn } = graph.chosen.profile.tree;
    const children = [];
    graph.follow(this, (node, weight) => {
      let child = graph.latestBox[fn[node]];
      if (child?.parent !== this) {
        child = new Box(graph, this, fn[node]);
        graph.latestBox[child.fn] = child;
        children.push(child);
      }
      child.add(node, weight);
    });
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
    const { nodes, weights } = this;
    for (let n = 0; n < nodes.length; n++) {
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
  constructor(chosen, inverted) {
    this.chosen = chosen;
    this.inverted = inverted;
    this.latestBox = chosen.profile.functions.map(() => null); // by function, while merging
    this.root = new Box(this, null, chosen.profile.tree.fn[0]);
    this.root.add(0, chosen.weight);
  }

  // Calls `visit` with each node and weight that belongs in the row after the box.
  follow({ nodes, weights, depth }, visit) {
    const { self, total, profile } = this.chosen;
    const { parent, end, count } = profile.tree;
    if (!this.inverted) {
      for (const node of nodes) {
        for (let child = node + 1; child < end[node]; child = end[child]) {
          if (total[child]) visit(child, total[child]);
        }
      }
    } else if (depth) {
      for (let n = 0; n < nodes.length; n++) {
        if (parent[nodes[n]]) visit(parent[nodes[n]], weights[n]);
      }
    } else {
      for (let node = 1; node < count; node++) if (self[node]) visit(node, self[node]);
    }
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
    if (focus instanceof Crowd) {
      const row = [];
      addChildren(row, focus.parent, focus.from, focus.to);
      rows.push(row[0] instanceof Crowd ? focus.parts : row);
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
