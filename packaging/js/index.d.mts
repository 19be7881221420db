/** A cell of a row. A missing one is null or undefined. */
export type Cell = string | number | boolean | null | undefined;

/** A text, or a row with the columns that the model was trained on, such as the two texts of a pair. */
export type Input = string | Readonly<Record<string, Cell>> | null | undefined;

/** What `lingtext predict` writes on a line. Which keys it has depends on the task. */
export interface Prediction {
  /** In classification. It is null below the threshold, and for a null text. */
  label?: string | null;
  /** In the multilabel task, the likeliest first. */
  labels?: string[] | null;
  /** Of each label, except in regression. */
  probabilities?: Record<string, number>;
  /** In regression. */
  value?: number | null;
}

export interface PredictOptions {
  /** The probability that a label needs. The default is the model's own, if it has one. */
  threshold?: number;
  /** Lists only this many probabilities, and those of any further labels that are given. */
  topK?: number;
}

export interface Model {
  readonly task: "classification" | "multilabel" | "regression";
  readonly labels: readonly string[];
  /** The columns of a row, of which the text columns come first. */
  readonly columns: readonly string[];
  /** Throws if a row lacks a column, a number cannot be read, or a text is longer than the model's limit. */
  predict(texts: readonly Input[], options?: PredictOptions): Prediction[];
}

/**
 * Reads a folder that `lingtext export` wrote: by its path in Node, or by its URL anywhere.
 * Rejects if the model is damaged, is of a newer format, or has a part that this runtime cannot run.
 */
export function load(folderOrUrl: string | URL): Promise<Model>;
