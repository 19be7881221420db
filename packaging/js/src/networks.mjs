// Turns the vectors of a row's blocks into a network's outputs.

/** @typedef {import("./ngrams.mjs").Vector} Vector */

/** @type {(values: ArrayLike<number>) => Vector} */
const dense = (values) => ({ columns: Array.from(values, (_, i) => i), values: Array.from(values) });

/**
 * Adds the product of a vector and a dense or sparse kernel to `sums`.
 * @type {(sums: Float64Array, vector: Vector, kernel: any) => Float64Array}
 */
function addProduct(sums, { columns, values }, kernel) {
  const { $sparse: weights, offsets, columns: units } = kernel;
  for (let i = 0; i < columns.length; i++) {
    const row = columns[i],
      value = values[i],
      first = row * sums.length;
    if (weights) for (let j = offsets[row]; j < offsets[row + 1]; j++) sums[units[j]] += value * weights[j];
    else for (let unit = 0; unit < sums.length; unit++) sums[unit] += value * kernel[first + unit];
  }
  return sums;
}

/**
 * Returns a function that adds what one block gives to its layer.
 * @type {(input: any, block: any) => (sums: Float64Array, vector: Vector) => void}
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
      vector = dense(addProduct(new Float64Array(kernel.shape[1]), vector, kernel));
    addProduct(sums, vector, kernels.at(-1));
  };
}

/**
 * Scales outputs and shifts them, by one number each or one for all.
 * @type {(outputs: Float64Array, by: any) => Float64Array}
 */
export const affine = (outputs, { scale, shift }) => outputs.map((value, i) => value * scale + (shift[i] ?? shift[0]));

/** @type {(network: any, blocks: any) => (vectors: Map<string, Vector>) => Float64Array} */
export function networkOf(network, blocks) {
  if (network.plugin || network.encoders || network.convolution) {
    throw new Error(`This runtime cannot run the head ${network.head}. Train with the config default or fast.`);
  }
  const inputs = network.inputs.map((/** @type {any} */ input) => ({
    ...input,
    add: inputOf(input, blocks[input.block]),
  }));
  return (vectors) => {
    /** @type {Float64Array} */
    let value = new Float64Array();
    for (const [n, { bias, kernel }] of network.layers.entries()) {
      const sums = new Float64Array(bias);
      if (n) addProduct(sums, dense(value.map((each) => Math.max(each, 0))), kernel);
      for (const { layer, block, add } of inputs) if (layer === n) add(sums, vectors.get(block));
      value = sums;
    }
    return affine(value, network);
  };
}
