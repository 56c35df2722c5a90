// Names of functions, as both flame graphs shorten them and search them.

export function fitted(name, pixels, characterWidth) {
  const room = Math.floor((pixels - 6) / characterWidth);
  if (room < 3) return "";
  return name.length <= room ? name : `${name.slice(0, room - 1)}…`;
}

// Text is a regular expression, unless it is part of a name, as "[vdso]" or "operator(" may be.
export function matcher(text, named) {
  const lower = text.toLowerCase();
  const holds = (name) => name.toLowerCase().includes(lower);
  if (named.some(({ name }) => holds(name))) return holds;
  try {
    const pattern = new RegExp(text, "i");
    return (name) => pattern.test(name);
  } catch {
    return holds;
  }
}
