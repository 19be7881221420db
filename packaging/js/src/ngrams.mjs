// Bags of word and character n-grams.

import { hashesOf, Index, modulo } from "./hashes.mjs";

/** @typedef {import("./hashes.mjs").Word} Word */
/** @typedef {{columns: Int32Array, values: Float64Array}} Vector the columns that are not 0, and their values */

/** @type {(values: ArrayLike<number>) => Vector} */
export const dense = (values) => ({ columns: Int32Array.from(values, (_, i) => i), values: Float64Array.from(values) });

/** Rounds as NumPy rounds float32, with ties to the even digit. @type {(value: number, decimals: number) => number} */
function rounded(value, decimals) {
  const scaled = Math.fround(Math.fround(value) * 10 ** decimals);
  return (Math.abs(scaled % 1) === 0.5 ? 2 * Math.round(scaled / 2) : Math.round(scaled)) / 10 ** decimals;
}

/** @type {(sequences: Word[][], order: number) => Set<string>} */
export function distinctNgrams(sequences, order) {
  const found = new Set();
  for (const words of sequences) {
    const hashes = hashesOf(words, order);
    for (let i = 0; i + order <= words.length; i++) found.add(`${hashes[2 * i]} ${hashes[2 * i + 1]}`);
  }
  return found;
}

/**
 * @param {any} block
 * @param {boolean} [isOfCharacters]
 * @returns {(words: Word[]) => Vector} Its next call overwrites the vector.
 */
export function bagOf({ options, state }, isOfCharacters) {
  /** @type {number[][]} */
  const [orders, buckets] = [state.orders ?? options.orders, state.buckets ?? options.buckets];
  const firsts = orders.map((_, n) => (buckets.length > 1 ? buckets.slice(0, n).reduce((a, b) => a + b, 0) : 0));
  /** @type {Index | undefined} */
  const index = state.keys && new Index(state.keys);
  const { values: rule, signed, decimals } = options;
  const room = { columns: new Int32Array(512), values: new Float64Array(512) };
  const unknown = (state.unknown_idf ?? 0) ** 2;
  const [idf, isUnit] = [rule === "tfidf" ? state.idf : null, rule === "unit" || rule === "tfidf"];

  /**
   * Returns each n-gram's column from 1, negated if it counts as -1, or 0 if it is skipped.
   * @type {(words: Word[], only?: number) => number[]}
   */
  function columnsOf(words, only) {
    const found = [];
    for (let n = only ?? 0; n <= (only ?? orders.length - 1); n++) {
      const size = buckets[n] ?? buckets[0];
      const count = words.length - orders[n] + 1;
      const hashes = hashesOf(words, orders[n]);
      index?.prefetch(hashes, count);
      for (let i = 0; i < 2 * count; i += 2) {
        const position = index ? index.find(hashes[i], hashes[i + 1]) : 0;
        const column = 1 + (size && position >= 0 ? firsts[n] + modulo(hashes[i], hashes[i + 1], size) : position);
        found.push(signed && column && hashes[i + 1] < 0 ? -column : column);
      }
    }
    return found;
  }

  return (words) => {
    const [lists, amounts] = /** @type {[number[][], number[]]} */ ([[], []]);
    if (rule === "per_distinct") {
      const sequences = isOfCharacters ? words.map((word) => word.spelt()) : [words];
      orders.forEach((order, n) => {
        lists.push(sequences.flatMap((each) => columnsOf(each, n)));
        amounts.push(1 / distinctNgrams(sequences, order).size);
      });
    } else if (isOfCharacters) {
      for (const word of words) {
        if (word.owner !== room) [word.owner, word.columns] = [room, columnsOf(word.spelt())];
        lists.push(word.columns);
      }
    } else lists.push(columnsOf(words));

    const { columns, values, total, skipped } = tally(lists, amounts, room);
    let squares = skipped * unknown;
    if (isUnit) for (let i = 0; i < values.length; i++) if (values[i] > 1) values[i] = 1 + Math.log(values[i]);
    if (idf) for (let i = 0; i < values.length; i++) values[i] *= idf[columns[i]];
    for (let i = 0; i < values.length; i++) squares += values[i] * values[i];
    const factor = 1 / (isUnit ? Math.sqrt(squares) : rule === "mean" ? total : 1);
    for (let i = 0; i < values.length; i++) values[i] = rule === "binary" ? 1 : values[i] * factor;
    return { columns, values: decimals ? values.map((value) => rounded(value, decimals)) : values };
  };
}

let places = new Int32Array(1024);

/**
 * Counts the columns in lists from `columnsOf`. Each adds its list's amount, or else 1.
 * @param {number[][]} lists
 * @param {number[]} amounts
 * @param {Vector} room for the result, which grows as it must
 */
function tally(lists, amounts, room) {
  const total = lists.reduce((sum, list) => sum + list.length, 0);
  // A hash table of the text's own size stays in the processor's cache, as an array of all the columns would not.
  const mask = -1 >>> Math.clz32(2 * total + 1);
  places = places.length > mask ? places.fill(0, 0, mask + 1) : new Int32Array(mask + 1);
  if (room.values.length < total) [room.columns, room.values] = [new Int32Array(total), new Float64Array(total)];
  const { columns, values } = room;
  let size = 0;
  let skipped = 0;
  for (let n = 0; n < lists.length; n++) {
    const list = lists[n];
    const amount = n < amounts.length ? amounts[n] : 1;
    for (let i = 0; i < list.length; i++) {
      const column = Math.abs(list[i]) - 1;
      if (column < 0) skipped++;
      else {
        let slot = (Math.imul(column, 0x2545f491) >>> 8) & mask;
        while (places[slot] && columns[places[slot] - 1] !== column) slot = (slot + 1) & mask;
        if (!places[slot]) {
          columns[size] = column;
          values[size] = 0;
          places[slot] = ++size;
        }
        values[places[slot] - 1] += list[i] > 0 ? amount : -amount;
      }
    }
  }
  return { columns: columns.subarray(0, size), values: values.subarray(0, size), total, skipped };
}
