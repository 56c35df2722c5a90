import { fitted, matcher } from "./names.js";

const CHARACTER = 7.3; // pixels
const byId = (id) => document.getElementById(id);
const boxes = Array.from(byId("boxes").children, (element) => ({
  element,
  name: element.dataset.name,
  left: Number(element.dataset.left),
  weight: Number(element.dataset.weight),
  y: Number(element.getAttribute("y")),
}));
const root = boxes[0];
let focused = root;

function zoom(target) {
  focused = target;
  const pixels = byId("boxes").width.baseVal.value;
  for (const box of boxes) {
    const left = Math.max(box.left, target.left);
    const right = Math.min(box.left + box.weight, target.left + target.weight);
    box.element.classList.toggle("hidden", right <= left);
    if (right <= left) continue;
    const share = (right - left) / target.weight;
    box.element.classList.toggle("ancestor", box.y > target.y);
    box.element.setAttribute("x", `${(100 * (left - target.left)) / target.weight}%`);
    box.element.setAttribute("width", `${100 * share}%`);
    box.element.lastChild.textContent = fitted(box.name, share * pixels, CHARACTER);
  }
  byId("reset").disabled = target === root;
}

function search(text) {
  const matches = matcher(text, boxes);
  const found = boxes.filter((box) =>
    box.element.classList.toggle("match", text !== "" && box !== root && matches(box.name)),
  );
  // A match inside another, as in recursion, adds nothing.
  let covered = 0;
  let edge = 0;
  for (const box of found.sort((a, b) => a.left - b.left)) {
    const right = Math.max(edge, box.left + box.weight);
    covered += right - Math.max(edge, box.left);
    edge = right;
  }
  byId("matched").textContent = text && `Matched: ${((100 * covered) / root.weight).toFixed(2)}%`;
}

for (const box of boxes) {
  box.element.addEventListener("click", () => zoom(box));
  box.element.addEventListener("mouseover", () => {
    byId("status").textContent = box.element.firstChild.textContent;
  });
}
byId("search").addEventListener("input", (event) => search(event.target.value));
byId("reset").addEventListener("click", () => zoom(root));
window.addEventListener("resize", () => zoom(focused));
window.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    byId("search").value = "";
    search("");
    zoom(root);
  } else if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
zoom(root);
