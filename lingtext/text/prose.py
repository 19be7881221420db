"""The regular expressions that define the tokens of prose, after the English Web Treebank of Universal Dependencies.

As in `patterns`, whatever can fail after a long scan has a bounded repeat. That keeps tokenising linear.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from lingtext.text.patterns import AMPERSAND, EMOJI, EMOTICON, LETTER, WEB, compiled

# Scripts written without spaces, and the kana signs that belong to no script. RE2 and `regex` both read this.
_SCRIPTS = "Han Hiragana Katakana Bopomofo Yi Thai Lao Khmer Myanmar Tai_Le Tai_Tham New_Tai_Lue Javanese Balinese"
UNSPACED = "[" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS.split()) + "ーｰﾞﾟ]"
_GRAPHEME = regex.compile(rf"((?={UNSPACED})(?!\d)\X\p{{M}}*)")

# Two words written as one. Each is cut after its third letter.
FUSED = ["cannot", "gonna", "gotta", "wanna", "outta"]
# These keep their full stop. Those that are also words (`no`, `sat`, `sun`) are left out.
_ABBREVIATIONS = (
    "mr mrs ms dr prof st jr sr rev sen gov gen lt col capt sgt mt ft vs inc corp co ltd dept approx attn "
    "jan feb aug sept oct nov dec tues thur thurs fri"
).replace(" ", "|")
# These keep their hyphen.
_PREFIXES = "e|anti|co|counter|ex|inter|intra|mid|multi|neo|non|post|pre|pro|re|semi|sub|un"
# French, Italian and Catalan words that lose a vowel to the next one.
_ELIDED = "[cdjlmnst]|(?:jus|lors|puis|quoi)?qu|(?:a|da|de|ne|que|su)ll|quest|un"
_FILE_TYPES = "docx?|xlsx?|pptx?|pdf|txt|csv|html?|jpe?g|png|gif|zip|exe"

_END = rf"(?!{LETTER})"
_CLITIC = rf"(?i:n['’]t|['’](?:s|m|d|ll|re|ve)){_END}"
_LETTERS = rf"{LETTER}+(?<![nN](?=['’][tT]{_END}))"  # stops before the n of n't
_WORD = rf"""
    {_CLITIC} | (?=(?i:{"|".join(FUSED)}){_END})... | (?i:{_ELIDED})(?!{_CLITIC})['’](?=\p{{L}})
  | (?:[\p{{Lu}}\p{{Ll}}]\.){{2,8}}{_END} | (?i:{_ABBREVIATIONS}|ph\.d)\.(?!\.) | (?i:b/c|w/o|w/){_END}
    # Telephone numbers and dates, but not ranges.
  | (?:\d{{1,4}}(?:-\d{{1,4}}){{2,4}}|\d{{3}}-\d{{4}}){_END}
  | (?:[@\#](?=\p{{L}})|(?i:{_PREFIXES})-)?{_LETTERS}
    (?: (?: (?!{_CLITIC})['’] | [\u200C\u200D\u00AD·״] | {AMPERSAND} | (?<=\d)[.,:/٫٬](?=\d)
          | \.(?=(?i:{_FILE_TYPES}){_END}) ){_LETTERS} )*
"""

# The first alternative that matches wins. In prose `8)` and `Do:` are not emoticons. Invisible characters are skipped.
TOKEN = rf"""
    {WEB} | <user> | {EMOJI} | (?![\w%]{{1,2}}[():;/\\])(?:{EMOTICON}) | {_WORD}
  | [.!?…]+ | -+ | \*+ | =+ | \++ | <+ | >+ | ~+ | '' | `` | [^\s\p{{Cf}}\p{{Cc}}\uFE0E\uFE0F]
"""
_SPECIAL = {*FUSED, *_ABBREVIATIONS.split("|")}
# The words that a pattern above treats specially when this character follows. The last is the elided `un'` in `un't`.
SPECIAL_BEFORE = {".": [*_ABBREVIATIONS.split("|"), "www"], "-": _PREFIXES.split("|"), "n": ["u"]}


def is_word(pieces: pa.Array) -> np.ndarray:
    """Returns bool [pieces], true where a piece is a single word that needs no splitting."""
    odd = pc.match_substring_regex(pieces, f"{UNSPACED}|^(?i:{'|'.join(FUSED)})$")
    return pc.and_not(pc.utf8_is_alnum(pieces), odd).to_numpy(zero_copy_only=False)


def split_prose(piece: str, ignores_case: bool = False) -> list[str]:
    """Tokenises a string that has no white space."""
    if piece.isascii():
        return _split_spaced(piece, ignores_case)
    # Graphemes of unspaced scripts are split off first, or an address would swallow the Chinese sentence after it.
    # `split` puts them at the odd positions.
    tokens = []
    for number, part in enumerate(_GRAPHEME.split(piece, concurrent=False)):
        if number % 2:
            tokens.append(part)
        elif part:
            tokens += _split_spaced(part, ignores_case)
    return tokens


def _split_spaced(piece: str, ignores_case: bool) -> list[str]:
    word = piece[:-1]
    if word.isalnum() and piece[-1] in ',.;:!?)"”' and word.lower() not in _SPECIAL:
        return [word, piece[-1]]  # the commonest case needs no regular expression
    # Releasing the GIL would take longer than the match.
    return compiled(TOKEN, ignores_case).findall(piece, concurrent=False)
