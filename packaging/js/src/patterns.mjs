// Translates a model's patterns from the syntax of Python's `regex` package.

/** @type {Record<string, string>} */
const SETS = { "\\d": "\\p{Nd}", "\\s": "\\p{White_Space}", "\\w": "\\p{Word}" };
/** @type {Record<string, string>} */
const OUTSIDE_SETS = {
  "\\b": String.raw`(?:(?<=[\p{Word}])(?![\p{Word}])|(?<![\p{Word}])(?=[\p{Word}]))`,
  $: "(?=\\n?$)",
  ".": "[^\\n]",
};
const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"; // no range of the patterns has others
const PARTS = /\\p\{\w+\}|\\u\w{4}|\\U\w{8}|\\.|\(\?[xif-]+\)|\(\?(?:P<\w+>|P=\w+\)|i?:|<?[=!])|\{[\d,]+\}|[^]/guy;

/** @type {(character: string) => string} */
const escaped = (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`;

/** Returns a character with its other cases. Python also pairs the Turkish letters. @param {string} character */
function casesOf(character) {
  const cases = [character.toLowerCase(), character.toUpperCase(), ...({ i: "İ", I: "ı" }[character] ?? "")];
  return [...new Set([character, ...cases])]
    .filter((each) => [...each].length === 1)
    .map(escaped)
    .join("");
}

/** Returns what a part stands for inside a set. @type {(part: string, ignoresCase: boolean) => string} */
function member(part, ignoresCase) {
  if (part.startsWith("\\p")) return ignoresCase ? part.replace(/L[ul]\}/, "LC}") : part;
  if (/^\\u/i.test(part)) return `\\u{${part.slice(2)}}`;
  return SETS[part] ?? (ignoresCase ? casesOf : escaped)(part.replace(/^\\(?=.)/, ""));
}

/**
 * Takes a set's parts, after its opening bracket, off `parts`.
 * @type {(parts: string[], ignoresCase: boolean) => string}
 */
function set(parts, ignoresCase) {
  if (parts[0] === "[") {
    // [[kept]--[dropped]]
    parts.shift();
    const kept = set(parts, ignoresCase);
    parts.splice(0, 3);
    const dropped = set(parts, ignoresCase);
    parts.shift();
    return `(?:(?!${dropped})${kept})`;
  }
  let members = parts[0] === "^" ? `${parts.shift()}` : "";
  for (let part; (part = parts.shift() ?? "]") !== "]";) {
    if (parts[0] === "-" && parts[1] !== "]") {
      const range = `${member(part, false)}-${member(parts.splice(0, 2)[1], false)}`;
      const letters = ignoresCase ? LETTERS.match(new RegExp(`[${range}]`, "gu")) : null;
      members += range + (letters ?? []).map(casesOf).join("");
    } else members += member(part, ignoresCase);
  }
  return `[${members}]`;
}

/**
 * Returns a function that compiles a source whose `\p{NAME}` stand in sets. It gives them the model's characters, since
 * Node and each browser have their own version of Unicode.
 * @param {Record<string, Int32Array>} classes where each run of a class's code points starts and ends
 * @param {number} [limit] leaves out the code points from this one on
 * @returns {(source: string, flags?: string) => RegExp}
 */
export function compilerOf(classes, limit = Infinity) {
  /** @type {(bounds: Int32Array) => string} */
  const spelt = (bounds) =>
    Array.from(bounds, (code, i) => `${i % 2 ? "-" : ""}\\u{${(code - (i % 2)).toString(16)}}`).join("");
  const members = new Map(
    Object.entries(classes).map(([name, bounds]) => [
      name,
      spelt(bounds.filter((_, i) => bounds[i - (i % 2)] < limit)),
    ]),
  );
  return (source, flags = "") =>
    new RegExp(
      source.replace(/\\p\{(.+?)\}/g, (own, name) => members.get(name) ?? own),
      `u${flags}`,
    );
}

/** Returns the source of an equivalent regular expression, for that compiler. @param {string} pattern */
export function translated(pattern) {
  const parts = [...(pattern.match(PARTS) ?? [])];
  const ignoring = [false]; // for each open group, whether it ignores case
  let source = "";
  for (let part; (part = parts.shift());) {
    const ignoresCase = ignoring[0];
    if (part === "#") parts.splice(0, parts.indexOf("\n"));
    else if (/^\s/.test(part)) continue;
    else if (/^\(\?[xif-]+\)/.test(part)) ignoring[0] ||= part.includes("i");
    else if (part.startsWith("(?P=")) source += `\\k<${part.slice(4, -1)}>`;
    else if (part[0] === "(") {
      ignoring.unshift(ignoresCase || part === "(?i:");
      source += part.replace(/^\(\?[Pi]/, "(?");
    } else if (part === ")") {
      ignoring.shift();
      source += part;
    } else if (part === "[") source += set(parts, ignoresCase);
    else if (/^[|*+?^]|^\{\d/.test(part)) source += part;
    else source += OUTSIDE_SETS[part] ?? `[${member(part, ignoresCase)}]`;
  }
  return source;
}
