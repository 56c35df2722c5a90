// Reads what outputs/columns.py wrote.

export async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  // Unlike a Blob's, a Response's bytes do not pass through the browser's main process.
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function addPlane(column, plane, factor) {
  for (let n = 0; n < column.length; n++) column[n] += plane[n] * factor;
}

// A column of one plane is that plane itself.
function fromPlanes(bytes, length, planes) {
  if (!planes) return new Uint8Array(length);
  const lowest = bytes.subarray(0, length);
  if (planes === 1) return lowest;
  const column = new (planes === 2 ? Uint16Array : planes === 3 ? Int32Array : Float64Array)(
    lowest,
  );
  for (let plane = 1; plane < planes; plane++) {
    addPlane(column, bytes.subarray(plane * length), 256 ** plane);
  }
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
