// Normalises texts and folds their case, as the Python that exported the model does.

const { raw } = String;

/** @type {(text: string) => boolean} */
export const isAscii = (text) => !/[^\0-\x7f]/.test(text);

/**
 * @param {(source: string, flags?: string) => RegExp} compiled
 * @param {Int32Array} lower each capital that is later than Python's tables, followed by its lower case
 */
export function unicodeOf(compiled, lower) {
  const known = compiled(raw`[^\p{Later}]+`, "g");
  const later = compiled(raw`[\p{Later}]`, "g");
  const picture = compiled(raw`[\p{Extended_Pictographic}\p{Emoji_Modifier}]`);
  const invisible = compiled(
    raw`(\u{1F3F4}[\u{E0020}-\u{E007F}]+)|\u200D(?<=([^\uFE0F])\uFE0F?.)(?=([^]))|[\p{DI}]`,
    "g",
  );
  const mark = raw`[\p{Combining}\u0F73\u0F75\u0F81\uFF9E\uFF9F]`;
  const tooManyMarks = compiled(`(${mark}{30})${mark}+`, "g");
  const lostInCapitals = compiled(raw`([α-ω])[\p{Combining}]+|([ij]\u0328?)\u0307+`, "g");
  const small = new Map();
  for (let i = 0; i < lower.length; i += 2)
    small.set(String.fromCodePoint(lower[i]), String.fromCodePoint(lower[i + 1]));

  /** @type {(text: string, form: string) => string} */
  const inForm = (text, form) => text.replace(known, (stretch) => stretch.normalize(form));
  /** @type {(character?: string) => boolean} */
  const isPicture = (character = "") => picture.test(character) && inForm(character, "NFKC") === character;

  /** @param {string} text */
  function normalise(text) {
    if (isAscii(text)) return text;
    const visible = text.replace(invisible, (found, flag, before, after) =>
      flag || (isPicture(before) && isPicture(after)) ? found : "",
    );
    return inForm(visible.replace(tooManyMarks, "$1"), "NFKC").replaceAll(" \u0301", "´").replaceAll(" \u0304", "¯");
  }

  /** @param {string} word */
  function fold(word) {
    if (isAscii(word)) return word.toLowerCase();
    // A round trip through capitals is case folding, but for the final sigma.
    const letters = inForm(normalise(word), "NFD")
      .replace(known, (stretch) => stretch.toLowerCase().toUpperCase().toLowerCase())
      .replaceAll("ς", "σ");
    return inForm(letters.replace(lostInCapitals, "$1$2"), "NFC").replace(later, (each) => small.get(each) ?? each);
  }

  return { normalise, fold };
}
