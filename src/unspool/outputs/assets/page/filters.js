// A profile with some of its samples and frames left out, as profile/filters.py leaves them out.
// It has a tree of its own, in which the node of a sample that is left out is LEFT_OUT.

import { isCode } from "./profile.js";
import { emptyColumns } from "./tree.js";

export const LEFT_OUT = -1;

// By function: whether it has one of the names, in any module and with any parameters.
function functionsNamed(functions, names) {
  const has = ({ name }) => names.some((text) => name === text || name.startsWith(`${text}(`));
  return Uint8Array.from(functions, (entry) => isCode(entry) && has(entry));
}

// By node: whether it or a node above it has a key for which `wanted` is true.
export function atOrBelow({ parent, count }, keys, wanted) {
  const flags = new Uint8Array(count);
  for (let node = 1; node < count; node++) {
    if (flags[parent[node]] || (keys[node] >= 0 && wanted[keys[node]])) flags[node] = 1;
  }
  return flags;
}

// `move` gives a sample's new node, from its node and its number.
function withSamplesMoved(tree, move) {
  const sampleNode = tree.sampleNode.slice();
  for (let n = 0; n < sampleNode.length; n++) {
    if (sampleNode[n] !== LEFT_OUT) sampleNode[n] = move(sampleNode[n], n);
  }
  return { ...tree, sampleNode };
}

function passingThrough(tree, keys, wanted) {
  const passes = atOrBelow(tree, keys, wanted);
  return withSamplesMoved(tree, (node) => (passes[node] ? node : LEFT_OUT));
}

// A call enters a real frame, whatever is inlined at its first instruction. The caller of a hidden
// function gets its instructions, but was not called more often.
function withCallsAtRealFrames(tree, { tracks, sampleTrack, kinds }, hidden) {
  const inline = kinds.indexOf("inline");
  return withSamplesMoved(tree, (innermost, n) => {
    if (!tracks[sampleTrack[n]].countsCalls) return innermost;
    let node = innermost;
    while (tree.kind[node] === inline) node = tree.parent[node];
    return hidden[tree.fn[node]] ? LEFT_OUT : node;
  });
}

// What hung under a hidden node hangs under the nearest one above it that is shown.
function withoutFunctions(tree, { functions, frameFunction }, hidden) {
  const place = new Int32Array(tree.count); // the new number of that nearest node
  const shownBefore = new Int32Array(tree.count + 1);
  let count = 1;
  for (let node = 1; node < tree.count; node++) {
    place[node] = hidden[tree.fn[node]] ? place[tree.parent[node]] : count++;
    shownBefore[node + 1] = count;
  }
  shownBefore[tree.count] = count;
  const shown = emptyColumns(count, functions.length, frameFunction.length);
  const { parent, end, fn, frame, kind, method } = shown;
  for (let node = 0; node < tree.count; node++) {
    if (hidden[tree.fn[node]]) continue;
    const at = place[node];
    parent[at] = place[tree.parent[node]];
    end[at] = shownBefore[tree.end[node]];
    fn[at] = tree.fn[node];
    frame[at] = tree.frame[node];
    kind[at] = tree.kind[node];
    method[at] = tree.method[node];
  }
  return { ...withSamplesMoved(tree, (node) => place[node]), ...shown };
}

// `trait` is a row of the trust panel, such as "end:no-rule", "method:scan" or "kind:inline".
function withTrait(tree, profile, trait) {
  const [column, name] = trait.split(":");
  const wanted = profile[`${column}s`].map((each) => each === name);
  if (column !== "end") return passingThrough(tree, tree[column], wanted);
  const endsSo = (n) => wanted[tree.stackEnd[profile.sampleStack[n]]];
  return withSamplesMoved(tree, (node, n) => (endsSo(n) ? node : LEFT_OUT));
}

// A stack must pass through any function in `focus`, which is decided before anything is hidden,
// and have every trait in `only`.
export function filtered(profile, { focus, hide, only }) {
  const { functions } = profile;
  const hidden = hide.length ? functionsNamed(functions, hide) : new Uint8Array(functions.length);
  let { tree } = profile;
  if (focus.length) tree = passingThrough(tree, tree.fn, functionsNamed(functions, focus));
  if (profile.exact) tree = withCallsAtRealFrames(tree, profile, hidden);
  if (hide.length) tree = withoutFunctions(tree, profile, hidden);
  for (const trait of only) tree = withTrait(tree, profile, trait);
  return { ...profile, tree, hidden };
}
