// The boxes of a flame graph. Each merges the nodes of one function, and finds its children only
// when it is wide enough to show them.

import { NO_FRAME } from "./tree.js";

class Box {
  weight = 0;
  start = 0; // the weight to its left
  nodes = [];
  weights = [];
  #children;
  #mix;

  constructor(graph, parent, fn) {
    this.graph = graph;
    this.parent = parent;
    this.fn = fn;
    this.depth = parent ? parent.depth + 1 : 0;
  }

  add(node, weight) {
    this.weight += weight;
    if (this.nodes.at(-1) === node) {
      this.weights[this.weights.length - 1] += weight;
    } else {
      this.nodes.push(node);
      this.weights.push(weight);
    }
  }

  // The heaviest first.
  get children() {
    if (this.#children) return this.#children;
    const { tree } = this.graph.chosen.profile;
    const byFunction = new Map();
    this.graph.follow(this, (node, weight) => {
      let child = byFunction.get(tree.fn[node]);
      if (!child) {
        child = new Box(this.graph, this, tree.fn[node]);
        byFunction.set(child.fn, child);
      }
      child.add(node, weight);
    });
    this.#children = [...byFunction.values()].sort((a, b) => b.weight - a.weight || a.fn - b.fn);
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
    const { tree, frameKind, frameMethod, kinds, methods } = this.graph.chosen.profile;
    const [byKind, byMethod] = [kinds.map(() => 0), methods.map(() => 0)];
    for (let n = 0; n < this.nodes.length; n++) {
      const frame = tree.frame[this.nodes[n]];
      if (frame === NO_FRAME) continue;
      byKind[frameKind[frame]] += this.weights[n];
      byMethod[frameMethod[frame]] += this.weights[n];
    }
    const shares = (names, weights) => {
      const found = {};
      for (let n = 0; n < names.length; n++) {
        if (weights[n]) found[names[n]] = weights[n] / this.weight;
      }
      return found;
    };
    this.#mix = { kinds: shares(kinds, byKind), methods: shares(methods, byMethod) };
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

export class Graph {
  constructor(chosen, inverted) {
    this.chosen = chosen;
    this.inverted = inverted;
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

  // The last box on the path that has samples.
  at(path) {
    let box = this.root;
    for (const key of path.split(".")) {
      const fn = this.chosen.profile.byKey.get(key);
      const child = box.children.find((candidate) => candidate.fn === fn);
      if (!child) break;
      box = child;
    }
    return box;
  }

  // By depth, down to `deepest`: the boxes of at least `narrowest` when `focus` fills the width.
  rows(focus, narrowest, deepest) {
    const rows = [];
    for (let box = focus; box; box = box.parent) rows.push([box]);
    rows.reverse();
    while (rows.length <= deepest) {
      const row = [];
      for (const box of rows.at(-1)) {
        for (const child of box.children) {
          if (child.weight < narrowest) break;
          row.push(child);
        }
      }
      if (!row.length) break;
      rows.push(row);
    }
    return rows;
  }
}
