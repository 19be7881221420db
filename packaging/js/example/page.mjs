// Labels a text as it is typed, with the export in the folder `model` beside this file.

import { load } from "../index.mjs";

const MOST_COLOURED = 200; // each word costs one more prediction
const input = /** @type {HTMLTextAreaElement} */ (document.querySelector("#text"));
const [answer, words] = ["#answer", "#words"].map((id) => /** @type {HTMLElement} */ (document.querySelector(id)));
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

/**
 * Returns a label's log-odds, or in regression the value.
 * @type {(prediction: import("../index.mjs").Prediction, label: string) => number}
 */
function scoreOf({ probabilities, value }, label) {
  return probabilities ? Math.log(probabilities[label] / (1 - probabilities[label] || 1e-16)) : Number(value);
}

/** @param {import("../index.mjs").Model} model */
function show(model) {
  const text = input.value;
  const [whole] = model.predict([text], model.labels.length ? { topK: 1 } : {});
  const given = whole.labels ?? (whole.label ? [whole.label] : []);
  const label = given[0] ?? Object.keys(whole.probabilities ?? {})[0];
  const shares = given.map((each) => `${each} (${Math.round(100 * Number(whole.probabilities?.[each]))}%)`);
  answer.textContent = text.trim() ? (whole.value?.toPrecision(4) ?? (shares.join(", ") || "No label")) : "Ready.";

  // A word's colour shows how far the score falls without it.
  const parts = Array.from(segmenter.segment(text), ({ segment, index }, i) => {
    const without = text.slice(0, index) + text.slice(index + segment.length);
    const isColoured = segment.trim() && i < 2 * MOST_COLOURED;
    return { segment, fall: isColoured ? scoreOf(whole, label) - scoreOf(model.predict([without])[0], label) : 0 };
  });
  const largest = parts.reduce((most, { fall }) => Math.max(most, Math.abs(fall)), 1e-9);
  words.replaceChildren();
  for (const { segment, fall } of parts) {
    const span = words.appendChild(document.createElement("span"));
    span.textContent = segment;
    if (Math.abs(fall) > largest / 10) span.className = fall > 0 ? "for" : "against";
    span.style.setProperty("--strength", `${Math.abs(fall) / largest / 2}`);
  }
}

/** @param {unknown} error */
function fail(error) {
  answer.textContent = `${error}`;
  words.replaceChildren();
}

const loading = load("model");
const update = () => loading.then(show).catch(fail);
input.addEventListener("input", update);
update();
