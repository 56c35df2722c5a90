// What one function costs in each of its source lines and instructions, as `unspool annotate` has it.

export const NO_BODY = -1;
const NO_COST = { self: 0, total: 0 };

export const lineKey = ({ inlined, file, line }) => `${inlined ?? ""}\n${file}\n${line}`;

// The nodes of a function and of what is inlined into it, in rising order.
export function nodesWithInlined(chosen, id) {
  const { tree, kinds, stepStart, frameFunction } = chosen.profile;
  const inline = kinds.indexOf("inline");
  // A frame is inlined into the next frames of its step, and not into whatever a filter put above it.
  const stepOf = new Int32Array(frameFunction.length);
  for (let step = 0; step + 1 < stepStart.length; step++) {
    stepOf.fill(step, stepStart[step], stepStart[step + 1]);
  }
  const nodes = Array.from(chosen.nodesOf(id));
  for (const node of nodes) {
    for (let child = node + 1; child < tree.end[node]; child = tree.end[child]) {
      const isInlined =
        tree.kind[child] === inline && stepOf[tree.frame[child]] === stepOf[tree.frame[node]];
      if (isInlined && tree.fn[child] !== id && chosen.total[child]) nodes.push(child);
    }
  }
  return Int32Array.from(nodes).sort();
}

// The bodies that hold those nodes, each with its cost, the dearest first.
export function bodiesOf(chosen, nodes, index) {
  const { frame } = chosen.profile.tree;
  const keys = nodes.map((node) => 1 + (index?.frameBody[frame[node]] ?? NO_BODY));
  const rows = chosen.tally(1 + (index?.bodyPiece.length ?? 0), keys, nodes);
  return rows.map((row) => ({ ...row, id: row.id - 1 }));
}

export class Annotation {
  #lines = new Map(); // by lineKey
  #sections = new Map();

  // `nodes` are those that lie in the `body`. With no body there are only lines.
  constructor({ chosen, id, nodes, body, index, hasCounts }) {
    const { tree, kinds, functions } = chosen.profile;
    Object.assign(this, { chosen, body, name: functions[id].name });
    const own = nodes.filter((node) => tree.fn[node] === id);
    this.isInlined = own.every((node) => kinds[tree.kind[node]] === "inline");
    this.rowOfNode = (node) => index?.frameRow[tree.frame[node]] ?? -1;
    if (body) this.#addLinesOfBody();
    this.#costLines(nodes);
    this.lines = [...this.#sections.values()].flatMap((section) => this.#rowsOf(section));
    this.costs = new Map(); // by row
    if (body && chosen.profile.exact) {
      for (const [row, count] of Object.entries((hasCounts && body.counts) || {})) {
        if (this.isOwn(Number(row))) this.costs.set(Number(row), { ...count, self: count.own });
      }
    } else if (body) {
      const rows = chosen.tally(body.texts.length, nodes.map(this.rowOfNode), nodes);
      this.costs = new Map(rows.map((row) => [row.id, row]));
      const unplaced = nodes.filter((node) => this.rowOfNode(node) < 0);
      this.unplaced = chosen.tally(1, new Int32Array(unplaced.length), unplaced)[0]?.total;
    }
  }

  // Whether an instruction is the function's, and not only its host's.
  isOwn(row) {
    return !this.isInlined || this.#placesOf(row).length > 0;
  }

  // Those of a row that are in the function, innermost first.
  #placesOf(row) {
    const places = [...this.body.placesOf(row)];
    if (!this.isInlined) return places;
    return places.slice(0, 1 + places.findLastIndex(({ inlined }) => inlined === this.name));
  }

  // The source lines that an instruction comes from, innermost first.
  linesOf(row) {
    return this.#placesOf(row).map((place) => this.#lines.get(lineKey(place)));
  }

  // A section is what one function, the chosen one or an inlined one, has in one file.
  #lineAt(place) {
    const key = lineKey(place);
    if (!this.#lines.has(key)) {
      const name = lineKey({ ...place, line: 0 });
      if (!this.#sections.has(name)) this.#sections.set(name, { ...place, lines: new Map() });
      this.#lines.set(key, { ...NO_COST, file: place.file, line: place.line, rows: [] });
      this.#sections.get(name).lines.set(place.line, this.#lines.get(key));
    }
    return this.#lines.get(key);
  }

  #addLinesOfBody() {
    const byPlace = new Map();
    for (const [row, place] of this.body.rowPlace.entries()) {
      if (!byPlace.has(place)) {
        const outermostFirst = this.#placesOf(row).reverse();
        byPlace.set(place, new Set(outermostFirst.map((each) => this.#lineAt(each))));
      }
      for (const line of byPlace.get(place)) line.rows.push(row);
    }
  }

  #costLines(nodes) {
    const { tree, kinds, functions, files, frameFile, frameLine } = this.chosen.profile;
    const placeOf = (node) => {
      const [frame, kind] = [tree.frame[node], kinds[tree.kind[node]]];
      const row = this.rowOfNode(node);
      if (kind === "tail-call" && row >= 0) return [...this.body.placesOf(row)].at(-1);
      const inlined = kind === "inline" ? functions[tree.fn[node]].name : null;
      return { inlined, file: files[frameFile[frame]], line: frameLine[frame] };
    };
    const [numbers, byFrame] = [new Map(), new Map()];
    const numberOf = (place) => {
      if (!place?.line || !place.file) return -1;
      const line = this.#lineAt(place);
      if (!numbers.has(line)) numbers.set(line, numbers.size);
      return numbers.get(line);
    };
    const keys = nodes.map((node) => {
      if (!byFrame.has(tree.frame[node])) byFrame.set(tree.frame[node], numberOf(placeOf(node)));
      return byFrame.get(tree.frame[node]);
    });
    const lines = [...numbers.keys()];
    for (const { id, self, total } of this.chosen.tally(lines.length, keys, nodes)) {
      Object.assign(lines[id], { self, total });
    }
  }

  // A heading, and then the lines in order, among those of the text that have no code.
  #rowsOf({ inlined, file, text = {}, doubtful, lines }) {
    const numbers = new Set([...lines.keys(), ...Object.keys(text).map(Number)]);
    const sorted = [...numbers].filter(Boolean).sort((a, b) => a - b);
    const rows = sorted.map((line) =>
      Object.assign(lines.get(line) ?? { ...NO_COST, line, rows: [] }, { text: text[line] }),
    );
    const heading = { isHeading: true, name: inlined ?? this.name, inlined, file, doubtful };
    return rows.length ? [heading, ...rows] : [];
  }
}

// The dearest first: by their own cost, unless the function does little but call others.
export function hottestFirst(entries, costOf) {
  const sum = (field) => entries.reduce((sum, entry) => sum + (costOf(entry)[field] ?? 0), 0);
  const most = (field) => entries.reduce((n, entry) => Math.max(n, costOf(entry)[field] ?? 0), 0);
  const field = 20 * sum("self") >= most("total") ? "self" : "total";
  const hot = entries.filter((entry) => costOf(entry)[field]);
  return hot.sort((a, b) => costOf(b)[field] - costOf(a)[field]);
}
