// The boxes of a flame graph. Each merges the nodes of one function, and finds its children only
// when it is wide enough to show them.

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
  // Then the crowds of narrower ones, whose room would else look like their caller's own time.
  rows(focus, narrowest, deepest) {
    const [rows, crowds] = [[], []];
    for (let box = focus; box; box = box.parent) rows.push([box]);
    rows.reverse();
    while (rows.length <= deepest) {
      const row = [];
      for (const box of rows.at(-1)) {
        const { children } = box;
        let n = 0;
        while (children[n]?.weight >= narrowest) row.push(children[n++]);
        if (n === children.length) continue;
        const [{ start, depth }, last] = [children[n], children.at(-1)];
        const weight = last.start + last.weight - start;
        if (weight >= narrowest) crowds.push({ start, weight, depth, count: children.length - n });
      }
      if (!row.length) break;
      rows.push(row);
    }
    return [rows, crowds];
  }
}
