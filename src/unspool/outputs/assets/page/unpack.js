// Reads what outputs/columns.py wrote.

async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function fromPlanes(bytes, length, planes) {
  const column = new Uint32Array(length);
  for (let plane = 0; plane < Math.min(planes, 4); plane++) {
    const start = plane * length;
    for (let n = 0; n < length; n++) column[n] |= bytes[start + n] << (8 * plane);
  }
  return planes > 4
    ? joined(column, fromPlanes(bytes.subarray(4 * length), length, planes - 4))
    : column;
}

function joined(low, high) {
  const column = new Float64Array(low);
  for (let n = 0; n < column.length; n++) column[n] += high[n] * 2 ** 32;
  return column;
}

// The tables, with each column as one more property.
export async function unpack(base64) {
  const bytes = await inflated(base64);
  let at = 4 + new DataView(bytes.buffer).getUint32(0, true);
  const data = JSON.parse(new TextDecoder().decode(bytes.subarray(4, at)));
  for (const [name, length, planes] of data.columns) {
    data[name] = fromPlanes(bytes.subarray(at), length, planes);
    at += length * planes;
  }
  return data;
}
