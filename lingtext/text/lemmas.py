"""Lemmas from simplemma's dictionaries. They ignore context, so each word type is looked up only once."""

import functools

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError
from lingtext.text.normalising import caseless

# simplemma's codes, each with its other ISO 639 codes.
_LANGUAGES = """
    ar/ara ast bg/bul ca/cat cs/ces/cze cy/cym/wel da/dan de/deu/ger el/ell/gre en/eng enm eo/epo es/spa et/est
    fa/fas/per fi/fin fr/fra/fre ga/gle gd/gla gl/glg grc gv/glv hbs/sh/bs/bos/hr/hrv/sr/srp he/heb hi/hin hu/hun
    hy/hye/arm id/ind is/isl/ice it/ita ka/kat/geo la/lat lb/ltz lt/lit lv/lav mk/mkd/mac ml/mal ms/msa/may
    nb/nob/no/nor nl/nld/dut nn/nno pl/pol pt/por ro/ron/rum ru/rus se/sme sk/slk/slo sl/slv sq/sqi/alb sv/swe
    sw/swa tl/tgl tr/tur uk/ukr
"""
_CODES = {code: codes.split("/")[0] for codes in _LANGUAGES.split() for code in codes.split("/")}


def check_language(language: str) -> str:
    """Returns simplemma's code for an ISO 639 language code, or raises a UserError that lists the known ones."""
    if language.lower() not in _CODES:
        known = ", ".join(sorted(set(_CODES.values())))
        raise UserError(f"There are no lemmas for the language {language!r}. Known: {known}.")
    return _CODES[language.lower()]


def lemmatize(words: pa.Array, language: str, are_folded: bool = False) -> pa.Array:
    """Returns the lemma of each word. Pass types and not tokens, since each word costs a Python call.

    `are_folded` says that the words come from `caseless`, and so may not be spelt as a dictionary spells them.
    """
    import simplemma

    code = check_language(language)
    spellings = _spellings(code) if are_folded else {}
    lemmas = [simplemma.lemmatize(spellings.get(word, word), code) if word else word for word in words.to_pylist()]
    return pa.array(lemmas, pa.string())


@functools.cache
def _spellings(code: str) -> dict[str, str]:
    """Maps a folded word that the dictionary lacks, such as `strassen`, to the entry that it stands for, `straßen`."""
    from simplemma.strategies.dictionaries.dictionary_factory import DEFAULT_DICTIONARY_FACTORY

    entries = pa.array(list(DEFAULT_DICTIONARY_FACTORY.get_dictionary(code)), pa.string())
    lower, folded = pc.utf8_lower(entries), caseless(entries)
    is_lacking = pc.invert(pc.is_in(folded, lower))
    return dict(zip(folded.filter(is_lacking).to_pylist(), lower.filter(is_lacking).to_pylist(), strict=True))
