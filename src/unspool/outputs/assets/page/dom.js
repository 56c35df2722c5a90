// Making elements and formatting figures. A string only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export const grouped = (number) => String(number).replace(/\B(?=(\d{3})+$)/g, ",");

// Rounding never turns some into none, or most into all.
export function percent(part, whole = 1) {
  const share = (100 * part) / (whole || 1);
  if (share > 0 && share < 0.05) return "<0.1%";
  return share < 100 && share >= 99.95 && part !== whole ? ">99.9%" : `${share.toFixed(1)}%`;
}

export function seconds(time, scale = time) {
  const [factor, unit] = scale >= 1 ? [1, "s"] : scale >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((time * factor).toFixed(2))} ${unit}`;
}

// An element whose background is a bar.
export function meter(tag, part, whole, properties = {}) {
  const element = make(tag, { className: "meter", ...properties }, percent(part, whole));
  element.style.setProperty("--share", `${(100 * part) / (whole || 1)}%`);
  return element;
}

// Clears the canvas and gives it this size in CSS pixels.
export function surface(canvas, width, height) {
  const [wide, high] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== wide || canvas.height !== high) {
    Object.assign(canvas, { width: wide, height: high });
  }
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return context;
}

// Once all else has changed, since it makes the browser lay the page out.
export const scrollToTop = (pane) => queueMicrotask(() => pane.scrollTo(0, 0));

// For a click that changes what lies under the pointer, which a double click's second would hit.
export function onSingleClick(element, action) {
  element.addEventListener("click", (event) => event.detail < 2 && action(event));
}

// Lets an element's keys run `actions`, by their names with "Shift+" before those of the arrows.
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const shifted = event.shiftKey && event.key.startsWith("Arrow");
    const action = actions[shifted ? `Shift+${event.key}` : event.key];
    const typed = event.key.length === 1 && event.target.matches("input, select");
    if (!action || typed || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    action(event);
  });
}
