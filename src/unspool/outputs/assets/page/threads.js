// The processes and threads that have samples of an event, and the menus that choose among them.

import { byId, make, percent } from "./dom.js";
import { holdsTrack } from "./selection.js";

export function trackWeights({ tracks, sampleTrack, weights }) {
  const sums = new Float64Array(tracks.length);
  for (let n = 0; n < sampleTrack.length; n++) sums[sampleTrack[n]] += weights[n];
  return sums;
}

// The heaviest first. `field` is "process" or "thread". Each has the name of its heaviest track.
export function tasksOf(profile, sums, choice, field) {
  const tasks = new Map();
  const heaviestFirst = [...profile.tracks.entries()].sort(([a], [b]) => sums[b] - sums[a]);
  for (const [n, track] of heaviestFirst) {
    if (!holdsTrack(choice, track)) continue;
    const id = track[field];
    if (!tasks.has(id)) tasks.set(id, { id, name: track.comm, weight: 0, tracks: [] });
    const task = tasks.get(id);
    if (track.thread === id && !task.named) Object.assign(task, { name: track.comm, named: true });
    task.weight += sums[n];
    task.tracks.push(n);
  }
  return [...tasks.values()].sort((a, b) => b.weight - a.weight);
}

function fillMenu(id, options, value, choices) {
  const menu = byId(id);
  menu.replaceChildren();
  for (const [key, text] of options) menu.append(make("option", { value: key }, text));
  menu.value = value;
  menu.parentElement.hidden = choices < 2 && (id === "event" || !value);
}

// The shares are of the chosen time and filters. What is chosen is listed even if it has no samples.
export function showMenus({ profile, byTrack }, view) {
  const { event, process } = view;
  const events = profile.events.map(({ name }) => [name, name]);
  fillMenu("event", events, event, events.length);
  for (const [field, choice] of Object.entries({
    process: { event },
    thread: { event, process },
  })) {
    const tasks = tasksOf(profile, byTrack, choice, field);
    const { length } = tasks;
    if (view[field] && !tasks.some(({ id }) => id === view[field])) {
      const name = profile.tracks.find((track) => track[field] === view[field])?.comm ?? "";
      tasks.push({ id: view[field], name, weight: 0 });
    }
    const whole = tasks.reduce((sum, { weight }) => sum + weight, 0);
    const options = tasks.map((t) => [t.id, `${t.name} ${t.id} · ${percent(t.weight, whole)}`]);
    fillMenu(field, [["", `All ${length}`], ...options], view[field], length);
  }
}
