"""The regular expressions that define the tokens of prose, after the English Web Treebank of Universal Dependencies.

As in `patterns`, whatever can fail after a long scan has a bounded repeat. That keeps tokenising linear.
"""

import functools
import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from lingtext.kernels import prose as kernel
from lingtext.kernels.spelling import UNSTABLE, packed_words
from lingtext.text.normalising import fold_case
from lingtext.text.patterns import AMPERSAND, EMOJI, EMOTICON, LETTER, LETTER_FACES, UNSPACED, WEB, compiled
from lingtext.text.spelling import ByCharacter, character_table

_UNSPACED = regex.compile(UNSPACED)
_GRAPHEME = regex.compile(rf"((?={UNSPACED})(?!\d)\X\p{{M}}*)")

# Deletes the letters and digits of the scripts that have spaces.
_WITHOUT_LETTERS = ByCharacter(lambda page: pc.if_else(_are_spaced_letters(page), None, page))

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
_SPECIAL_BEFORE = {".": [*_ABBREVIATIONS.split("|"), "www"], "-": _PREFIXES.split("|"), "n": ["u"]}


def _are_spaced_letters(page: pa.Array) -> pa.Array:
    # Arrow's patterns do not know the latest Han characters.
    return pc.and_(pc.utf8_is_alnum(page), pa.array([not _UNSPACED.match(each) for each in page.to_pylist()]))


def is_word(piece: str) -> bool:
    """Returns whether a piece is a single word that needs no splitting."""
    is_plain = piece.isalnum() if piece.isascii() else not piece.translate(_WITHOUT_LETTERS)
    return is_plain and piece.casefold() not in FUSED


@functools.cache
def kernel_tables(ignores_case: bool, only_spaces: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `characters` and `exceptions` of `find_pieces`. With `only_spaces`, every piece is hard."""
    roles = {kernel.SPACE: "".join(filter(str.isspace, map(chr, range(128))))}
    if not only_spaces:
        # The Latin, Greek and Cyrillic alphabets, less the letters that a pattern without case could take for ASCII.
        letters = "".join(letter for letter in map(chr, range(0x530)) if letter.isalpha() and letter not in "İıſ")
        roles |= {kernel.LETTER: letters, kernel.DIGIT: string.digits, kernel.STOP: ".!?…"}
        roles |= {kernel.SIGN: ',")$%\\“”–—', kernel.JOINER: "'’-@#_:;/(="}
    characters, lower = np.zeros(kernel.CODES, np.uint32), character_table()[: kernel.CODES].tolist()
    for role, members in roles.items():
        for member in members:
            is_unstable = ignores_case and lower[ord(member)] & UNSTABLE
            # A letter that folds to two, such as ß, is left to the patterns.
            if len(folded := fold_case(member) if is_unstable else member) == 1 and ord(folded) < kernel.CODES:
                characters[ord(member)] = lower[ord(folded)] >> 8 << 8 | role
    exceptions = [(word.lower(), 0) for word in (*FUSED, *LETTER_FACES)]
    exceptions += [(word, ord(after)) for after, words in _SPECIAL_BEFORE.items() for word in words]
    words, followers = zip(*exceptions, strict=True)
    return characters, np.column_stack([packed_words(list(words)), followers])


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
