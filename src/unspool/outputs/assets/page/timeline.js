// When each thread ran. Dragging chooses a range of time, and a click on a name chooses a thread.

import { fitted } from "../names.js";
import { byId, make, onKeys, seconds, surface } from "./dom.js";

const LANE = 20; // pixels
const NAMES = 170;
const MOST_LANES = 50;
const KEY_STEPS = 20; // that cross the whole recording

// Shares a wait's weight among the bins that it covers. `left` and `right` are measured in bins.
function spread(histogram, left, right, weight) {
  for (let bin = Math.max(0, Math.floor(left)); bin < Math.min(right, histogram.length); bin++) {
    histogram[bin] += (weight * (Math.min(right, bin + 1) - Math.max(left, bin))) / (right - left);
  }
}

export class Timeline {
  #pane = byId("lanes");
  #canvas = byId("activity");
  #dragStart = null;

  constructor(profile, change) {
    this.profile = profile;
    const { duration } = profile;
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
    new ResizeObserver(() => this.lanes && this.#draw()).observe(this.#pane);
  }

  get #width() {
    return Math.max(1, this.#pane.clientWidth - NAMES);
  }

  #timeAt(x) {
    return Math.min(1, Math.max(0, (x - NAMES) / this.#width)) * this.profile.duration;
  }

  show(threads, thread, painter) {
    const lanes = threads.filter(({ id }, rank) => rank < MOST_LANES || id === thread);
    Object.assign(this, { lanes, thread, painter, unlisted: threads.length - lanes.length });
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

  #histograms(bins) {
    const { tracks, sampleTrack, starts, times, weights, duration } = this.profile;
    const histograms = this.lanes.map(() => new Float64Array(bins));
    const byTrack = tracks.map(() => null);
    for (const [n, lane] of this.lanes.entries()) {
      for (const track of lane.tracks) byTrack[track] = histograms[n];
    }
    for (let n = 0; n < times.length; n++) {
      const histogram = byTrack[sampleTrack[n]];
      if (!histogram || Number.isNaN(times[n])) continue;
      const [left, right] = [(starts[n] / duration) * bins, (times[n] / duration) * bins];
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
    const context = surface(this.#canvas, NAMES + width, height);
    const bins = Math.ceil(Math.min(width / 3, Math.max(40, this.profile.times.length / 4)));
    const histograms = this.#histograms(bins);
    const peak = Math.max(...histograms.map((histogram) => Math.max(...histogram)));
    context.font = font;
    for (const [n, { id, name }] of this.lanes.entries()) {
      const chosen = !this.thread || id === this.thread;
      const room = NAMES - (id.length + 2) * characterWidth;
      context.fillStyle = colours.sunken;
      context.fillRect(NAMES, n * LANE, width, LANE - 2);
      context.fillStyle = chosen ? colours.text : colours.faint;
      context.fillText(`${fitted(name, room, characterWidth)} ${id}`, 0, (n + 0.5) * LANE);
      context.fillStyle = chosen ? colours.accent : colours.faint;
      context.globalAlpha = chosen ? 0.6 : 0.3;
      for (const [bin, weight] of histograms[n].entries()) {
        const tall = weight && Math.max(2, ((LANE - 2) * weight) / peak);
        const [left, right] = [bin, bin + 1].map((edge) => Math.round((edge * width) / bins));
        context.fillRect(NAMES + left, (n + 1) * LANE - 2 - tall, right - left, tall);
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
    const ticks = Array.from({ length: Math.ceil(duration / step - 0.5) }, (_, n) => {
      const tick = make("span", {}, seconds(n * step, duration));
      tick.style.left = `${(n * step * width) / duration}px`;
      return tick;
    });
    byId("axis").replaceChildren(...ticks);
    byId("timeline").style.setProperty("--names", `${NAMES}px`);
  }
}
