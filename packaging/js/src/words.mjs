// Turns a text into its words.

import { Word } from "./hashes.mjs";
import { compilerOf, translated } from "./patterns.mjs";
import { isAscii, unicodeOf } from "./unicode.mjs";

const PIECE = /[^\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]+/g;
const ENTITY = String.raw`&(?:amp;){0,3}(amp|lt|gt|quot|apos|nbsp|#\p{Nd}{1,6}|#x[0-9a-fA-F]{1,5});`;
/** @type {Record<string, string>} */
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\xa0" };
const WINDOWS = "€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ"; // how HTML reads the numbers from 128
// What follows the first character of a grapheme. A consonant joins it after a linker, as in Khmer and Burmese.
const CONJOINED = String.raw`[\p{InCB=Consonant}](?<=[\p{InCB=Linker}][\p{InCB=Extend}]*.)`;
const REST_OF_GRAPHEME = String.raw`(?:[\p{GCB=Extend}\p{GCB=SpacingMark}\u200D]|${CONJOINED})*[\p{M}]*`;
const MOST_REMEMBERED = 200_000;
const LONGEST_REMEMBERED = 32;

/** @type {(entity: string, name: string) => string} */
function unescaped(entity, name) {
  const [, hex, digits, rest] = /^#(?:x(.+)|(\d+)(.*))/u.exec((name = name.toLowerCase())) ?? [];
  if (!hex && !digits) return ENTITIES[name] ?? `&${name};`;
  const code = hex ? parseInt(hex, 16) : Number(digits);
  const character = WINDOWS[code - 128] ?? String.fromCodePoint(code || 0xfffd).replace(/\p{Cs}/u, "\uFFFD");
  return character.replace(/[\x01-\x08\x0b\x0e-\x1f\x7f\p{Noncharacter_Code_Point}]/u, "") + (rest ? `${rest};` : "");
}

/** @param {string} unspaced */
function simplePattern(unspaced) {
  const far = String.raw`[\u{20000}-\u{10FFFF}]`;
  const mark = String.raw`(?!${far})[\p{M}\u200C\u200D\xAD]`;
  const letter = String.raw`(?!${far}|${unspaced})[\p{L}\p{N}_]`;
  const alone = String.raw`${far}|[^\p{M}\p{White_Space}\p{Cc}\p{Cf}]`;
  return `${letter}(?:['’]?${letter}|${mark})*|(?:${alone})(?:${mark})*`;
}

/**
 * Returns the function that cuts a piece without white space into tokens, or undefined.
 * @param {any} tokenizer
 * @param {ReturnType<typeof compilerOf>} compiled
 */
function splitterOf({ name, options, patterns }, compiled) {
  const entity = new RegExp(ENTITY, options.lowercase ? "giu" : "gu");
  /** @type {(pattern: RegExp) => (piece: string) => string[]} */
  const matching = (pattern) => (piece) => piece.match(pattern) ?? [];
  if (name === "whitespace.v1+nfkc") return (/** @type {string} */ piece) => [piece];
  if (name === "simple.v1+nfkc") return matching(compiled(simplePattern(translated(patterns.unspaced)), "g"));
  if (name !== "tweet.v1+nfkc" && name !== "prose.v1+nfkc") return undefined;
  const tokens = matching(compiled(translated(patterns.token ?? patterns.kind), "g"));
  if (!patterns.token) return (/** @type {string} */ piece) => tokens(piece.replace(entity, unescaped));

  const grapheme = compiled(`((?![\\p{Nd}])${translated(patterns.unspaced)}${REST_OF_GRAPHEME})`);
  const dotted = compiled(String.raw`^(?=.*[İſ])[\p{L}]+\.$`);
  /** @type {(stretch: string) => string[]} */
  const spaced = (stretch) => (dotted.test(stretch) ? [stretch.slice(0, -1), "."] : tokens(stretch));
  return (/** @type {string} */ piece) => {
    const parts = piece.replace(entity, unescaped).split(grapheme); // the graphemes are at the odd positions
    return parts.length > 1 ? parts.flatMap((part, i) => (i % 2 ? part : part ? spaced(part) : [])) : spaced(parts[0]);
  };
}

/**
 * Returns the function that gives a token's placeholder, or the token.
 * @type {(kind: string, compiled: ReturnType<typeof compilerOf>) => (token: string) => string}
 */
function placeholderOf(kind, compiled) {
  const [kinds, signs] = [compiled(translated(kind), "y"), compiled(String.raw`^[\p{P}\p{S}]+$`)];
  return (token) => {
    if (/^(?:[a-zA-Z0-9]+|[^…])$/u.test(token)) return token;
    kinds.lastIndex = 0;
    const match = kinds.exec(token);
    const groups = match?.[0] === token ? match.groups : undefined;
    if (groups?.USER || groups?.WEB) return groups.USER ? "<user>" : "<web>";
    if (!(groups ? groups.PUNCTUATION : signs.test(token))) return token;
    const codes = [...new Set(token.replaceAll("…", "."))].map((sign) => sign.codePointAt(0) ?? 0);
    return `[${String.fromCodePoint(...codes.sort((a, b) => a - b))}]`;
  };
}

/** @param {any} tokenizer as model.json describes it */
export function readerOf(tokenizer) {
  const { name, options, patterns, classes } = tokenizer;
  if (!classes) throw new Error("This runtime reads the folders that lingtext export writes. Export the model.");
  // Most pieces are ASCII, and patterns that know only those characters are many times as fast.
  const [compiled, inAscii] = [compilerOf(classes), compilerOf(classes, 128)];
  const [split, splitAscii] = [splitterOf(tokenizer, compiled), splitterOf(tokenizer, inAscii)];
  if (!split || !splitAscii) {
    throw new Error(`This runtime cannot run the tokenizer ${name}. Train with the config default or fast.`);
  }
  const [placeholder, asciiPlaceholder] = [compiled, inAscii].map((each) => placeholderOf(patterns.kind, each));
  const { normalise, fold } = unicodeOf(compiled, tokenizer.lower);
  const isSimple = name.startsWith("simple");

  /** @param {string} token */
  function wordOf(token) {
    const word = options.placeholders && !isSimple ? (isAscii(token) ? asciiPlaceholder : placeholder)(token) : token;
    const keepsCase = !options.lowercase || (isSimple && /[\u200D\u{E0020}-\u{E007F}]/u.test(word));
    return keepsCase ? word : fold(word).replaceAll("’", "'");
  }

  // Many pieces have one word, such as `<user>`, whose character n-grams are then looked up once.
  const hashed = remembering((word) => new Word(word));
  const wordsOfPiece = remembering((piece) => {
    const isPlain = !/[^\0-\x7f]|&/.test(piece); // an entity may stand for any character
    return (isPlain ? splitAscii : split)(piece).map((token) => hashed(wordOf(token)));
  });

  /** @param {string} text */
  function words(text) {
    const found = [];
    for (const piece of normalise(text).match(PIECE) ?? []) for (const word of wordsOfPiece(piece)) found.push(word);
    return found;
  }

  return { words, normalise, fold, compiled, unspaced: compiled(`^${translated(patterns.unspaced)}`) };
}

/** @type {<T>(rule: (key: string) => T) => (key: string) => T} */
function remembering(rule) {
  const known = new Map();
  return (key) => {
    if (key.length > LONGEST_REMEMBERED) return rule(key);
    let value = known.get(key);
    if (!value) {
      if (known.size >= MOST_REMEMBERED) known.clear();
      known.set(key, (value = rule(key)));
    }
    return value;
  };
}
