// Reads what outputs/columns.py wrote.

export async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  // Unlike a Blob's, a Response's bytes do not pass through the browser's main process.
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// Sets one byte of each number. It sees only bytes, so the browser compiles it just once.
function addPlane(bytes, first, size, plane) {
  for (let n = 0; n < plane.length; n++) bytes[first + n * size] = plane[n];
}

// In the narrowest array that holds it, which like every browser's is little-endian.
function fromPlanes(bytes, length, planes) {
  if (planes === 1) return bytes.subarray(0, length);
  const column = new (planes > 2 ? Uint32Array : Uint16Array)(length);
  const columnBytes = new Uint8Array(column.buffer);
  for (let n = 0; n < Math.min(planes, 4); n++) {
    addPlane(
      columnBytes,
      n,
      column.BYTES_PER_ELEMENT,
      bytes.subarray(n * length, (n + 1) * length),
    );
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
