// Bags of word and character n-grams.

import { eachNgram, indexOf, modulo } from "./hashes.mjs";

/** @typedef {import("./hashes.mjs").Word} Word */
/** @typedef {{columns: number[], values: number[]}} Vector the columns that are not 0, and their values */

/** Rounds as NumPy rounds float32, with ties to the even digit. @type {(value: number, decimals: number) => number} */
function rounded(value, decimals) {
  const scaled = Math.fround(Math.fround(value) * 10 ** decimals);
  return (Math.abs(scaled % 1) === 0.5 ? 2 * Math.round(scaled / 2) : Math.round(scaled)) / 10 ** decimals;
}

/** @type {(sequences: Word[][], order: number) => Set<string>} */
export function distinctNgrams(sequences, order) {
  const found = new Set();
  for (const words of sequences) eachNgram(words, order, (low, high) => found.add(`${low} ${high}`));
  return found;
}

/**
 * @param {any} block
 * @param {number} [place] for a block of character n-grams, where it keeps each word's columns
 * @returns {(words: Word[]) => Vector}
 */
export function bagOf({ options, state, width }, place) {
  /** @type {number[][]} */
  const [orders, buckets] = [state.orders ?? options.orders, state.buckets ?? options.buckets];
  const firsts = orders.map((_, n) => (buckets.length > 1 ? buckets.slice(0, n).reduce((a, b) => a + b, 0) : 0));
  const find = state.keys && indexOf(state.keys);
  const { values: rule, signed, decimals } = options;
  const idf = rule === "tfidf" ? state.idf : null;
  const counts = new Float64Array(width);

  /**
   * Returns each n-gram's column from 1, negated if it counts as -1, or 0 if it is skipped.
   * @type {(words: Word[], only?: number) => number[]}
   */
  function columnsOf(words, only) {
    /** @type {number[]} */
    const found = [];
    for (let n = only ?? 0; n <= (only ?? orders.length - 1); n++) {
      const size = buckets[n] ?? buckets[0];
      eachNgram(words, orders[n], (low, high) => {
        const position = find ? find(low, high) : 0;
        const column = 1 + (size && position >= 0 ? firsts[n] + modulo(low, high, size) : position);
        found.push(signed && high < 0 ? -column : column);
      });
    }
    return found;
  }

  return (words) => {
    /** @type {Vector} */
    const { columns, values } = { columns: [], values: [] };
    let [total, skipped] = [0, 0];

    /** @type {(found: number[], amount: number) => void} */
    function count(found, amount) {
      total += found.length;
      for (const each of found) {
        const column = Math.abs(each) - 1;
        if (!each) skipped++;
        else if ((counts[column] += each > 0 ? amount : -amount) === amount * Math.sign(each)) columns.push(column);
      }
    }

    if (rule === "per_distinct") {
      const sequences = place === undefined ? [words] : words.map((word) => word.spelt());
      orders.forEach((order, n) => {
        const amount = 1 / distinctNgrams(sequences, order).size;
        for (const each of sequences) count(columnsOf(each, n), amount);
      });
    } else if (place === undefined) count(columnsOf(words), 1);
    else for (const word of words) count((word.columns[place] ??= columnsOf(word.spelt())), 1);

    const isUnit = rule === "unit" || rule === "tfidf";
    let squares = skipped * (state.unknown_idf ?? 0) ** 2;
    for (const column of columns) {
      let value = counts[column];
      counts[column] = 0; // so a column that is listed twice, since its signs cancelled for a while, counts once
      if (isUnit) value = (value > 1 ? 1 + Math.log(value) : 1) * (idf ? idf[column] : 1);
      values.push(rule === "binary" ? 1 : value);
      squares += value * value;
    }
    const divisor = isUnit ? Math.sqrt(squares) : rule === "mean" ? total : 1;
    for (let i = 0; i < values.length; i++)
      values[i] = decimals ? rounded(values[i] / divisor, decimals) : values[i] / divisor;
    return { columns, values };
  };
}
