// The Code tab: a function's source beside its instructions. Choosing in one marks the other.

import { Annotation, bodiesOf, hottestFirst, NO_BODY, nodesWithInlined } from "./annotation.js";
import { arrowsOver, fileName, instructionRow, sourceRow } from "./coderows.js";
import { byId, grouped, make, onKeys, percent } from "./dom.js";
import { Listings } from "./listings.js";
import { isCode } from "./profile.js";
import { Rows } from "./rows.js";

const largest = (costs) => ({
  self: costs.reduce((most, { self = 0 }) => Math.max(most, self), 0),
  total: costs.reduce((most, { total = 0 }) => Math.max(most, total), 0),
});

export class CodeView {
  #listings = new Listings(byId("listings"));
  #wanted = null; // what is being shown, or is on its way
  #line = null; // the chosen one
  #marked = new Set(); // its instructions
  #hottest = [];

  constructor(change) {
    this.change = change;
    this.source = new Rows(byId("source"), {
      rowOf: (n) => sourceRow(this.annotation, this.annotation.lines[n], this.most.source),
      choose: (n) => this.#chooseLine(n),
      decorate: (first) => this.#nameSection(first),
    });
    this.machine = new Rows(byId("machine"), {
      rowOf: (row) => this.#instructionRow(row),
      choose: (row) => this.#chooseInstruction(row),
      decorate: (first, end) =>
        this.annotation?.body && arrowsOver(this.annotation.body, first, end, this.machine.cursor),
    });
    onKeys(byId("source"), { "*": () => this.#nextHottestLine() });
    onKeys(byId("machine"), {
      Enter: () => this.#follower(this.machine.cursor)?.(),
      "*": () => this.#nextHottestInstruction(),
    });
    byId("body").addEventListener("change", ({ target }) => change({ copy: target.value }));
  }

  // With no function chosen, it shows the one that spends most itself.
  show({ chosen, marked, view }) {
    const { functions } = chosen.profile;
    const own = (most, row) =>
      isCode(functions[row.id]) && row.self > (most?.self ?? 0) ? row : most;
    const id = marked ?? chosen.costs.reduce(own, null)?.id;
    const [before, number] = [this.#wanted, view.copy ? Number(view.copy) : undefined];
    if (before?.chosen === chosen && before.id === id && before.number === number) return;
    // A trace's instructions are counted over its whole run, which no filter can narrow.
    const isFiltered = view.focus.length + view.hide.length + view.only.length > 0;
    const hasCounts = !isFiltered && view.event === "instructions" && !view.process && !view.thread;
    this.#load({ chosen, id, hasCounts, number });
  }

  // In a quiet moment, since the first piece holds the dearest functions, which are also large.
  async prepare() {
    if ((await this.#listings.index())?.bodies.length) await this.#listings.body(0);
  }

  // The function that is shown, for the keys that filter.
  get cursor() {
    return { entry: this.#wanted?.chosen.profile.functions[this.#wanted.id] };
  }

  // To a match of the search.
  goTo({ entry }) {
    if (isCode(entry)) this.change({ function: entry.key }, "going to matches");
  }

  takeFocus() {
    byId(byId("code").classList.contains("has-lines") ? "source" : "machine").focus();
  }

  async #load(wanted) {
    this.#wanted = wanted;
    byId("code").ariaBusy = true;
    const { chosen, id } = wanted;
    const entry = chosen.profile.functions[id];
    const index = await this.#listings.index();
    const all = entry && isCode(entry) ? nodesWithInlined(chosen, id) : new Int32Array();
    const bodies = bodiesOf(chosen, all, index);
    const cost = bodies.find((each) => each.id === wanted.number) ?? bodies[0];
    const number = cost?.id ?? NO_BODY;
    const body = number === NO_BODY ? null : await this.#listings.body(number);
    if (this.#wanted !== wanted) return;
    const { frame } = chosen.profile.tree;
    const nodes = all.filter((node) => (index?.frameBody[frame[node]] ?? NO_BODY) === number);
    const before = this.annotation;
    this.annotation = cost && new Annotation({ ...wanted, nodes, body, index });
    this.#showHeading(wanted, index, bodies, cost);
    this.#showRows(before);
    byId("code").ariaBusy = false;
  }

  #showHeading({ chosen, id, hasCounts }, index, bodies, cost) {
    const { annotation } = this;
    const entry = chosen.profile.functions[id];
    Object.assign(byId("code-name"), { textContent: entry?.name ?? "", title: entry?.name ?? "" });
    const share = (weight) => percent(weight, chosen.weight);
    const inlinedToo = annotation?.lines.slice(1).some(({ inlined }) => inlined);
    byId("code-cost").textContent = cost
      ? `self ${share(cost.self)}${inlinedToo ? " with inlined code" : ""} · total ${share(cost.total)}`
      : "";
    const options = bodies.map((each) => {
      const name = each.id === NO_BODY ? "no instructions" : index.bodies[each.id].name;
      const isOwn = `${name}.`.startsWith(`${entry.name}.`); // or a part of it, such as .cold
      const where = each.id === NO_BODY || isOwn ? "" : "in ";
      return make("option", { value: each.id }, `${where}${name} · ${share(each.total)}`);
    });
    byId("body").replaceChildren(...options);
    byId("body").value = cost?.id;
    byId("body").hidden = bodies.length < 2 && !(annotation?.isInlined && annotation.body);
    byId("code-notes").textContent = annotation
      ? codeNotes(annotation, entry, index, hasCounts).join(" ")
      : whyNoCode(chosen, id);
  }

  #showRows(before) {
    const { annotation, source, machine } = this;
    const { body, lines = [], costs = new Map() } = annotation ?? {};
    const { classList, style } = byId("code");
    classList.toggle("has-lines", lines.length > 0);
    classList.toggle(
      "has-text",
      lines.some(({ text }) => text !== undefined),
    );
    classList.toggle("has-instructions", Boolean(body));
    classList.toggle("has-times", Boolean(body && annotation.chosen.profile.exact));
    style.setProperty("--digits", body ? body.addressOf(body.texts.length - 1).length : 0);
    style.setProperty(
      "--columns",
      lines.reduce((most, { text = "" }) => Math.max(most, text.length), 0),
    );
    const mostTimes = [...costs.values()].reduce((most, { times = 0 }) => Math.max(most, times), 0);
    style.setProperty("--times-digits", Math.max("Times".length, grouped(mostTimes).length));
    this.most = { source: largest(lines), machine: largest([...costs.values()]) };
    this.#hottest = hottestFirst([...costs.keys()], (row) => costs.get(row));
    source.show(lines.length);
    machine.show(body?.texts.length ?? 0);
    // Another choice of samples does not lose the reader's place.
    if (body && before?.body === body && before.name === annotation.name) {
      this.#mark(source.cursor);
      machine.draw();
      source.draw();
      return;
    }
    source.pane.scrollTop = machine.pane.scrollTop = 0;
    source.cursor = machine.cursor = -1;
    this.#mark(-1);
    this.#nextHottestLine();
    if (machine.cursor < 0) this.#nextHottestInstruction();
    if (source.cursor < 0) source.draw();
    if (machine.cursor < 0) machine.draw();
  }

  // Above the source, once the section's own heading has scrolled away.
  #nameSection(first) {
    const section =
      first && this.annotation?.lines.findLast(({ isHeading }, n) => isHeading && n <= first);
    byId("section").textContent = section ? `${fileName(section.file)} · ${section.name}` : "";
  }

  #instructionRow(row) {
    const element = instructionRow(this.annotation, row, this.most.machine, this.#follower(row));
    element.classList.toggle("marked", this.#marked.has(row));
    return element;
  }

  // What goes to the target of a branch, or to the function that is called.
  #follower(row) {
    const { body, chosen } = this.annotation ?? {};
    if (body?.jumps[row]) return () => this.#chooseInstruction(row + body.jumps[row]);
    const name = body?.targets[row]?.replace(/(@plt|@got|\.cold)$/, "");
    const called =
      name && chosen.costs.find(({ id }) => chosen.profile.functions[id].name === name);
    if (!called || called.id === this.#wanted.id) return null;
    return () => this.change({ function: chosen.profile.functions[called.id].key });
  }

  #mark(n) {
    this.#line = this.annotation?.lines[n] ?? null;
    this.#marked = this.annotation?.instructionsOf(this.#line) ?? new Set();
  }

  #chooseLine(n) {
    this.#mark(n);
    this.source.goTo(n);
    const hottest = this.#hottest.find((row) => this.#marked.has(row));
    const [first = -1] = this.#marked;
    this.machine.goTo(hottest ?? first);
  }

  #chooseInstruction(row) {
    const lines = this.annotation.linesOf(row);
    const n = this.annotation.lines.indexOf(lines.includes(this.#line) ? this.#line : lines[0]);
    this.#mark(n);
    this.source.goTo(n);
    this.machine.goTo(row);
  }

  #nextHottestLine() {
    const lines = this.annotation?.lines ?? [];
    const ranked = hottestFirst(lines, (line) => line);
    const next = ranked[(ranked.indexOf(this.#line) + 1) % ranked.length];
    if (next) this.#chooseLine(lines.indexOf(next));
  }

  #nextHottestInstruction() {
    const ranked = this.#hottest;
    const next = ranked[(ranked.indexOf(this.machine.cursor) + 1) % ranked.length];
    if (next !== undefined) this.#chooseInstruction(next);
  }
}

function whyNoCode({ profile, weight }, id) {
  if (!profile.functions[id] || !weight) return "";
  if (!isCode(profile.functions[id])) return "It is no function, and has no code.";
  if (profile.hidden[id]) return "It is hidden: its cost goes to its callers.";
  return "It has no samples in this choice.";
}

// What is not shown, and why.
function codeNotes({ body, chosen, lines, unplaced }, { kernel }, index, hasCounts) {
  const notes = [];
  if (!body) {
    if (!index) notes.push("This page was written with no instructions.");
    else if (kernel) notes.push("The kernel's instructions are not shown.");
    else if (index.leftOut)
      notes.push("Its instructions are not in the page; try unspool annotate.");
    else notes.push("Its instructions are not known: it is in no binary that was found.");
  } else if (chosen.profile.exact && !(hasCounts && body.counts)) {
    notes.push("Instructions have counts only for the whole of a trace.");
  }
  if (unplaced) {
    notes.push(`${percent(unplaced, chosen.weight)} went through tail calls that are in no row.`);
  }
  if (body && lines.length && !lines.some(({ text }) => text !== undefined)) {
    const advice = index.withSource ? "was not found; give --source-dir" : "needs --with-source";
    notes.push(`The source text ${advice}.`);
  }
  return notes;
}
