import itertools

import numpy as np
import pyarrow as pa
import regex

from lingtext.kernels.hashing import combine
from lingtext.kernels.lanes import aligned_rows
from lingtext.kernels.tagging import TEMPLATES, tag_texts
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.perceptron import _feature_hashes


def attributes(written, word, form, kind):
    for pattern, sign in ((r"\p{Ll}+", "a"), (r"\p{Lu}{2,}", "AA"), (r"\p{Lu}", "A"), (r"\p{N}+", "0")):
        form = regex.sub(pattern, sign, form)
    squeezed = regex.sub(r"([aehilosuy])\1+", r"\1", word)
    found = {"written": written, "word": word, "squeezed": squeezed, "shape": form, "kind": str(kind)}
    found |= {"consonants": regex.sub("[aeiou']", "", squeezed), "length": str(min(len(word), 8))}
    return found | {f"first{n}": word[:n] for n in range(1, 5)} | {f"last{n}": word[-n:] for n in range(1, 5)}


def test_features_are_the_hashes_of_the_plainly_written_attributes():
    words = (
        "a Sooo goood!! ?!? XBOX360x Über ÉÉÉé ٣4 東京都庁舎 don’t @desk #BigWin :-D http://a.b/c 😀 ssstttrrretched"
    )
    corpus = Corpus.from_tokens([words.split()])
    columns = (column.to_pylist() for column in (corpus.types, corpus.words, corpus.forms))
    for hashes, *spellings in zip(_feature_hashes(corpus), *columns, corpus.kinds, strict=False):
        values = pa.array([attributes(*spellings)[name] for _, name in TEMPLATES])
        np.testing.assert_array_equal(hashes, combine(hash_strings(values), np.arange(len(values), dtype=np.uint64)))


def test_viterbi_finds_the_best_of_all_sequences():
    random, tags, ids = np.random.default_rng(0), 18, np.int32([0, 1, 2, 2, 1])
    weights, transitions = aligned_rows(40, tags), aligned_rows(tags + 1, tags)
    weights[:, :tags], transitions[:, :tags] = random.normal(size=(40, tags)), random.normal(0, 5, (tags + 1, tags))
    rows, expected = random.integers(40, size=(4, len(TEMPLATES)), dtype=np.int32), []
    for text in (ids[:3], ids[3:]):
        types = np.pad(text, 2, constant_values=3)
        scores = sum(weights[rows[types[2 + offset :][: len(text)], i]] for i, (offset, _) in enumerate(TEMPLATES))
        paths = np.array(list(itertools.product(range(tags), repeat=len(text))))
        before = np.pad(paths, [(0, 0), (1, 0)], constant_values=tags)[:, :-1]
        expected += [*paths[(scores[np.arange(len(text)), paths] + transitions[before, paths]).sum(axis=1).argmax()]]
    assert tag_texts(rows, ids, np.array([0, 3, 3, 5]), weights, transitions).tolist() == expected
