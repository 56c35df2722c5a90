// Names of functions, as both flame graphs shorten them and search them.

export function fitted(name, pixels, characterWidth) {
  const room = Math.floor((pixels - 6) / characterWidth);
  if (room < 3) return "";
  return name.length <= room ? name : `${name.slice(0, room - 1)}…`;
}

// Text is a regular expression, unless it is part of a name, as "[vdso]" or "operator(" may be.
// Spaces around it, as come with a pasted name, do not count.
export function matcher(search, named) {
  const text = search.trim();
  if (!text) return () => false;
  const lower = text.toLowerCase();
  const holds = (name) => name.toLowerCase().includes(lower);
  if (patternProblem(text) || named.some(({ name }) => holds(name))) return holds;
  const pattern = new RegExp(text, "i");
  return (name) => pattern.test(name);
}

// Why the text is no regular expression, such as "unterminated group". Empty if it is one.
export function patternProblem(search) {
  try {
    new RegExp(search.trim(), "i");
    return "";
  } catch ({ message }) {
    return message.split(": ").at(-1).toLowerCase(); // Chromium first repeats the pattern
  }
}
