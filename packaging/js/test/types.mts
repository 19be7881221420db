// The type checker fails unless the code has the types that index.d.mts declares, and those refuse a misuse.

import { load } from "lingtext";

const model = await load(new URL("model", import.meta.url));
export const label: string | null | undefined = model.predict(["a text", { title: "a", size: 1 }], { topK: 1 })[0]
  .label;
// @ts-expect-error A single text must be in an array.
model.predict("a text");
