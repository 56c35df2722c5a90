// Joins the parts: a control changes the view, and the view redraws what depends on the change.

import { matcher } from "../names.js";
import { Graph } from "./boxes.js";
import { showDetails } from "./details.js";
import { byId, onKeys, percent, seconds } from "./dom.js";
import { Flame } from "./flame.js";
import { showLegend } from "./legend.js";
import { moduleHues, Painter } from "./paint.js";
import { profileOf } from "./profile.js";
import { Chosen } from "./selection.js";
import { markFunction, showFunctions } from "./table.js";
import { showMenus, tasksOf, trackWeights } from "./threads.js";
import { Timeline } from "./timeline.js";
import { showBadge, showTrust } from "./trust.js";
import { unpack } from "./unpack.js";
import { hashOf, viewOf } from "./view.js";

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

class Viewer {
  #latest = new Map();

  constructor(profile) {
    this.profile = profile;
    this.hues = moduleHues(profile);
    this.sums = trackWeights(profile);
    this.flame = new Flame(this.change);
    this.timeline = new Timeline(profile, this.change);
    this.#listen();
    this.#followUrl();
  }

  // What is typed replaces the latest entry of the history. All else can be undone with Back.
  change = (changes) => {
    const typing = "search" in changes && this.view.search && changes.search;
    this.view = { ...this.view, ...changes };
    this.#show();
    const hash = hashOf(this.view, this.profile);
    if (hash !== (location.hash || "#"))
      history[typing ? "replaceState" : "pushState"](0, "", hash);
  };

  #followUrl() {
    this.view = viewOf(location.hash, this.profile);
    this.#show();
  }

  #listen() {
    const { change } = this;
    const on = (id, type, changes) =>
      byId(id).addEventListener(type, ({ target }) => change(changes(target.value)));
    const inverted = () => ({ invert: !this.view.invert, zoom: "" });
    on("event", "change", (event) => ({ event }));
    on("process", "change", (process) => ({ process, thread: "" }));
    on("thread", "change", (thread) => ({ thread }));
    on("colour", "change", (colour) => ({ colour }));
    on("search", "input", (search) => ({ search }));
    on("invert", "click", inverted);
    on("reset", "click", () => ({ zoom: "" }));
    on("whole-time", "click", () => ({ range: null }));
    on("everything", "click", () => ({ range: null, process: "", thread: "" }));
    on("badge", "click", () => ({ panel: "trust" }));
    on("tab-trust", "click", () => ({ panel: "trust" }));
    on("tab-functions", "click", () => ({ panel: "functions" }));
    on("theme", "click", () => ({ theme: this.#theme === "dark" ? "light" : "dark" }));
    byId("ask").addEventListener("click", () => byId("help").showModal());
    onKeys(byId("search"), { Enter: () => byId("flame").focus() });
    onKeys(byId("help"), { Escape: () => byId("help").close() });
    onKeys(document.body, {
      "/": () => byId("search").select(),
      "?": () => byId("help").showModal(),
      f: () => byId("flame").focus(),
      i: () => change(inverted()),
      m: () => change({ colour: this.view.colour === "method" ? "module" : "method" }),
      t: () => change({ panel: this.view.panel === "trust" ? "functions" : "trust" }),
      Escape: () => {
        const { search, zoom, function: marked } = this.view;
        if (search) change({ search: "" });
        else change(zoom || marked ? { zoom: "", function: "" } : { range: null });
      },
    });
    addEventListener("popstate", () => this.#followUrl());
    PREFERS_DARK.addEventListener("change", () => this.#show());
  }

  get #theme() {
    return this.view.theme || (PREFERS_DARK.matches ? "dark" : "light");
  }

  // Runs `work` only if its inputs differ from last time's, and gives its latest result.
  #part(name, inputs, work) {
    const latest = this.#latest.get(name);
    if (latest?.inputs.every((input, n) => input === inputs[n])) return latest.result;
    const result = work();
    this.#latest.set(name, { inputs, result });
    return result;
  }

  #show() {
    const { profile, view, change } = this;
    const { event, process, thread, range, search, sort, panel } = view;
    const part = this.#part.bind(this);
    document.documentElement.dataset.theme = this.#theme;
    const byMethod = view.colour === "method" && !profile.summed;
    const painter = part("paint", [this.#theme, byMethod], () => new Painter(this.hues, byMethod));
    const choice = [event, process, thread, String(range)];
    const chosen = part("chosen", choice, () => new Chosen(profile, view));
    const graph = part("graph", [chosen, view.invert], () => new Graph(chosen, view.invert));
    const found = part("found", [search], () => this.#found(search));
    const focus = graph.at(view.zoom);
    const marked = profile.byKey.get(view.function);

    this.#showControls(focus);
    part("threads", [event, process, thread, painter], () => this.#showThreads(painter));
    this.timeline.showRange(range);
    part("summary", [chosen], () => this.#showSummary(chosen));
    part("legend", [chosen, painter], () => showLegend(chosen, painter));
    part("matched", [chosen, found], () => {
      const weight = found && chosen.matched(found);
      const share = weight ? `${percent(weight, chosen.weight)} matched` : "No match";
      byId("matched").textContent = found ? share : "";
    });
    if (panel === "trust") {
      part("trust", [chosen, painter], () => showTrust(chosen, painter, change));
    } else {
      part("table", [chosen, found, sort, painter], () =>
        showFunctions(chosen, found, sort, painter, change),
      );
      part("details", [chosen, marked, painter], () =>
        showDetails(chosen, marked, painter, change),
      );
      markFunction(view.function);
    }
    this.flame.show(graph, focus, painter, found, marked);
  }

  #found(search) {
    if (!search) return null;
    const { functions } = this.profile;
    const matches = matcher(search, functions);
    return functions.map(({ name, role }) => (!role || role === "cut") && matches(name));
  }

  #showControls(focus) {
    const { view } = this;
    if (byId("search").value !== view.search) byId("search").value = view.search;
    byId("colour").parentElement.hidden = this.profile.summed;
    byId("colour").value = view.colour;
    byId("invert").ariaPressed = view.invert;
    byId("reset").disabled = !focus.parent;
    byId("reading").textContent = view.invert
      ? "Callers hang below what they call. Click a box to zoom."
      : "Callees hang below their callers. Click a box to zoom.";
    for (const name of ["functions", "trust"]) {
      byId(name).hidden = view.panel !== name;
      byId(`tab-${name}`).ariaPressed = view.panel === name;
    }
  }

  #showThreads(painter) {
    const { profile, sums, view } = this;
    const { event, process } = view;
    const threads = tasksOf(profile, sums, { event, process }, "thread");
    showMenus(profile, view, tasksOf(profile, sums, { event }, "process"), threads);
    this.timeline.show(threads, view.thread, painter);
  }

  #showSummary(chosen) {
    const { profile, view } = this;
    const event = view.event && view.event !== chosen.unit ? ` of ${view.event}` : "";
    const [from, to] = view.range ?? [0, profile.duration];
    const time = profile.duration ? ` in ${seconds(to - from)}` : "";
    byId("summary").textContent = `${chosen.amount(chosen.weight)}${event}${time}`;
    showBadge(chosen);
    const any = profile.tracks.length > 0;
    byId("nothing").hidden = chosen.weight > 0;
    byId("everything").hidden = !any;
    byId("why").textContent = any
      ? "No samples match this choice."
      : "This profile has no samples.";
  }
}

addEventListener("DOMContentLoaded", async () => {
  try {
    const profile = profileOf(await unpack(byId("profile").textContent));
    byId("page").hidden = false;
    new Viewer(profile);
    byId("loading").hidden = true;
    requestAnimationFrame(() => setTimeout(() => performance.mark("drawn")));
  } catch (error) {
    byId("page").hidden = true;
    byId("loading").textContent = `This page is damaged, or the browser is too old (${error}).`;
    throw error;
  }
});
