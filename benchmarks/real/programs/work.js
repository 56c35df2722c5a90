// Each of V8's tiers, its builtins and collector, and the thread pool's zlib and OpenSSL.
const crypto = require('crypto');
const zlib = require('zlib');

function fibonacci(n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

function step3(seed) {
  const words = Array.from({ length: 300 }, (_, n) => `${n * seed % 977}x${n / 7}`);
  words.sort((a, b) => a.length - b.length || (a < b ? -1 : 1));
  const counts = new Map(words.map((word) => [word.replace(/(\d+)x/, '$1'), word]));
  const text = JSON.stringify([...counts]);
  try { JSON.parse(text.slice(seed % 2)); } catch { seed++; }
  crypto.createHash('sha256').update(text).digest();
  return text + fibonacci(18);
}

function step2(seed) { return step3(seed) + step3(-seed); }

function step1(seed) {
  const text = step2(seed);
  if (process.cpuUsage().user < 1e6 * process.argv[2]) zlib.gzip(text, () => step1(seed + 1));
}

step1(1);
