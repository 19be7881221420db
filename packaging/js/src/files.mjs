// Reads a model's files and checks them. lingtext's docs/format.md specifies all that the files in this folder do.

const FORMAT = 3;
const SIGNED = 21; // the bytes of model.json that hold the CRC of the rest
const ARRAYS = {
  BOOL: Uint8Array,
  U8: Uint8Array,
  I8: Int8Array,
  U16: Uint16Array,
  I16: Int16Array,
  U32: Uint32Array,
  I32: Int32Array,
  F32: Float32Array,
  F64: Float64Array,
  I64: BigInt64Array,
  U64: Uint32Array, // these are hashes, and each is read as its low and its high half
};
const CRCS = Int32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});
const utf8 = new TextDecoder();

/** @param {Uint8Array} bytes */
function crc32(bytes) {
  let crc = -1;
  for (let i = 0; i < bytes.length; i++) crc = CRCS[(crc ^ bytes[i]) & 255] ^ (crc >>> 8);
  return (~crc >>> 0).toString(16).padStart(8, "0");
}

/** @type {(folder: string | URL, name: string) => Promise<Uint8Array>} */
async function bytesOf(folder, name) {
  const base = globalThis.document?.baseURI ?? globalThis.location?.href;
  const url = base || /^(https?|file):/i.test(`${folder}`) ? new URL(folder, base) : null;
  if (url) url.pathname = url.pathname.replace(/\/?$/, "/") + encodeURIComponent(name);
  try {
    if (url && (base || url.protocol !== "file:")) {
      // A cache could otherwise pair an old file with a new one.
      const response = await fetch(url, { cache: "no-cache" });
      if (!response.ok) throw new Error(`The server answered ${response.status}.`);
      return new Uint8Array(await response.arrayBuffer());
    }
    const files = "node:fs/promises"; // in a variable, so that bundlers leave it out
    return await (
      await import(/* webpackIgnore: true */ /* @vite-ignore */ files)
    ).readFile(url ?? `${folder}/${name}`);
  } catch (cause) {
    const reason = cause instanceof Error ? cause.message : cause;
    throw new Error(`Cannot read ${name} in ${folder}, which must be a folder from lingtext export. ${reason}`, {
      cause,
    });
  }
}

/**
 * Returns model.json with its arrays in place. A matrix is an array that has a `shape`, or the parts of a sparse one.
 * @param {string | URL} folder
 * @returns {Promise<any>}
 */
export async function readModel(folder) {
  const damaged = (/** @type {string} */ name) =>
    new Error(`${name} in ${folder} is damaged: it has changed since it was saved.`);
  const bytes = await bytesOf(folder, "model.json");
  const start = utf8.decode(bytes.subarray(0, 100));
  const format = Number(/"format": *(\d+)/.exec(start)?.[1]);
  if (format > FORMAT) throw new Error(`${folder} has format ${format}, and this runtime reads ${FORMAT}. Upgrade it.`);
  if (format < FORMAT) throw new Error(`${folder} has format ${format}. Export it again with today's lingtext.`);
  if (!start.startsWith(`{"crc32": "${crc32(bytes.subarray(SIGNED))}",`)) throw damaged("model.json");
  const model = JSON.parse(utf8.decode(bytes));
  const files = Object.entries(model.files).map(async ([name, digest]) => {
    const content = await bytesOf(folder, name.replace(/.*[/\\]/s, ""));
    if (content.length !== digest.bytes || crc32(content) !== digest.crc32) throw damaged(name);
    return [name, content];
  });
  return withArrays(model, tensorsIn(Object.fromEntries(await Promise.all(files))["weights.safetensors"]));
}

/** @param {Uint8Array} bytes of a safetensors file */
function tensorsIn(bytes) {
  const start = 8 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const header = JSON.parse(utf8.decode(bytes.subarray(8, start)));
  return (/** @type {string} */ name) => {
    const {
      dtype,
      shape,
      data_offsets: [from, to],
    } = header[name];
    const Typed = ARRAYS[/** @type {keyof typeof ARRAYS} */ (dtype)] ?? Uint8Array;
    const array = new Typed(
      /** @type {ArrayBuffer} */ (new Uint8Array(bytes.subarray(start + from, start + to)).buffer),
    );
    return Object.assign(array instanceof BigInt64Array ? Float64Array.from(array, Number) : array, { shape });
  };
}

/** @type {(node: any, tensor: (name: string) => unknown) => any} */
function withArrays(node, tensor) {
  if (Array.isArray(node)) return node.map((each) => withArrays(each, tensor));
  if (typeof node !== "object" || !node) return node;
  if ("$array" in node) return tensor(node.$array);
  if ("$strings" in node) return null; // the spellings of n-grams, which prediction does not need
  const parts = Object.fromEntries(Object.entries(node).map(([key, value]) => [key, withArrays(value, tensor)]));
  if (!("$int8" in parts)) return parts;
  const { $int8: bytes, steps } = parts;
  const values = new Float32Array(bytes.length);
  const run = steps.shape.at(-1) === 1 ? bytes.length / steps.length : 1; // the values that share a step
  for (let i = 0; i < values.length; i++) values[i] = bytes[i] * steps[Math.floor(i / run) % steps.length];
  return Object.assign(values, { shape: bytes.shape });
}
