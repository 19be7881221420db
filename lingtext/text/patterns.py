"""The regular expressions that define the tokens of a tweet, and their kinds.

Every pattern that can fail after a long scan has a bounded repeat. That keeps tokenising linear.
"""

import enum
import functools
import html

import regex


class Kind(enum.IntEnum):
    """The kinds of token. WEB is a web or e-mail address."""

    WORD = 0
    USER = 1
    WEB = 2
    HASHTAG = 3
    EMOTICON = 4
    EMOJI = 5
    PUNCTUATION = 6


# Scripts written without spaces, and the kana signs that belong to no script. RE2 and `regex` both read this.
_SCRIPTS = "Han Hiragana Katakana Bopomofo Yi Thai Lao Khmer Myanmar Tai_Le Tai_Tham New_Tai_Lue Javanese Balinese"
UNSPACED = "[" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS.split()) + "ーｰﾞﾟ]"
# A character of a word. Variation selectors count as marks in Unicode, but belong to emoji.
LETTER = r"[[\p{L}\p{N}\p{M}_]--[\uFE0E\uFE0F\u20E3]]"
_START = r"(?<![\p{L}\p{N}])"
_END = r"(?![\p{L}\p{N}])"

# An address does not end in punctuation: that belongs to the sentence around it.
_PATH = r"""[^\s<>"“”…\p{Extended_Pictographic}]*[\p{L}\p{N}/=_#~%+-]"""
_DOMAINS = "com|org|net|edu|gov|mil|info|biz|io|ly|fm|tv|gl|gd|uk|ca|au|de|fr|eu"
WEB = rf"""
    (?i:https?://|www\.){_PATH}
  | [A-Za-z0-9._+-]{{1,64}}(?<=[A-Za-z0-9])@(?:[A-Za-z0-9-]{{1,63}}\.){{1,4}}[A-Za-z]{{2,12}}{_END}
  | (?:[A-Za-z0-9][A-Za-z0-9-]{{0,62}}\.){{1,4}}(?:{_DOMAINS}|co(?=/)|me(?=/)){_END}(?:(?=/){_PATH})?
  | <web>
"""

# Emoticons made of letters alone. Any other run of letters is a word.
LETTER_FACES = ["XD", "xD", "XDD", "xDD", "XP", "xP", "XO"]
DIGIT_FACES = ["8-0", "8-D", "8-d", "8-O", "8-o"]  # what EMOTICON, in any case, takes from the words with a hyphen
_NOSE = r"[-'’^*,_o]{0,2}"
_EYE = r"[-\^*><;=¬ಠ@oO0TxXuU.]"
EMOTICON = rf"""
    # Upright emoticons: -_- (^_^) o.O \o/
    \((?:{_EYE}[_.-]{{1,20}}{_EYE}|\^\^)\)
  | {_START}[oO0TxXuU]_{{1,20}}[oO0TxXuU]{_END} | {_START}[oO]\.[oO0]{_END}(?!\.)
  | [-\^*><;=¬ಠ@.]_{{1,20}}[-\^*><;=¬ಠ@.] | \^[.o-]?\^ | >\.[<>] | <\.< | -\.- | \*?\\[om]/\*? | ¯\\_\(ツ\)_/¯
    # Eyes first. A mouth that is a letter or a digit must not start a word: `verdict:Delightful`.
  | (?:[>}}<]|{_START}[0O](?=:-?\)))?[:;=]{_NOSE}
    (?: \)+ | \(+(?![\p{{L}}\p{{N}}]{{2}}) | (?:[\]\[]+|[}}{{|*$@\#&]|/+|\\+|D+|[Pp]+){_END} )
  | (?:>|{_START})[:;=]{_NOSE}(?:[OoSsXxdlLEFcCþÞ39]|b\)){_END}
    # Eyes that could be text stand alone: 8) X-(
  | ^(?:[8B%]-?[()/\\]|[Xx]-?[()]|8-[0DO]|\|D|>[/\\\[]|\^o\))$
    # Mouth first. `):` after a word closes a bracket instead.
  | (?:\({{1,20}}|{_START}(?:\){{1,20}}|[D\[\]/]))[-o']?[:;=]{_END}(?![()/])
  | <[/\\]?3+(?![\p{{N}}%]|[.,]\d)
  | {_START}(?:{"|".join(LETTER_FACES)})(?!{LETTER}|['’-]{LETTER})
"""

_PICTURE = r"\p{Extended_Pictographic}[\uFE0E\uFE0F\p{Emoji_Modifier}\U000E0020-\U000E007F]*"
EMOJI = rf"{_PICTURE}(?:\u200D{_PICTURE})* | \p{{Regional_Indicator}}{{2}} | [0-9\#*]\uFE0F?\u20E3"

# Joins `AT&T` but not `tea&cake`. Where case is ignored, the lengths of the two sides have to tell these apart.
AMPERSAND = r"(?<=\p{Lu})&(?=\p{Lu})"
_CASELESS_AMPERSAND = r"&(?<=\b\p{L}{1,2}&)(?=\p{L}{1,2}\b)"

WORD = rf"""
    (?:[A-Za-z]\.){{2,8}}{_END} | (?i:mrs?|ms|dr|st|jr|sr|vs|sen)\.(?![.!?])
  | [A-Za-z]/[A-Za-z]{_END}(?!['’/]) | [wW]/{_END}
  | (?:\p{{Sc}}(?=\d))?{LETTER}+
    (?: (?:['’`\u200C\u200D\u00AD-]|\*{{1,5}}|{AMPERSAND}|(?<=\d)[.,:/](?=\d)){LETTER}+ )*
    (?:(?<=\d)%)?
"""

# Sentence marks in any mix, arrows, or one sign repeated. Invisible characters are not tokens.
PUNCTUATION = r"""
    [.!?,…]+ | <{0,20}[-=]{1,20}>+ | <{1,20}[-=]+(?!>)
  | (?P<sign>[^\s\p{Cf}\p{Cc}\uFE0E\uFE0F])(?:(?P=sign)(?![\p{L}\p{N}](?<=[@\#$<].)))*
"""

# The first alternative that matches wins. Group names are members of Kind.
TOKEN = rf"""
    (?P<WEB>{WEB}) | (?P<USER>@{LETTER}+|<user>) | (?P<EMOJI>{EMOJI}) | (?P<HASHTAG>\#{LETTER}+)
  | (?P<EMOTICON>{EMOTICON}) | (?P<WORD>{WORD}) | (?P<PUNCTUATION>{PUNCTUATION})
"""
_SIGNS = regex.compile(r"[\p{P}\p{S}]+")


def for_case(pattern: str, ignores_case: bool) -> str:
    """With `ignores_case`, returns a pattern that cuts `EXAMPLE.COM` and `:d` as it cuts other cases."""
    return "(?i-f)" + pattern.replace(AMPERSAND, _CASELESS_AMPERSAND) if ignores_case else pattern


@functools.cache
def compiled(pattern: str, ignores_case: bool) -> regex.Pattern[str]:
    """Compiles the `for_case` form of a verbose pattern."""
    return regex.compile(for_case(pattern, ignores_case), regex.VERBOSE | regex.VERSION1)


# The semicolon is required: `html.unescape` alone would read `&copy=2` in an address as a sign.
ENTITY = r"&(?:amp;){0,3}(amp|lt|gt|quot|apos|nbsp|\#\d{1,6}|\#x[0-9a-fA-F]{1,5});"


def unescape(piece: str, ignores_case: bool = False) -> str:
    """Decodes HTML entities. Twitter's API and many web pages write `<3` as `&lt;3`, at times escaped twice."""
    if "&" not in piece:
        return piece
    return compiled(ENTITY, ignores_case).sub(lambda match: html.unescape(f"&{match[1].lower()};"), piece)


def kind_of(token: str, ignores_case: bool = False) -> Kind:
    """Returns the Kind of one token, by the patterns alone."""
    match = compiled(TOKEN, ignores_case).match(token, concurrent=False)
    if match and match.end() == len(token):
        return Kind[str(match.lastgroup)]
    return Kind.PUNCTUATION if _SIGNS.fullmatch(token, concurrent=False) else Kind.WORD
