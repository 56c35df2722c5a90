// Reads what outputs/page_code.py wrote, a piece at a time.

import { inflated } from "./unpack.js";

export const jsonIn = async (base64) =>
  JSON.parse(new TextDecoder().decode(await inflated(base64)));

// A body is one function's machine code, with a row for each instruction.
class Body {
  #offsets = [0];

  constructor(fields) {
    Object.assign(this, fields);
    for (const gap of this.gaps) this.#offsets.push(this.#offsets.at(-1) + gap);
    this.arrows = [];
    this.landings = new Set();
    let branches = 0;
    for (let from = 0; from < this.jumps.length; from++) {
      if (!this.jumps[from]) continue;
      const [to, lane] = [from + this.jumps[from], this.lanes[branches++]];
      this.landings.add(to);
      if (lane >= 0) this.arrows.push({ from, to, lane });
    }
  }

  // An address can be too large for a Number.
  addressOf(row) {
    return (BigInt(`0x${this.start}`) + BigInt(this.#offsets[row])).toString(16);
  }

  // The line that a row comes from, and then each line that this was inlined at.
  *placesOf(row) {
    for (let place = this.rowPlace[row]; place >= 0; place = this.placeCaller[place]) {
      yield { ...this.sections[this.placeSection[place]], line: this.placeLine[place] };
    }
  }
}

export class Listings {
  #element;
  #texts;
  #pieces = new Map();
  #bodies = new Map();

  constructor(element) {
    this.#element = element;
  }

  #piece(number) {
    this.#texts ??= this.#element.textContent.split("\n");
    const text = this.#texts[number];
    if (!this.#pieces.has(number)) this.#pieces.set(number, text ? jsonIn(text) : null);
    return this.#pieces.get(number);
  }

  // Null in a page with no code.
  index() {
    return this.#piece(0);
  }

  async body(number) {
    const { piece, item } = (await this.index()).bodies[number];
    const fields = (await this.#piece(piece))[item];
    if (!this.#bodies.has(number)) this.#bodies.set(number, new Body(fields));
    return this.#bodies.get(number);
  }
}
