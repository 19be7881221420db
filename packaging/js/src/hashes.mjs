// The 64-bit hashes of words and n-grams. Each is held as a low and a high half, since BigInt would be far slower.

const utf8 = new TextEncoder();
let bytes = new Uint8Array(256);
let low = 0;
let high = 0;

/** Multiplies the hash by a constant. @type {(byLow: number, byHigh: number) => void} */
function multiply(byLow, byHigh) {
  const a = low & 0xffff,
    b = low >>> 16,
    c = byLow & 0xffff,
    d = byLow >>> 16;
  const first = (Math.imul(b, c) + (Math.imul(a, c) >>> 16)) | 0;
  const second = (Math.imul(a, d) + (first & 0xffff)) | 0;
  high = (Math.imul(b, d) + (first >>> 16) + (second >>> 16) + Math.imul(low, byHigh) + Math.imul(high, byLow)) | 0;
  low = Math.imul(low, byLow);
}

/** @type {(nextLow: number, nextHigh: number) => void} */
function mix(nextLow, nextHigh) {
  multiply(0x7f4a7c15, 0x9e3779b9 | 0);
  const sum = (low + nextLow) | 0;
  high = (high + nextHigh + (sum >>> 0 < low >>> 0 ? 1 : 0)) | 0;
  low = sum ^ high;
  multiply(0x6659fd93, 0xd6e8feb8 | 0);
  low ^= high;
}

export class Word {
  /** @param {string} text */
  constructor(text) {
    if (bytes.length < 3 * text.length) bytes = new Uint8Array(3 * text.length);
    const { written } = utf8.encodeInto(text, bytes);
    [low, high] = [0x84222325 | 0, 0xcbf29ce4 | 0];
    for (let i = 0; i < written; i++) {
      low ^= bytes[i];
      multiply(0x1b3, 0x100);
    }
    mix(0, 0);
    this.text = text;
    this.low = low;
    this.high = high;
    /** The columns of its character n-grams, by the number of the block that has asked. @type {number[][]} */
    this.columns = [];
  }

  /** Returns its characters as words, with a space at either end. */
  spelt() {
    return Array.from(
      ` ${this.text} `,
      (character) => (CHARACTERS[character.codePointAt(0) ?? 0] ??= new Word(character)),
    );
  }
}

/** @type {Word[]} */
const CHARACTERS = new Array(0x500);

/**
 * Calls `visit` with each n-gram's hash.
 * @type {(words: Word[], order: number, visit: (low: number, high: number) => void) => void}
 */
export function eachNgram(words, order, visit) {
  for (let i = 0; i + order <= words.length; i++) {
    ({ low, high } = words[i]);
    for (let j = i + 1; j < i + order; j++) mix(words[j].low, words[j].high);
    visit(low, high);
  }
}

/** Returns a function that gives a hash's position among the keys, or -1. @param {Uint32Array[]} arrays */
export function indexOf(arrays) {
  const keys = new Int32Array(arrays.reduce((size, array) => size + array.length, 0));
  arrays.reduce((at, array) => (keys.set(array, at), at + array.length), 0);
  const mask = 2 ** Math.ceil(Math.log2(keys.length + 1)) - 1;
  const slots = new Int32Array(mask + 1).fill(-1);
  for (let i = 0; i < keys.length; i += 2) {
    let slot = keys[i] & mask;
    while (slots[slot] >= 0) slot = (slot + 1) & mask;
    slots[slot] = i;
  }
  return (/** @type {number} */ keyLow, /** @type {number} */ keyHigh) => {
    for (let slot = keyLow & mask, i; (i = slots[slot]) >= 0; slot = (slot + 1) & mask) {
      if (keys[i] === keyLow && keys[i + 1] === keyHigh) return i >> 1;
    }
    return -1;
  };
}

/** @type {(keyLow: number, keyHigh: number, buckets: number) => number} */
export function modulo(keyLow, keyHigh, buckets) {
  const top = (((keyHigh >>> 0) % buckets) * 0x10000 + (keyLow >>> 16)) % buckets;
  return (top * 0x10000 + (keyLow & 0xffff)) % buckets;
}
