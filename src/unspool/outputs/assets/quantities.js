// Figures as the tables of the command have them, for the SVG and the page.

// As Python rounds for the table: 0.125 is 0.12, where toFixed gives 0.13.
export function withTwoDecimals(number) {
  return ((number * 8) % 4 === 1 ? number - 0.001 : number).toFixed(2);
}

// As `quantity` in outputs/quantities.py.
export function quantity(value, multiples) {
  const { size, symbol } = multiples.find(({ size }) => value >= size) ?? { size: 1, symbol: "" };
  if (size === 1) return `${value.toLocaleString("en")} ${symbol}`.trim();
  const scaled = value / size;
  return `${scaled < 100 ? withTwoDecimals(scaled) : scaled.toFixed(1)} ${symbol}`;
}
