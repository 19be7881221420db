// Turns a model's outputs into probabilities and labels.

/** @type {(values: number[]) => number} */
export const highest = (values) => values.reduce((best, value, i) => (value > values[best] ? i : best), 0);

/** @type {(model: any, outputs: number[]) => number[]} */
export const margins = ({ decision: { offsets } }, outputs) =>
  outputs.map((value, i) => value + (offsets[i] ?? offsets[0]));

/** @param {number[]} outputs */
function softmax(outputs) {
  const top = outputs[highest(outputs)];
  const powers = outputs.map((value) => Math.exp(value - top));
  const sum = powers.reduce((a, b) => a + b);
  return powers.map((power) => power / sum);
}

/**
 * @param {any} model
 * @param {number[] | null} outputs null for a null text
 * @param {number | null} threshold
 * @param {number} [topK]
 * @returns {import("../index.mjs").Prediction}
 */
export function predictionOf(model, outputs, threshold, topK) {
  const isMultilabel = model.task === "multilabel";
  if (model.task === "regression") return { value: outputs && outputs[0] };
  if (!outputs) return { [isMultilabel ? "labels" : "label"]: null, probabilities: {} };
  const p = isMultilabel ? outputs.map((value) => 1 / (1 + Math.exp(-value))) : softmax(outputs);
  const scores = margins(model, outputs);
  /** @type {(a: number, b: number) => number} */
  const likeliest = (a, b) => p[b] - p[a];
  let listed = [...p.keys()];
  let given;
  if (isMultilabel)
    given = listed.filter((i) => (threshold === null ? scores[i] > 0 : p[i] >= threshold)).sort(likeliest);
  else if (!threshold || highest(scores) === model.none) given = [highest(scores)];
  else given = [highest(p)].filter((i) => p[i] >= threshold || i === model.none);
  if (topK) listed = [...new Set([...given, ...listed.sort(likeliest)])].slice(0, Math.max(topK, given.length));
  const probabilities = Object.fromEntries(listed.map((i) => [model.labels[i], p[i]]));
  const labels = given.map((i) => model.labels[i]);
  return isMultilabel ? { labels, probabilities } : { label: labels[0] ?? null, probabilities };
}
