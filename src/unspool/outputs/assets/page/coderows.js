// How a source line, an instruction and a branch's arrow look.

import { grouped, make } from "./dom.js";
import { CODE_ROW } from "./rows.js";

const SVG = "http://www.w3.org/2000/svg";
const ARROW_LANE = 6; // pixels
const ARROWS_WIDTH = 46; // for six lanes and an arrowhead, as in code.css

export const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

// The figure is a share of the profile, like every other. The bar is of `most`, or it would not show.
function costCell(chosen, weight, most) {
  const share = (100 * weight) / chosen.weight;
  const text = weight ? (share < 0.005 ? "<0.01%" : `${share.toFixed(2)}%`) : "";
  const cell = make(
    "span",
    { className: "meter", title: weight ? chosen.amount(weight) : "" },
    text,
  );
  cell.style.setProperty("--share", `${(100 * weight) / most || 0}%`);
  return cell;
}

// `most` has the largest `self` and `total` in the pane.
const costCells = (chosen, cost, most) =>
  ["self", "total"].map((field) => costCell(chosen, cost?.[field] ?? 0, most[field]));

export function sourceRow({ chosen }, row, most) {
  if (row.isHeading) {
    const doubt = row.doubtful && make("b", { className: "doubtful" }, " changed since the build?");
    const words = ` ${row.inlined ? "inlined, " : ""}in ${fileName(row.file)}`;
    const where = make("span", { className: "faint" }, words);
    const heading = make("span", {}, make("b", {}, row.name), where, doubt);
    return make("div", { className: "section", title: row.file }, heading);
  }
  return make(
    "div",
    {},
    ...costCells(chosen, row, most),
    make("span", { className: "number faint" }, String(row.line)),
    make("span", { className: "text" }, row.text),
  );
}

// `follow` goes to where the instruction leads, or is null if that is nowhere in the page.
export function instructionRow(annotation, row, most, follow) {
  const { body, chosen, costs } = annotation;
  const [cost, target, jump] = [costs.get(row), body.targets[row], body.jumps[row]];
  const leads = target ? `<${target}>` : jump && (jump > 0 ? "↓" : "↑");
  const link =
    leads && make(follow ? "button" : "span", { className: "target", tabIndex: -1 }, leads);
  if (link && follow) link.addEventListener("click", follow);
  const places = [...body.placesOf(row)];
  const named = ({ inlined, file, line }) =>
    `${fileName(file)}:${line || "?"}${inlined ? ` in ${inlined}, inlined at` : ""}`;
  const [innermost] = places;
  const origin =
    innermost && `${innermost.line || "?"}${innermost.inlined ? ` » ${innermost.inlined}` : ""}`;
  const recurs = "Recursion: what this call led to is counted at the outermost call";
  const element = make(
    "div",
    { className: annotation.isOwn(row) ? "" : "foreign" },
    ...costCells(chosen, cost, most),
    make("span", { className: "times" }, cost?.times && grouped(cost.times)),
    make("span", { className: "address faint" }, body.addressOf(row)),
    make("span", { className: "landing" }, body.landings.has(row) && "▸"),
    make(
      "span",
      { className: "text", title: `${body.texts[row]} ${target}`.trim() },
      `${body.texts[row]} `,
      link,
      cost?.recursions && make("b", { className: "again", title: recurs }, " ↻"),
    ),
    make("i", { className: "origin faint", title: places.map(named).join("\n") }, origin),
  );
  return element;
}

// The arrows that cross the rows from `first` to `end`. Those of the `cursor` stand out.
export function arrowsOver(body, first, end, cursor) {
  const picture = document.createElementNS(SVG, "svg");
  picture.style.top = `${first * CODE_ROW}px`;
  picture.style.height = `${(end - first) * CODE_ROW}px`;
  const y = (row) => (row - first + 0.5) * CODE_ROW;
  const crossing = body.arrows.filter(
    ({ from, to }) => Math.max(from, to) >= first && Math.min(from, to) < end,
  );
  for (const { from, to, lane } of crossing) {
    const path = document.createElementNS(SVG, "path");
    const x = ARROWS_WIDTH - 13.5 - lane * ARROW_LANE;
    path.setAttribute("d", `M${ARROWS_WIDTH - 3} ${y(from)}H${x}V${y(to)}H${ARROWS_WIDTH - 7}`);
    path.classList.toggle("followed", from === cursor || to === cursor);
    picture.append(path);
  }
  return picture;
}
