"use strict";
const LABELS_SHOWN = 8, PAUSE_MS = 200, TIMEOUT_MS = 20_000, RETRY_MS = 3000;
const $ = id => document.getElementById(id);
// A proxy may serve the page as /prefix, without the final slash.
const base = location.origin + location.pathname.replace(/\/?$/, "/");

let model = null;  // what /model answered. It is asked again after a failure, since the server may have restarted
let inputs = new Map(), token = "", chosenLabel, timer;
let version = 0;  // counts the changes to the question
let isAsking = false;

class Failure extends Error {
  constructor(message, mayPass = false) {
    super(message);
    this.mayPass = mayPass;  // whether asking again may help
  }
}

// Strings become text nodes, so that no text or label is ever read as HTML.
function element(tag, children, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const headers = {"content-type": "application/json"};
  // A header holds bytes, so the token goes as UTF-8, which is how the server compares it.
  if (token) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const options = {headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS)};
  let response, text;
  try {
    response = await fetch(base + path, body ? {...options, method: "POST", body: JSON.stringify(body)} : options);
    text = await response.text();
  } catch {
    const late = `The server did not answer within ${TIMEOUT_MS / 1000} seconds.`;
    throw new Failure(options.signal.aborted ? late : "The server cannot be reached.", true);
  }
  let answer;
  try {
    answer = JSON.parse(text);
  } catch { /* a proxy's error page, which is reported below */ }
  if (typeof (response.ok ? answer?.predictions?.[0]?.answer ?? answer?.task : answer?.error) !== "string") {
    const status = `${response.status} ${response.statusText}`.trim();
    throw new Failure(`Something in front of the server, such as a proxy, answered in its place (${status}).`, response.status >= 500);
  }
  const wasLocked = !$("unlock").hidden;
  $("unlock").hidden = response.status !== 401;
  if (response.status === 401) {
    if (!inputs.size) $("token").focus();
    throw new Failure(token ? "That is not the server's token." : inputs.size ? "The server now needs a token." : "");
  }
  if (wasLocked) inputs.values().next().value?.focus();
  if (!response.ok) throw new Failure(answer.error, response.status === 503);
  return answer;
}

// Fields that the model still reads are left alone, and so keep their text and the focus.
function showFields() {
  const names = [...model.text_columns, ...model.other_columns], old = [...inputs.values()];
  const count = model.labels.length ? [`${model.labels.length.toLocaleString("en")} labels`] : [];
  const link = element("a", ["OpenAPI"], {href: `${base}openapi.json`});
  $("about").replaceChildren([model.task, ...count, `head: ${model.head}`, ""].join(" · "), link);
  if (!model.labels.includes(chosenLabel)) chosenLabel = undefined;
  if (JSON.stringify(names) === JSON.stringify([...inputs.keys()])) return;
  inputs = new Map(names.map((name, place) => [name, inputs.get(name) ?? (
    place < model.text_columns.length
      ? element("textarea", [], {rows: 4, dir: "auto", value: names.includes([...inputs.keys()][place]) ? "" : old[place]?.value ?? ""})
      : element("input", [], {dir: "auto"})
  )]));
  $("fields").replaceChildren(...[...inputs].map(([name, input]) => element("label", [element("bdi", [name]), input])));
  $("ask").hidden = false;
  inputs.get(names[0]).focus();
}

function showAnswer(line) {
  const focused = $("labels").contains(document.activeElement) ? document.activeElement.value : undefined;
  const explained = [line, ...line.others ?? []].map(each => each.explained_label);
  const buttons = (line.shown_labels ?? []).map(([label, probability]) => element(
    "button",
    [element("bdi", [label]), ` ${probability}`],
    {value: label, ariaPressed: explained.includes(label), disabled: !model.can_explain, onclick: () => changed(0, label)},
  ));
  $("answer").textContent = line.answer;
  $("labels").replaceChildren(...buttons);
  buttons.find(button => button.value === focused)?.focus();
  $("hint").textContent = [
    buttons.length < model.labels.length ? `These are the likeliest ${buttons.length} labels.` : "",
    !model.can_explain ? "This kind of model cannot be explained." : buttons.length ? "Choose a label to see what speaks for it." : "",
  ].join(" ");
  $("why").innerHTML = line.html ?? "";  // the server's template has escaped the text
}

// Marks whatever answer stands as one to an earlier text, and asks after a pause.
function changed(pause, label) {
  version += 1;
  chosenLabel = label;
  $("result").ariaBusy = true;
  $("status").textContent = "Waiting for the answer to this text…";
  clearTimeout(timer);
  timer = setTimeout(ask, pause);
}

// Only one request is under way at a time. If the question changes meanwhile, the next one is for the latest.
async function ask() {
  if (isAsking) return;
  isAsking = true;
  const asked = version;
  let line, failure;
  try {
    if (!model) {
      model = await call("model");
      showFields();
    }
    const cells = [...inputs].map(([name, input]) => [name, input.value]);
    if (cells.some(([, value]) => value.trim())) {
      const body = {rows: [Object.fromEntries(cells)], top_k: model.labels.length ? LABELS_SHOWN : null, for_page: true};
      [line] = (await call(model.can_explain ? "explain" : "predict", {...body, label: chosenLabel})).predictions;
    }
  } catch (error) {
    failure = error;
  }
  isAsking = false;
  // A refusal may come from a new model with other columns, so it is shown only if the model has just been read.
  const mayBeStale = failure && !failure.mayPass && model?.hasAnswered;
  if (failure) model = null;
  if (asked !== version || mayBeStale) return changed(0, chosenLabel);
  if (line) {
    model.hasAnswered = true;
    showAnswer(line);
  }
  $("result").hidden = !line;
  $("result").ariaBusy = false;
  $("status").textContent = failure?.mayPass ? "Waiting to try again…" : "";
  if ($("error").textContent !== (failure?.message ?? "")) $("error").textContent = failure?.message ?? "";
  $("error").hidden = !failure?.message;
  if (failure?.mayPass) timer = setTimeout(ask, RETRY_MS);
}

$("unlock").onsubmit = event => {
  event.preventDefault();
  token = $("token").value.trim();
  changed(0);
};
$("ask").onsubmit = event => {
  event.preventDefault();
  changed(0);
};
$("ask").oninput = () => changed(PAUSE_MS);
ask();
