// The 64-bit hashes of words and n-grams. Each is held as a low and a high half, since BigInt would be far slower.

const utf8 = new TextEncoder();
let bytes = new Uint8Array(256);
/** @type {number[]} */
const NONE = [];
let hashes = new Int32Array(256);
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
    low = 0x84222325 | 0;
    high = 0xcbf29ce4 | 0;
    for (let i = 0; i < written; i++) {
      low ^= bytes[i];
      multiply(0x1b3, 0x100);
    }
    mix(0, 0);
    this.text = text;
    this.low = low;
    this.high = high;
    /** The columns of its character n-grams in the block that has last asked, which is `owner`. @type {number[]} */
    this.columns = NONE;
    /** @type {unknown} */
    this.owner = null;
  }

  /** Returns its characters as words, with a space at either end. */
  spelt() {
    const found = [];
    for (const each of ` ${this.text} `) found.push((CHARACTERS[each.codePointAt(0) ?? 0] ??= new Word(each)));
    return found;
  }
}

/** @type {Word[]} */
const CHARACTERS = new Array(0x500);

/**
 * Returns the hashes of the n-grams of one order, each as its low and its high half. The next call overwrites them.
 * @type {(words: Word[], order: number) => Int32Array}
 */
export function hashesOf(words, order) {
  if (hashes.length < 2 * words.length) hashes = new Int32Array(4 * words.length);
  for (let i = 0; i + order <= words.length; i++) {
    low = words[i].low;
    high = words[i].high;
    for (let j = i + 1; j < i + order; j++) mix(words[j].low, words[j].high);
    hashes[2 * i] = low;
    hashes[2 * i + 1] = high;
  }
  return hashes;
}

/** Finds a hash's position among some keys. */
export class Index {
  /** @param {Uint32Array[]} arrays */
  constructor(arrays) {
    const size = arrays.reduce((sum, array) => sum + array.length, 0);
    this.mask = 2 ** Math.ceil(Math.log2(0.75 * size + 2)) - 1;
    // A slot has the two halves of its key and its position from 1, so that a search waits for memory only once.
    this.slots = new Int32Array(3 * (this.mask + 1));
    this.touched = 0;
    let position = 0;
    for (const keys of arrays) {
      for (let i = 0; i < keys.length; i += 2) {
        const at = this.placeOf(keys[i] | 0, keys[i + 1] | 0);
        this.slots[at] = keys[i];
        this.slots[at + 1] = keys[i + 1];
        this.slots[at + 2] = ++position;
      }
    }
  }

  /** @type {(keyLow: number, keyHigh: number) => number} */
  placeOf(keyLow, keyHigh) {
    const { slots, mask } = this;
    for (let slot = keyLow & mask; ; slot = (slot + 1) & mask) {
      if (!slots[3 * slot + 2] || (slots[3 * slot] === keyLow && slots[3 * slot + 1] === keyHigh)) return 3 * slot;
    }
  }

  /**
   * Reads the slots of some hashes, so that the waits for them overlap.
   * @type {(keys: Int32Array, count: number) => void}
   */
  prefetch(keys, count) {
    let sum = 0;
    for (let i = 0; i < count; i++) sum |= this.slots[3 * (keys[2 * i] & this.mask) + 1];
    this.touched = sum;
  }

  /** Returns the position, or -1. @type {(keyLow: number, keyHigh: number) => number} */
  find(keyLow, keyHigh) {
    return this.slots[this.placeOf(keyLow, keyHigh) + 2] - 1;
  }
}

/** @type {(keyLow: number, keyHigh: number, buckets: number) => number} */
export function modulo(keyLow, keyHigh, buckets) {
  const top = (((keyHigh >>> 0) % buckets) * 0x10000 + (keyLow >>> 16)) % buckets;
  return (top * 0x10000 + (keyLow & 0xffff)) % buckets;
}
