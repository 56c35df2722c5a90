// What one function costs in each of its source lines and instructions, as `unspool annotate` has it.

export const NO_BODY = -1;

function lineIn({ lines }, line) {
  if (!lines.has(line)) lines.set(line, { line, self: 0, total: 0, text: undefined });
  return lines.get(line);
}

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
  return new Int32Array(nodes).sort();
}

// The bodies that hold those nodes, each with its cost, the dearest first.
export function bodiesOf(chosen, nodes, index) {
  const { frame } = chosen.profile.tree;
  const keys = nodes.map((node) => 1 + (index?.frameBody[frame[node]] ?? NO_BODY));
  const rows = chosen.tally(1 + (index?.bodies.length ?? 0), keys, nodes);
  return rows.map((row) => ({ ...row, id: row.id - 1 }));
}

export class Annotation {
  #sections = new Map(); // by function and file
  #lineOfPlace = []; // null for a place that is only its host's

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
    return !this.isInlined || Boolean(this.#lineOfPlace[this.body.rowPlace[row]]);
  }

  // The source lines that an instruction comes from, innermost first.
  linesOf(row) {
    const { rowPlace, placeCaller } = this.body;
    const lines = [];
    for (let at = rowPlace[row]; this.#lineOfPlace[at]; at = placeCaller[at]) {
      lines.push(this.#lineOfPlace[at]);
    }
    return lines;
  }

  // The instructions of a line, with those of what is inlined at it.
  instructionsOf(line) {
    const rows = new Set();
    if (!this.body || !line) return rows;
    const { rowPlace, placeCaller } = this.body;
    const isWithin = new Uint8Array(placeCaller.length); // a caller precedes what it has inlined
    for (let at = 0; at < isWithin.length; at++) {
      isWithin[at] = this.#lineOfPlace[at] === line || isWithin[placeCaller[at]];
    }
    for (let row = 0; row < rowPlace.length; row++) if (isWithin[rowPlace[row]]) rows.add(row);
    return rows;
  }

  // A section is what one function, the chosen one or an inlined one, has in one file.
  #sectionOf({ inlined, file, text, doubtful }) {
    const key = `${inlined ?? ""}\n${file}`;
    if (!this.#sections.has(key)) {
      this.#sections.set(key, { inlined, file, text, doubtful, lines: new Map() });
    }
    return this.#sections.get(key);
  }

  #addLinesOfBody() {
    const { sections, placeSection, placeLine, placeCaller } = this.body;
    const ours = [];
    for (let at = 0; at < placeSection.length; at++) {
      const section = sections[placeSection[at]];
      const isOwn =
        !this.isInlined || section.inlined === this.name || this.#lineOfPlace[placeCaller[at]];
      if (isOwn) ours[placeSection[at]] ??= this.#sectionOf(section);
      this.#lineOfPlace.push(isOwn ? lineIn(ours[placeSection[at]], placeLine[at]) : null);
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
      const line = lineIn(this.#sectionOf(place), place.line);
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
  #rowsOf(section) {
    const { inlined, file, text = {}, doubtful, lines } = section;
    for (const line in text) lineIn(section, Number(line)).text = text[line];
    const rows = [...lines.values()].filter(({ line }) => line).sort((a, b) => a.line - b.line);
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
