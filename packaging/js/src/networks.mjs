// Turns the vectors of a row's blocks into a network's outputs.

import { dense } from "./ngrams.mjs";

/** @typedef {import("./ngrams.mjs").Vector} Vector */

/**
 * Adds the product of a vector and a dense or sparse kernel to `sums`.
 * @type {(sums: number[], vector: Vector, kernel: any) => number[]}
 */
function addProduct(sums, { columns, values }, kernel) {
  const { $sparse: weights, offsets, columns: units } = kernel;
  const width = sums.length;
  for (let i = 0; weights && i < columns.length; i++) {
    for (let j = offsets[columns[i]]; j < offsets[columns[i] + 1]; j++) sums[units[j]] += values[i] * weights[j];
  }
  // With a unit at a time, the first pass is so short that the waits for the kernel's rows overlap.
  for (let unit = 0; !weights && unit < width; unit++) {
    let sum = 0;
    for (let i = 0; i < columns.length; i++) sum += values[i] * kernel[columns[i] * width + unit];
    sums[unit] += sum;
  }
  return sums;
}

/**
 * Returns a function that adds what one block gives to its layer.
 * @type {(input: any, block: any) => (sums: number[], vector: Vector) => void}
 */
function inputOf({ shift, scale, kept, kernels }, { kind, width }) {
  const rows = kept && new Int32Array(width).fill(-1);
  kept?.forEach((/** @type {number} */ column, /** @type {number} */ row) => (rows[column] = row));
  return (sums, { columns, values }) => {
    if (shift && kind !== "sparse") {
      const shifted = Float64Array.from(shift, (each) => -each);
      columns.forEach((column, i) => (shifted[column] += values[i]));
      ({ columns, values } = dense(shifted));
    }
    if (scale) values = values.map((value, i) => value * scale[columns[i]]);
    if (rows)
      [columns, values] = [
        columns.map((each) => rows[each]).filter((row) => row >= 0),
        values.filter((_, i) => rows[columns[i]] >= 0),
      ];
    let vector = { columns, values };
    for (const kernel of kernels.slice(0, -1))
      vector = dense(addProduct(new Array(kernel.shape[1]).fill(0), vector, kernel));
    addProduct(sums, vector, kernels.at(-1));
  };
}

/**
 * Scales outputs and shifts them, by one number each or one for all.
 * @type {(outputs: number[], by: any) => number[]}
 */
export const affine = (outputs, { scale, shift }) => outputs.map((value, i) => value * scale + (shift[i] ?? shift[0]));

/** @type {(network: any, blocks: any) => (vectors: Map<string, Vector>) => number[]} */
export function networkOf(network, blocks) {
  const isBounded = network.inputs?.some((/** @type {any} */ input) => input.high);
  if (network.plugin || network.encoders || network.convolution || isBounded) {
    throw new Error(`This runtime cannot run the head ${network.head}. Train with the config default or fast.`);
  }
  const inputs = network.inputs.map((/** @type {any} */ input) => ({
    ...input,
    add: inputOf(input, blocks[input.block]),
  }));
  const layers = network.layers.map((/** @type {any} */ layer) => ({ ...layer, bias: Array.from(layer.bias) }));
  return (vectors) => {
    /** @type {number[]} */
    let value = [];
    for (const [n, { bias, kernel }] of layers.entries()) {
      const sums = [...bias];
      if (n) addProduct(sums, dense(value.map((each) => Math.max(each, 0))), kernel);
      for (const { layer, block, add } of inputs) if (layer === n) add(sums, vectors.get(block));
      value = sums;
    }
    return affine(value, network);
  };
}
