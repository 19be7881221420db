import { readModel } from "./src/files.mjs";
import { modelOf } from "./src/model.mjs";

/** @type {typeof import("lingtext").load} */
export async function load(folderOrUrl) {
  return modelOf(await readModel(folderOrUrl));
}
