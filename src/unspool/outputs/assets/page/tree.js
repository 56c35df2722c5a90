// One node for each frame of each distinct stack, under its command and its reason for being cut.
// Nodes are in preorder, so the descendants of a node are those between it and its `end`.

const NO_FRAME = -1;

// The numbers of the samples, with those of each command together. The nameless come first.
function samplesByCommand({ sampleTrack }, tracks) {
  const groups = new Map([["", { count: 0 }], ...tracks.map(({ comm }) => [comm, { count: 0 }])]);
  const byTrack = tracks.map(({ comm }) => groups.get(comm));
  for (let n = 0; n < sampleTrack.length; n++) byTrack[sampleTrack[n]].count++;
  for (const group of groups.values()) group.samples = new Int32Array(group.count);
  for (let n = 0; n < sampleTrack.length; n++) {
    const group = byTrack[sampleTrack[n]];
    group.samples[group.samples.length - group.count--] = n;
  }
  return groups;
}

// Beside whole stacks, any other is set apart. Where the kernel's chain is all there is, it is not.
function endsSetApart({ nodeBack, nodeValue, ends, cut }) {
  const whole = nodeBack.some((back, node) => !back && ends[nodeValue[node]] === "outermost");
  return whole ? ends.filter((end) => end !== "outermost") : cut;
}

// The tree before its steps are spelled out as frames. A parent comes before its children.
class Outline {
  count = 0;

  constructor(room) {
    this.parent = new Int32Array(room);
    this.step = new Int32Array(room); // or ~fn, for a box that is no code
  }

  add(parent, step) {
    if (this.count === this.step.length) {
      for (const name of ["parent", "step"]) {
        const larger = new Int32Array(2 * this.count);
        larger.set(this[name]);
        this[name] = larger;
      }
    }
    this.parent[this.count] = parent;
    this.step[this.count] = step;
    return this.count++;
  }
}

// By entry of the outline: how many nodes it and all below it make.
function sizesOf({ count, parent, step }, stepStart) {
  const size = new Int32Array(count);
  for (let n = count - 1; n >= 0; n--) {
    size[n] += step[n] < 0 ? 1 : stepStart[step[n] + 1] - stepStart[step[n]];
    if (n) size[parent[n]] += size[n];
  }
  return size;
}

// The columns of a tree of so many nodes. A node that is no frame has -1 as its frame, kind and
// method. Each is as narrow as it can be, since fresh memory is much of the time that opening takes.
export function emptyColumns(count, functionCount, frameCount) {
  const below = (bound) => new (bound < 2 ** 15 ? Int16Array : Int32Array)(count);
  return {
    count,
    parent: below(count),
    end: below(count),
    fn: below(functionCount),
    frame: below(frameCount),
    kind: new Int8Array(count),
    method: new Int8Array(count),
  };
}

// Gives the tree, and the `innermost` node of each entry of the outline, which is used up.
function inPreorder(outline, functionCount, { stepStart, frameFunction, frameKind, frameMethod }) {
  const size = sizesOf(outline, stepStart);
  const tree = emptyColumns(size[0], functionCount, frameFunction.length);
  const { parent, end, fn, frame, kind, method } = tree;
  // An entry's step and size are read once, and these take their room.
  const innermost = outline.step;
  const nextChild = size; // where an entry's next child goes
  for (let n = 0; n < outline.count; n++) {
    const step = outline.step[n];
    let above = n && innermost[outline.parent[n]];
    let node = n && nextChild[outline.parent[n]];
    const stop = node + size[n];
    nextChild[outline.parent[n]] = stop;
    if (step < 0) {
      parent[node] = above;
      end[node] = stop;
      fn[node] = ~step;
      frame[node] = kind[node] = method[node] = NO_FRAME;
      above = node++;
    } else {
      for (let each = stepStart[step + 1] - 1; each >= stepStart[step]; each--) {
        parent[node] = above;
        end[node] = stop;
        fn[node] = frameFunction[each];
        frame[node] = each;
        kind[node] = frameKind[each];
        method[node] = frameMethod[each];
        above = node++;
      }
    }
    innermost[n] = above;
    nextChild[n] = node;
  }
  return { tree, innermost };
}

// Adds the boxes that are no code to `functions`.
export function buildTree(data, tracks, functions) {
  const { nodeBack, nodeValue, sampleStack, sampleTrack } = data;
  const label = (name, more) => ~(functions.push({ name, module: "", ...more }) - 1);
  const reasons = new Map(
    endsSetApart(data).map((end) => [end, label(`[${end}]`, { role: "cut", end })]),
  );
  const outline = new Outline(nodeBack.length + tracks.length + 1);
  const root = outline.add(0, label("all", { role: "all" }));
  const wait = label(`[${data.waiting}]`, { waits: true });
  const made = new Int32Array(nodeBack.length).fill(-1); // by stack: its entry under the latest command
  const stackEnd = new Uint8Array(nodeBack.length);
  const pending = [];

  function entryOf(innermost, command) {
    let stack = innermost;
    for (; made[stack] < command && nodeBack[stack]; stack -= nodeBack[stack]) pending.push(stack);
    if (made[stack] < command) {
      const reason = reasons.get(data.ends[nodeValue[stack]]);
      made[stack] = reason === undefined ? command : outline.add(command, reason);
      stackEnd[stack] = nodeValue[stack];
    }
    let entry = made[stack];
    while (pending.length) {
      const inner = pending.pop();
      entry = made[inner] = outline.add(entry, nodeValue[inner]);
      stackEnd[inner] = stackEnd[stack];
    }
    return entry;
  }

  const waits = new Map();
  function waitIn(entry) {
    if (!waits.has(entry)) waits.set(entry, outline.add(entry, wait));
    return waits.get(entry);
  }

  const sampleNode = new Int32Array(sampleStack.length);
  for (const [comm, { samples }] of samplesByCommand(data, tracks)) {
    const command = comm ? outline.add(root, label(comm, { role: "command" })) : root;
    for (let n = 0; n < samples.length; n++) {
      const entry = entryOf(sampleStack[samples[n]], command);
      sampleNode[samples[n]] = tracks[sampleTrack[samples[n]]].waits ? waitIn(entry) : entry;
    }
  }
  const { tree, innermost } = inPreorder(outline, functions.length, data);
  for (let n = 0; n < sampleNode.length; n++) sampleNode[n] = innermost[sampleNode[n]];
  return { ...tree, sampleNode, stackEnd };
}
