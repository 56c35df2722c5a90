// Joins the parts: a control changes the view, and the view redraws what depends on the change.

import { Graph } from "./boxes.js";
import { CallTree } from "./calltree.js";
import { showChanges, showComparison } from "./changes.js";
import { showChips, toggled } from "./chips.js";
import { CodeView } from "./code.js";
import { Compared } from "./comparison.js";
import { showDetails } from "./details.js";
import { byId, onKeys, seconds } from "./dom.js";
import { filtered } from "./filters.js";
import { Flame } from "./flame.js";
import { showLegend } from "./legend.js";
import { jsonIn } from "./listings.js";
import { moduleHues, Painter, useTheme } from "./paint.js";
import { isCode, profileOf } from "./profile.js";
import { functionsFound, Matches, searchOutcome } from "./search.js";
import { Chosen } from "./selection.js";
import { letSplitterMove } from "./splitter.js";
import { markFunction, showFunctions } from "./table.js";
import { showMenus, tasksOf, trackWeights } from "./threads.js";
import { Timeline } from "./timeline.js";
import { showBadge, showTrust } from "./trust.js";
import { unpack } from "./unpack.js";
import { hashOf, NO_FILTERS, viewOf } from "./view.js";

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

class Viewer {
  #latest = new Map();
  #recent = new Map();
  #gesture = null;

  constructor(profile) {
    this.profile = profile;
    this.hues = moduleHues(profile);
    this.sums = trackWeights(profile);
    // The main area's tabs. Each has `show(scene)` and `takeFocus()`; one that shows boxes also has
    // `goTo(box)` and a `cursor`. In page.html it has a button `tab-NAME`, and its elements list it
    // in their `data-tabs`. view.js lists the names.
    this.tabs = { flame: new Flame(this.change), tree: new CallTree(this.change) };
    if (profile.comparison) showComparison(profile.comparison);
    else this.tabs.code = new CodeView(this.change);
    this.timeline = new Timeline(this.change, profile.duration);
    this.#listenToControls();
    this.#listenToKeys();
    this.#followUrl();
  }

  // Each change is a step for Back, except that those of one `gesture` in a row, such as the letters
  // of a search, are one step.
  change = (changes, gesture = null) => {
    this.view = { ...this.view, ...changes };
    if (this.profile.comparison) this.view.panel = "functions"; // it has no other
    this.#show();
    const hash = hashOf(this.view, this.profile);
    if (hash === (location.hash || "#")) return;
    history[gesture && gesture === this.#gesture ? "replaceState" : "pushState"](0, "", hash);
    this.#gesture = gesture;
  };

  #followUrl() {
    this.#gesture = null;
    this.view = viewOf(location.hash, this.profile);
    this.#show();
  }

  #listenToControls() {
    const { change } = this;
    const on = (id, type, changes) =>
      byId(id).addEventListener(type, ({ target }) => change(changes(target.value)));
    on("event", "change", (event) => ({ event }));
    on("process", "change", (process) => ({ process, thread: "" }));
    on("thread", "change", (thread) => ({ thread }));
    on("colour", "change", (colour) => ({ colour }));
    on("invert", "click", () => this.#inverted);
    on("reset", "click", () => ({ zoom: "" }));
    on("whole-time", "click", () => ({ range: null }));
    on("everything", "click", () => ({ range: null, process: "", thread: "", ...NO_FILTERS }));
    on("badge", "click", () => ({ panel: "trust" }));
    on("theme", "click", () => ({ theme: this.#theme === "dark" ? "light" : "dark" }));
    for (const panel of ["functions", "trust"]) on(`tab-${panel}`, "click", () => ({ panel }));
    for (const tab in this.tabs) on(`tab-${tab}`, "click", () => ({ tab }));
    byId("search").addEventListener("input", ({ target: { value } }) =>
      change({ search: value }, value ? "typing" : null),
    );
    byId("next").addEventListener("click", () => this.#goToMatch(1));
    byId("previous").addEventListener("click", () => this.#goToMatch(-1));
    byId("ask").addEventListener("click", () => byId("help").showModal());
    letSplitterMove();
    addEventListener("popstate", () => this.#followUrl());
    PREFERS_DARK.addEventListener("change", () => this.#show());
  }

  #listenToKeys() {
    const { change } = this;
    const tabKeys = Object.keys(this.tabs).map((tab, n) => [
      n + 1,
      () => {
        change({ tab });
        this.#tab.takeFocus();
      },
    ]);
    onKeys(byId("search"), { Enter: ({ shiftKey }) => this.#goToMatch(shiftKey ? -1 : 1) });
    onKeys(byId("help"), { Escape: () => byId("help").close() });
    onKeys(document.body, {
      ...Object.fromEntries(tabKeys),
      "/": () => byId("search").select(),
      "?": () => byId("help").showModal(),
      f: () => this.#tab.takeFocus(),
      n: () => this.#goToMatch(1),
      N: () => this.#goToMatch(-1),
      F: () => this.#filter("focus"),
      H: () => this.#filter("hide"),
      i: () => change(this.#inverted),
      m: () => change({ colour: this.view.colour === "method" ? "module" : "method" }),
      t: () => change({ panel: this.view.panel === "trust" ? "functions" : "trust" }),
      Escape: () => {
        const { search, zoom, function: marked } = this.view;
        if (search) change({ search: "" });
        else change(zoom || marked ? { zoom: "", function: "" } : { range: null });
      },
    });
  }

  get #tab() {
    return this.tabs[this.view.tab];
  }

  get #inverted() {
    return { invert: !this.view.invert, zoom: "" };
  }

  get #theme() {
    return this.view.theme || (PREFERS_DARK.matches ? "dark" : "light");
  }

  #goToMatch(by) {
    this.#tab.takeFocus();
    const box = this.scene.matches?.step(by);
    if (box) this.#tab.goTo?.(box);
  }

  // On the function at the cursor, or else on the chosen one.
  #filter(name) {
    const isInUse = this.view.tab === "code" || byId("stage").contains(document.activeElement);
    const cursor = isInUse ? this.#tab.cursor : null;
    const entry = cursor?.entry ?? this.profile.functions[this.scene.marked];
    if (entry && isCode(entry)) this.change(toggled(this.view, name, entry.name));
  }

  // Runs `work` only if its inputs differ from last time's, and gives its latest result.
  #part(name, inputs, work) {
    const latest = this.#latest.get(name);
    if (latest?.inputs.every((input, n) => input === inputs[n])) return latest.result;
    const result = work();
    this.#latest.set(name, { inputs, result });
    return result;
  }

  // Likewise for `work` that only computes. It keeps the one before too, which removing a filter or
  // Back returns to.
  #computed(name, inputs, work) {
    const known = this.#recent.get(name) ?? [];
    const isSame = (each) => each.inputs.every((input, n) => input === inputs[n]);
    const found = known.find(isSame) ?? { inputs, result: work() };
    this.#recent.set(name, [found, ...known.filter((each) => each !== found).slice(0, 1)]);
    return found.result;
  }

  // What the view makes of the profile.
  #sceneNow() {
    const { view } = this;
    const { event, process, thread, range, search } = view;
    const part = this.#part.bind(this);
    const byMethod = view.colour === "method" && !this.profile.summed;
    const painter = part("paint", [this.#theme, byMethod], () => {
      useTheme(this.#theme);
      return new Painter(this.hues, byMethod);
    });
    const filters = JSON.stringify([view.focus, view.hide, view.only]);
    const profile = this.#computed("filtered", [filters], () => filtered(this.profile, view));
    const choice = [profile, event, process, thread, String(range)];
    const chosen = this.#computed("chosen", choice, () => {
      const compared = profile.comparison && new Compared(profile, view);
      return Object.assign(new Chosen(profile, view), { compared });
    });
    const graph = this.#computed(
      "graph",
      [chosen, view.invert],
      () => new Graph(chosen, view.invert),
    );
    const found = part("found", [search], () => functionsFound(profile, search));
    const matches = part("matches", [graph, found], () => found && new Matches(graph, found));
    const [focus, marked] = [graph.at(view.zoom), profile.byKey.get(view.function)];
    return { view, chosen, graph, focus, painter, found, matches, marked };
  }

  #show() {
    this.scene = this.#sceneNow();
    const { view, chosen, painter, found, marked } = this.scene;
    const { event, process, thread, sort } = view;
    const { change } = this;
    const part = this.#part.bind(this);
    this.#showControls();
    part("summary", [chosen], () => this.#showSummary(chosen));
    part("legend", [chosen, painter, !found], () => showLegend(chosen, painter, Boolean(found)));
    if (view.panel === "trust") {
      part("trust", [chosen, painter], () => showTrust(chosen, view, painter, change));
    } else {
      part("table", [chosen, found, sort, painter], () =>
        (chosen.compared ? showChanges : showFunctions)(chosen, found, sort, painter, change),
      );
      part("details", [chosen, marked, view.lineSort, painter], () =>
        showDetails(chosen, marked, view, painter, change),
      );
      markFunction(view.function);
    }
    // The canvases come last, so that the page is laid out only once for them.
    const kept = JSON.stringify([view.focus, view.only]); // hiding a function keeps every sample
    part("lanes", [kept, event, process, thread, painter], () => {
      const threads = tasksOf(this.profile, this.sums, { event, process }, "thread");
      this.timeline.show(chosen, threads, thread, painter);
    });
    this.timeline.showRange(view.range);
    this.#tab.show(this.scene);
  }

  #showControls() {
    const { view, focus, matches } = this.scene;
    if (byId("search").value !== view.search) byId("search").value = view.search;
    const outcome = searchOutcome(matches, view.search);
    Object.assign(byId("matched"), { textContent: outcome, title: outcome });
    byId("steps").hidden = !matches?.weight;
    byId("colour").parentElement.hidden = this.profile.summed;
    byId("colour").value = view.colour;
    byId("invert").ariaPressed = view.invert;
    byId("reset").disabled = !focus.parent;
    for (const words of document.querySelectorAll("[data-inverted]")) {
      words.hidden = words.dataset.inverted !== String(view.invert);
    }
    for (const element of document.querySelectorAll("[data-tabs]")) {
      element.hidden = !element.dataset.tabs.split(" ").includes(view.tab);
    }
    for (const name in this.tabs) byId(`tab-${name}`).ariaPressed = view.tab === name;
    for (const name of ["functions", "trust"]) {
      byId(name).hidden = view.panel !== name;
      byId(`tab-${name}`).ariaPressed = view.panel === name;
    }
  }

  #showSummary(chosen) {
    const { profile, view } = this;
    const event = view.event && view.event !== chosen.unit ? ` of ${view.event}` : "";
    const [from, to] = view.range ?? [0, profile.duration];
    const time = profile.duration ? ` in ${seconds(to - from)}` : "";
    const summary = profile.comparison ? "" : `${chosen.amount(chosen.weight)}${event}${time}`;
    Object.assign(byId("summary"), { textContent: summary, title: summary });
    byId("unit").textContent = chosen.unit === "ns" ? "time" : chosen.unit;
    showBadge(chosen);
    showMenus(chosen, view);
    showChips(chosen, view, this.change);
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
    const [data, uses] = await Promise.all([
      unpack(byId("profile").textContent),
      jsonIn(byId("uses").textContent),
    ]);
    const profile = profileOf(data, new Map(Object.entries(uses)));
    byId("page").hidden = false;
    byId("loading").hidden = true;
    const { tabs } = new Viewer(profile);
    requestAnimationFrame(() =>
      setTimeout(() => {
        performance.mark("drawn");
        tabs.code?.prepare();
      }),
    );
  } catch (error) {
    byId("page").hidden = true;
    byId("loading").hidden = false;
    byId("loading").textContent = `This page is damaged, or the browser is too old (${error}).`;
    throw error;
  }
});
