// Puts a model's parts together, and checks what it is asked.

import { blockOf, placeOf } from "./blocks.mjs";
import { highest, margins, predictionOf } from "./decision.mjs";
import { affine, networkOf } from "./networks.mjs";
import { translated } from "./patterns.mjs";
import { readerOf } from "./words.mjs";

/** @typedef {import("../index.mjs").Input} Input */

/** Returns a cell as Python would read it, where half of a surrogate pair is `?`. @param {unknown} value */
function asCell(value) {
  if (value === null || value === undefined || Number.isNaN(value)) return null;
  if (typeof value === "object") throw new TypeError("A cell must be a string, a number, a boolean or null.");
  return typeof value === "boolean" ? (value ? "True" : "False") : `${value}`.replace(/\p{Cs}/gu, "?");
}

/** @param {ArrayLike<number>} values */
function squaredLength(values) {
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += values[i] * values[i];
  return sum;
}

/** @type {(model: any) => import("../index.mjs").Model} */
export function modelOf(model) {
  const { task, labels, doubt, chunk, main_column: main } = model;
  const reader = readerOf(model.tokenizer);
  /** @type {[string, any][]} */
  const described = Object.entries(model.blocks);
  const blocks = described.map(([name, block]) => blockOf(name, block, reader));
  const networks = model.networks.map((/** @type {any} */ each) => ({
    weight: each.weight,
    run: networkOf(each, model.blocks),
  }));
  /** @type {string[]} */
  const texts = model.text_columns;
  const isPair = described.some(([, { extractor }]) => extractor.startsWith("pair_"));
  const read = described.flatMap(
    ([, { options }]) => options.names ?? (options.text && placeOf(options.text) < 0 ? options.text : []),
  );
  const others = [...new Set(isPair ? read.filter((name) => !texts.includes(name)) : read)];
  const chunkWords = chunk && reader.compiled(translated(chunk.pattern), "g");
  const bars = Object.entries(doubt?.bars ?? {});
  const longest = model.training.config.limits.text_characters;

  /** @type {(text: string, cells: string[] | null, cell: (column: string) => string) => number[]} */
  function outputsOfPiece(text, cells, cell) {
    const parts =
      main === undefined ? [] : texts.map((_, i) => reader.words(cells ? cells[i] : i === main ? text : ""));
    const row = { whole: main === undefined ? reader.words(text) : parts.flat(), parts, cell };
    const vectors = new Map(described.map(([name], i) => [name, blocks[i](row)]));
    const sums = new Array(labels.length || 1).fill(0);
    for (const { weight, run } of networks)
      run(vectors).forEach((/** @type {number} */ value, /** @type {number} */ i) => (sums[i] += weight * value));
    const outputs = affine(sums, model.calibration);
    if (!doubt) return outputs;
    const shares = bars.map(([name, bar]) => squaredLength(vectors.get(name)?.values ?? []) / bar);
    const [known, scores] = [Math.max(...shares), margins(model, outputs)];
    if (known >= 1 || highest(scores) === model.none) return outputs;
    return outputs.map((value, i) => value + scores[i] * (Math.max(known ** doubt.power, doubt.least) - 1));
  }

  /** @param {Input} input */
  function outputsOf(input) {
    if (input === null || input === undefined) return null;
    const row = typeof input === "object" ? input : null;
    const missing = (row || isPair ? [...texts, ...others] : others).find((name) => !(row && name in row));
    if (missing !== undefined) {
      throw new Error(
        `This model takes objects with the keys ${[...texts, ...others].join(", ")}. One lacks ${missing}.`,
      );
    }
    const cells = row ? texts.map((name) => asCell(row[name])) : [asCell(input)];
    if (cells.every((each) => each === null)) return null;
    const text = cells.filter(Boolean).join(" ");
    if (text.length > longest && [...text].length > longest)
      throw new RangeError(`A text has more than ${longest} characters.`);
    const cell = (/** @type {string} */ column) => asCell(row?.[column]) ?? "";
    if (!chunk) return outputsOfPiece(text, row && cells.map((each) => each ?? ""), cell);
    const words = reader.normalise(text).match(chunkWords) ?? [];
    const count = Math.max(1, Math.floor((words.length + (chunk.words >> 1)) / chunk.words));
    const mean = new Array(labels.length || 1).fill(0);
    for (let i = 0; i < count; i++) {
      const piece = words.slice(Math.floor((i * words.length) / count), Math.floor(((i + 1) * words.length) / count));
      outputsOfPiece(piece.join(""), null, cell).forEach((value, label) => (mean[label] += value / count));
    }
    return mean;
  }

  return {
    task,
    labels: Object.freeze(labels),
    columns: [...new Set([...texts, ...others])],
    predict(inputs, { threshold, topK } = {}) {
      if (!Array.isArray(inputs)) throw new TypeError("predict takes an array. Put a single text in one.");
      if (threshold !== undefined && !(threshold >= 0 && threshold <= 1))
        throw new RangeError("threshold must be from 0 to 1.");
      if (topK !== undefined && !(topK >= 1)) throw new RangeError("topK must be at least 1.");
      if (task === "regression" && (topK || threshold !== undefined))
        throw new Error("topK and threshold are for labels, and this model gives values.");
      return Array.from(inputs, (input) =>
        predictionOf(model, outputsOf(input), threshold ?? model.decision.threshold, topK),
      );
    },
  };
}
