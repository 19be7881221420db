// Answers one request from tests/javascript, which holds the tests. It reads JSON, and writes JSON.

import { text } from "node:stream/consumers";
import { load } from "../index.mjs";
import { readModel } from "../src/files.mjs";
import { readerOf } from "../src/words.mjs";

const { folder, inputs, options, words } = JSON.parse(await text(process.stdin));
let answer;
try {
  if (words) {
    const reader = readerOf((await readModel(folder)).tokenizer);
    answer = words.map((each) => reader.words(each).map((word) => word.text));
  } else answer = (await load(folder)).predict(inputs, options);
} catch (error) {
  answer = { error: error.message };
}
process.stdout.write(JSON.stringify(answer));
