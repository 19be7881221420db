// Turns a row into the vector of each block.

import { Word } from "./hashes.mjs";
import { bagOf, dense, distinctNgrams } from "./ngrams.mjs";

/** @typedef {import("./ngrams.mjs").Vector} Vector */
/** @typedef {ReturnType<typeof import("./words.mjs").readerOf>} Reader */
/** @typedef {{whole: Word[], parts: Word[][], cell: (column: string) => string}} Row `parts` are its text columns */

const MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"];
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/;
const LARGEST = 1e30;
const MOST_CROSSED = 100;
const TERMS = { orders: [1], buckets: [0], values: "tfidf" };

/** @type {(terms: string[]) => string[]} */
const filled = (terms) => (terms.length ? terms : ["(nothing)"]);
/** Trims as Python does. @type {(cell: string) => string} */
const trimmed = (cell) => /[^\p{White_Space}\x1c-\x1f](.*[^\p{White_Space}\x1c-\x1f])?/su.exec(cell)?.[0] ?? "";

/** Returns the 20 numbers of `pair_overlap`. @param {Word[][]} texts */
function overlap(texts) {
  return [1, 2, 3, 0].flatMap((order) => {
    const [a, b] = texts.map((words) =>
      distinctNgrams(order ? [words] : words.map((word) => word.spelt()), order || 3),
    );
    const shared = [...a].filter((key) => b.has(key)).length;
    const shares = [a.size, b.size, a.size + b.size - shared].map((whole) => shared / (whole || 1));
    return [...shares, Math.log1p(a.size - shared), Math.log1p(b.size - shared)];
  });
}

/** @type {(words: Word[], unspaced: RegExp) => Set<string>} */
function termsOf(words, unspaced) {
  const texts = words.map((word) => word.text);
  const joined = texts.flatMap((text, i) =>
    i && unspaced.test(text) && unspaced.test(texts[i - 1]) ? texts[i - 1] + text : [],
  );
  return new Set([...texts, ...joined]);
}

/** @type {(block: any, reader: Reader) => (row: Row) => Vector} */
function pairBlock({ extractor, state }, { unspaced }) {
  const bag = bagOf({ options: TERMS, state });
  const counted = (/** @type {string[]} */ terms) => bag(terms.map((term) => new Word(term)));
  return ({ parts }) => {
    const [a, b] = parts.map((words) => termsOf(words, unspaced));
    if (extractor === "pair_shared.v1")
      return counted(filled([...a].filter((term) => b.has(term))).map((term) => `both: ${term}`));
    const sides = [[...a].filter((term) => !b.has(term)), [...b].filter((term) => !a.has(term))];
    const terms = sides.flatMap((side, i) =>
      side.flatMap((term) => [`${i ? "second" : "first"}: ${term}`, `either: ${term}`]),
    );
    const [first, second] = sides.map((side) => filled(side).map((term) => new Word(term)));
    for (const one of first.length * second.length <= MOST_CROSSED ? first : []) {
      for (const other of second) {
        const isLower = ((one.high >>> 0) - (other.high >>> 0) || (one.low >>> 0) - (other.low >>> 0)) < 0;
        terms.push(isLower ? `${one.text} / ${other.text}` : `${other.text} / ${one.text}`);
      }
    }
    const { columns, values } = counted(terms);
    const numbers = overlap(parts).map((value, i) => (value - state.means[i]) * state.scales[i]);
    return {
      columns: Int32Array.from([...columns, ...numbers.map((_, i) => state.idf.length + i)]),
      values: Float64Array.from([...values, ...numbers]),
    };
  };
}

/** @type {(column: string, cell: string) => number | null} */
function numberIn(column, cell) {
  const text = trimmed(cell).toLowerCase();
  if (MISSING.includes(text)) return null;
  if (text.length < 400 && NUMBER.test(text) && Math.abs(Number(text)) < LARGEST) return Number(text);
  throw new Error(
    `The column ${JSON.stringify(column)} has ${JSON.stringify(cell.slice(0, 40))}, which is not a number.`,
  );
}

/** Returns the place among the text columns that a block's option `text` names, or -1. @param {string} text */
export const placeOf = (text) => Number(/ \((\d+) of \d+\)$/.exec(text)?.[1] ?? 0) - 1;

/** @type {(name: string, block: any, reader: Reader) => (row: Row) => Vector} */
export function blockOf(name, block, reader) {
  const { extractor, options, state } = block;
  /** @type {string[]} */
  const names = options.names;
  if (/^(ngrams|frequent_words|character_ngrams)\.v1$/.test(extractor) && options.of === "words") {
    const [bag, place] = [bagOf(block, extractor.startsWith("character")), placeOf(options.text)];
    return (row) => bag(row.parts[place] ?? (options.text ? reader.words(row.cell(options.text)) : row.whole));
  }
  if (extractor === "pair_overlap.v1") return (row) => dense(overlap(row.parts));
  if (extractor === "pair_shared.v1" || extractor === "pair_differences.v1") return pairBlock(block, reader);
  if (extractor === "numbers.v1") {
    return (row) => {
      const numbers = names.map((column) => numberIn(column, row.cell(column)));
      return dense([
        ...numbers.map((each, i) => each ?? state.means[i]),
        ...numbers.map((each) => Number(each === null)),
      ]);
    };
  }
  if (extractor === "categories.v1") {
    const positions = new Map(state.columns.map((/** @type {string} */ value, /** @type {number} */ i) => [value, i]));
    // Case folding differs from lower case only in Cherokee, once a text has been folded.
    const folded = (/** @type {string} */ cell) =>
      trimmed(reader.fold(cell)).replace(/\p{sc=Cherokee}/gu, (each) => each.toUpperCase());
    return (row) => {
      const columns = names.flatMap((column) => positions.get(`${column}=${folded(row.cell(column))}`) ?? []);
      return { columns: Int32Array.from(columns), values: new Float64Array(columns.length).fill(1) };
    };
  }
  const what = options.of && options.of !== "words" ? `${extractor} of ${options.of}` : extractor;
  throw new Error(`This runtime cannot run the block ${name} (${what}). Train with the config default or fast.`);
}
