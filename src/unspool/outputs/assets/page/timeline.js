// When each thread ran and waited. A drag chooses a time, and a click on a name a thread.

import { fitted } from "../names.js";
import { byId, make, onKeys, seconds, surface } from "./dom.js";
import { LEFT_OUT } from "./filters.js";

const LANE = 20; // pixels
const NAMES = 170;
const MOST_LANES = 50;
const KEY_STEPS = 20; // that cross the whole recording

// Shares a weight among the bins that it covers. `left` and `right` are measured in bins.
function spread(histogram, left, right, weight) {
  for (let bin = Math.max(0, Math.floor(left)); bin < Math.min(right, histogram.length); bin++) {
    histogram[bin] += (weight * (Math.min(right, bin + 1) - Math.max(left, bin))) / (right - left);
  }
}

export class Timeline {
  #pane = byId("lanes");
  #canvas = byId("activity");
  #dragStart = null;
  #drawnWidth = 0;

  constructor(change, duration) {
    const choose = (from, to) => {
      const digits = Math.max(0, 4 - Math.floor(Math.log10(duration)));
      const rounded = (time) => Number(time.toFixed(digits));
      change({ range: [rounded(from), to >= duration ? duration : rounded(to)] });
    };
    const dragged = ({ offsetX }) =>
      [this.#dragStart, offsetX].map((x) => this.#timeAt(x)).sort((a, b) => a - b);
    this.#canvas.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      this.#dragStart = event.offsetX;
      this.#canvas.setPointerCapture(event.pointerId);
    });
    this.#canvas.addEventListener("pointermove", (event) => {
      this.#canvas.style.cursor = event.offsetX < NAMES ? "pointer" : "";
      if (this.#dragStart !== null) this.showRange(dragged(event));
    });
    this.#canvas.addEventListener("pointerup", (event) => {
      if (this.#dragStart === null) return;
      const [from, to] = dragged(event);
      const lane = this.lanes[Math.floor(event.offsetY / LANE)];
      if (Math.abs(event.offsetX - this.#dragStart) > 2 && from < to) choose(from, to);
      else if (event.offsetX >= NAMES) change({ range: null });
      else change({ thread: lane && lane.id !== this.thread ? lane.id : "" });
      this.#dragStart = null;
    });
    const nudge = (early, late) => () => {
      const step = duration / KEY_STEPS;
      const [from, to] = this.range ?? [0, duration];
      const moved = [Math.max(0, from + early * step), Math.min(duration, to + late * step)];
      if (moved[1] - moved[0] > step / 2) choose(...moved);
    };
    onKeys(this.#pane, {
      ArrowLeft: nudge(-1, -1),
      ArrowRight: nudge(1, 1),
      "Shift+ArrowLeft": nudge(0, -1),
      "Shift+ArrowRight": nudge(0, 1),
    });
    const resized = () => this.lanes && this.#width !== this.#drawnWidth && this.#draw();
    new ResizeObserver(resized).observe(this.#pane);
  }

  get #width() {
    return Math.max(1, this.#pane.clientWidth - NAMES);
  }

  #timeAt(x) {
    return Math.min(1, Math.max(0, (x - NAMES) / this.#width)) * this.profile.duration;
  }

  show({ profile, unit }, threads, thread, painter) {
    const lanes = threads.filter(({ id }, rank) => rank < MOST_LANES || id === thread);
    const unlisted = threads.length - lanes.length;
    const waits = lanes.some(({ tracks }) => tracks.some((track) => profile.tracks[track].waits));
    Object.assign(this, {
      profile,
      lanes,
      thread,
      painter,
      unlisted,
      isWallTime: waits && unit === "ns",
    });
    byId("states").hidden = !waits;
    byId("timeline").hidden = !this.profile.duration || !lanes.length;
    this.#draw();
  }

  showRange(range) {
    this.range = range;
    const { duration } = this.profile;
    const band = byId("band");
    band.hidden = !range;
    byId("whole-time").hidden = !range;
    byId("drag").hidden = Boolean(range);
    if (!range) return;
    const [from, to] = range;
    band.style.left = `${(100 * from) / duration}%`;
    band.style.width = `${(100 * (to - from)) / duration}%`;
    byId("whole-time").textContent = `${seconds(from, to)} – ${seconds(to)} ✕`;
  }

  // For each lane, the weight in each bin of its `running` and of its `waiting`. In wall time a sample
  // of either covers the time that it stands for.
  #histograms(bins) {
    const { tracks, sampleTrack, times, weights, duration, tree } = this.profile;
    const { sampleNode } = tree;
    const byTrack = tracks.map(() => null);
    const histograms = this.lanes.map((lane) => {
      const [running, waiting] = [new Float64Array(bins), new Float64Array(bins)];
      for (const track of lane.tracks) byTrack[track] = tracks[track].waits ? waiting : running;
      return { running, waiting };
    });
    const binsASecond = bins / duration;
    const binsAWeight = this.isWallTime ? binsASecond / 1e9 : 0;
    for (let n = 0; n < times.length; n++) {
      const histogram = byTrack[sampleTrack[n]];
      if (!histogram || sampleNode[n] === LEFT_OUT || Number.isNaN(times[n])) continue;
      const right = times[n] * binsASecond;
      const left = right - weights[n] * binsAWeight;
      if (left === right) histogram[Math.min(bins - 1, Math.floor(right))] += weights[n];
      else spread(histogram, left, right, weights[n]);
    }
    return histograms;
  }

  #draw() {
    if (byId("timeline").hidden) return;
    const { colours, font, characterWidth } = this.painter;
    const height = (this.lanes.length + Math.sign(this.unlisted)) * LANE;
    this.#canvas.style.height = `${height}px`; // which may bring a scroll bar
    const width = this.#width;
    this.#drawnWidth = width;
    const context = surface(this.#canvas, NAMES + width, height);
    const { times, duration } = this.profile;
    const wanted = this.isWallTime ? Infinity : Math.max(40, times.length / 4);
    const bins = Math.ceil(Math.min(width / 3, wanted));
    const histograms = this.#histograms(bins);
    const peak = Math.max(...histograms.map(({ running }) => Math.max(...running)));
    const full = this.isWallTime ? (duration * 1e9) / bins : peak; // the weight that fills a lane
    const tallOf = (weight) =>
      weight && Math.max(2, Math.round((LANE - 2) * Math.min(1, weight / full)));
    context.font = font;
    for (const [n, { id, name }] of this.lanes.entries()) {
      const chosen = !this.thread || id === this.thread;
      const room = NAMES - (id.length + 2) * characterWidth;
      context.fillStyle = colours.sunken;
      context.fillRect(NAMES, n * LANE, width, LANE - 2);
      context.fillStyle = chosen ? colours.text : colours.faint;
      context.fillText(`${fitted(name, room, characterWidth)} ${id}`, 0, (n + 0.5) * LANE);
      context.globalAlpha = chosen ? 1 : 0.35;
      const { running, waiting } = histograms[n];
      for (let bin = 0; bin < bins; bin++) {
        const left = Math.round((bin * width) / bins);
        const wide = Math.round(((bin + 1) * width) / bins) - left;
        const floor = (n + 1) * LANE - 2;
        context.fillStyle = colours.waiting;
        context.fillRect(NAMES + left, floor, wide, -tallOf(running[bin] + waiting[bin]));
        context.fillStyle = colours.running;
        context.fillRect(NAMES + left, floor, wide, -tallOf(running[bin]));
      }
      context.globalAlpha = 1;
    }
    context.fillStyle = colours.faint;
    const rest = `and ${this.unlisted} quieter threads, which the Thread menu lists`;
    if (this.unlisted) context.fillText(rest, 0, height - LANE / 2);
    this.#drawAxis(width);
  }

  #drawAxis(width) {
    const { duration } = this.profile;
    const least = (duration * 90) / width;
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
    const labelled = duration * (1 - byId("states").offsetWidth / width);
    const ticks = Array.from({ length: Math.ceil(labelled / step - 0.5) }, (_, n) => {
      const tick = make("span", {}, seconds(n * step, duration));
      tick.style.left = `${(n * step * width) / duration}px`;
      return tick;
    });
    byId("axis").replaceChildren(...ticks);
    byId("timeline").style.setProperty("--names", `${NAMES}px`);
  }
}
