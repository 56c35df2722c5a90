// The profile as the page uses it: functions, tracks, times and one tree of frames.

import { SIDES, weightsToCompare } from "./comparison.js";
import { buildTree } from "./tree.js";

// A short name for the URL, which still means the same function when the page is written again.
function giveKeys(functions) {
  const byKey = new Map();
  for (const [id, entry] of functions.entries()) {
    const text = `${entry.name}\n${entry.module}`;
    let hash = 0x811c9dc5;
    for (let n = 0; n < text.length; n++) hash = Math.imul(hash ^ text.charCodeAt(n), 0x1000193);
    entry.hash = hash >>> 0;
    entry.key = (entry.hash >>> 2).toString(36);
    while (byKey.has(entry.key)) entry.key += "x";
    byKey.set(entry.key, id);
  }
  return byKey;
}

// When each sample starts and ends, in seconds since the first starts, or NaN. Only a wait has a
// length, which is its weight. A profile with no times lasts 0 seconds.
function timesOf({ sampleTime, sampleTrack }, tracks, weights) {
  const waits = Uint8Array.from(tracks, (track) => track.waits);
  let first = Infinity;
  let last = 0;
  for (let n = 0; n < sampleTime.length; n++) {
    const start = sampleTime[n] - waits[sampleTrack[n]] * weights[n];
    if (sampleTime[n] && start < first) first = start;
    if (sampleTime[n] > last) last = sampleTime[n];
  }
  const times = secondsSince(first, sampleTime);
  const startOf = (time, n) => time - (waits[sampleTrack[n]] * weights[n]) / 1e9;
  const starts = waits.includes(1) ? times.map(startOf) : times;
  return { starts, times, duration: Math.max(0, last - first) / 1e9 };
}

function secondsSince(first, nanoseconds) {
  const times = new Float64Array(nanoseconds.length);
  for (let n = 0; n < times.length; n++) {
    times[n] = nanoseconds[n] ? (nanoseconds[n] - first) / 1e9 : NaN;
  }
  return times;
}

// Running and waiting are the only events that add up, and their sum is one more to choose.
// A comparison shows only the sum of its two runs.
function eventsOf({ events, waiting, eventChosen, comparison }) {
  const single = events.map(([name, unit]) => ({ name, unit, parts: [name] }));
  if (comparison) return [{ name: "both", unit: "", parts: SIDES }, ...single];
  const running = single.find(({ name, unit }) => unit === "ns" && name !== waiting);
  if (!running || !single.some(({ name }) => name === waiting)) return single;
  const parts = [running.name, waiting];
  const sum = { name: parts.join(" and "), unit: "ns", parts };
  return eventChosen ? [...single, sum] : [sum, ...single];
}

// Or else it is a box that the page adds, which no filter can name.
export const isCode = ({ role, waits }) => !role && !waits;

// `functions` also holds the boxes that are no code, which have a `role`: all, command or cut.
// `uses` has the strings and imports of functions with no name.
export function profileOf(data, uses) {
  const functions = data.functions.map(([name, module, kernel]) => ({
    name,
    module,
    kernel,
    uses: uses.get(name),
  }));
  const events = eventsOf(data);
  const tracks = data.tracks.map(([event, pid, tid, comm]) => ({
    events: events.filter(({ parts }) => parts.includes(event)).map(({ name }) => name),
    waits: event === data.waiting,
    countsCalls: data.exact && event === "calls",
    process: String(pid ?? "?"),
    thread: String(tid ?? "?"),
    comm,
  }));
  const tree = buildTree(data, tracks, functions);
  const count = data.sampleTrack.length;
  const recorded = data.sampleWeight.length ? data.sampleWeight : new Uint8Array(count).fill(1);
  const weights = data.comparison ? weightsToCompare(data) : recorded;
  return {
    ...data,
    ...timesOf(data, tracks, weights),
    weights,
    // The narrowest array that holds any sum of weights.
    Sums: data.sampleWeight.length ? Float64Array : Int32Array,
    events,
    byKey: giveKeys(functions),
    functions,
    tracks,
    tree,
  };
}
