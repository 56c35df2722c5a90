// One node for each frame of each distinct stack, under its command and its reason for being cut.
// Nodes are in preorder, so the descendants of a node are those between it and its `end`.

const NO_FRAME = -1;

function samplesByCommand(data, tracks) {
  const groups = new Map([["", []], ...tracks.map(({ comm }) => [comm, []])]); // the nameless first
  const byTrack = tracks.map(({ comm }) => groups.get(comm));
  for (let n = 0; n < data.sampleTrack.length; n++) byTrack[data.sampleTrack[n]].push(n);
  return groups;
}

// Beside whole stacks, any other is set apart. Where the kernel's chain is all there is, it is not.
function endsSetApart({ nodeBack, nodeValue, ends, cut }) {
  const whole = nodeBack.some((back, node) => !back && ends[nodeValue[node]] === "outermost");
  return whole ? ends.filter((end) => end !== "outermost") : cut;
}

class Nodes {
  count = 0;
  cells = new Int32Array(3 << 12); // the parent, function and frame of each

  add(parent, fn, frame) {
    const at = 3 * this.count;
    if (at === this.cells.length) {
      const larger = new Int32Array(2 * at);
      larger.set(this.cells);
      this.cells = larger;
    }
    this.cells[at] = parent;
    this.cells[at + 1] = fn;
    this.cells[at + 2] = frame;
    return this.count++;
  }
}

function inPreorder({ count, cells }, sampleNode) {
  const size = new Int32Array(count).fill(1);
  for (let node = count - 1; node > 0; node--) size[cells[3 * node]] += size[node];
  const [place, parent, fn, frame, end] = Array.from({ length: 5 }, () => new Int32Array(count));
  for (let node = 0; node < count; node++) {
    const above = place[cells[3 * node]];
    const at = end[above]; // which moves on as the children are placed
    end[above] += size[node];
    place[node] = at;
    parent[at] = above;
    fn[at] = cells[3 * node + 1];
    frame[at] = cells[3 * node + 2];
    end[at] = at + 1;
  }
  for (let n = 0; n < sampleNode.length; n++) sampleNode[n] = place[sampleNode[n]];
  return { count, parent, fn, frame, end, sampleNode };
}

// A column of the frames, with -1 for a node that is no frame.
export function byNode(frame, column) {
  const values = new Int32Array(frame.length);
  for (let node = 0; node < frame.length; node++) {
    values[node] = frame[node] === NO_FRAME ? -1 : column[frame[node]];
  }
  return values;
}

// Adds the boxes that are no code to `functions`.
export function buildTree(data, tracks, functions) {
  const { nodeBack, nodeValue, stepStart, frameFunction, sampleStack } = data;
  const label = (name, role, end) => functions.push({ name, module: "", role, end }) - 1;
  const reasons = new Map(endsSetApart(data).map((end) => [end, label(`[${end}]`, "cut", end)]));
  const nodes = new Nodes();
  const root = nodes.add(0, label("all", "all"), NO_FRAME);
  const made = new Int32Array(nodeBack.length).fill(-1); // by stack: its node under the latest command
  const stackEnd = new Uint8Array(nodeBack.length);
  const pending = [];

  function nodeOf(innermost, command) {
    let stack = innermost;
    for (; made[stack] < command && nodeBack[stack]; stack -= nodeBack[stack]) pending.push(stack);
    if (made[stack] < command) {
      const reason = reasons.get(data.ends[nodeValue[stack]]);
      made[stack] = reason === undefined ? command : nodes.add(command, reason, NO_FRAME);
      stackEnd[stack] = nodeValue[stack];
    }
    let node = made[stack];
    while (pending.length) {
      const inner = pending.pop();
      const step = nodeValue[inner];
      for (let frame = stepStart[step + 1] - 1; frame >= stepStart[step]; frame--) {
        node = nodes.add(node, frameFunction[frame], frame);
      }
      made[inner] = node;
      stackEnd[inner] = stackEnd[stack];
    }
    return node;
  }

  const wait = functions.push({ name: `[${data.waiting}]`, module: "", waits: true }) - 1;
  const waits = new Map();
  function waitIn(node) {
    if (!waits.has(node)) waits.set(node, nodes.add(node, wait, NO_FRAME));
    return waits.get(node);
  }

  const sampleNode = new Int32Array(sampleStack.length);
  for (const [comm, samples] of samplesByCommand(data, tracks)) {
    const command = comm ? nodes.add(root, label(comm, "command"), NO_FRAME) : root;
    for (const sample of samples) {
      const node = nodeOf(sampleStack[sample], command);
      sampleNode[sample] = tracks[data.sampleTrack[sample]].waits ? waitIn(node) : node;
    }
  }
  const tree = inPreorder(nodes, sampleNode);
  const kind = byNode(tree.frame, data.frameKind);
  return { ...tree, kind, method: byNode(tree.frame, data.frameMethod), stackEnd };
}
