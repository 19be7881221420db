import itertools

import numpy as np
import pyarrow as pa
import pytest
import regex

from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import combine
from lingtext.kernels.lanes import aligned_rows
from lingtext.kernels.tagging import TEMPLATES, feature_hashes, feature_rows, rival_gains, tag_texts
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.perceptron import _spellings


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
    for hashes, *spellings in zip(feature_hashes(*_spellings(corpus)), *columns, corpus.kinds, strict=False):
        values = pa.array([attributes(*spellings)[name] for _, name in TEMPLATES])
        np.testing.assert_array_equal(hashes, combine(hash_strings(values), np.arange(len(values), dtype=np.uint64)))


def test_features_are_looked_up_for_every_type_and_for_the_ends():
    spellings = _spellings(Corpus.from_tokens([[f"Word{number}" for number in range(1024)]]))
    index = HashIndex(np.unique(hashes := feature_hashes(*spellings))[::2])
    np.testing.assert_array_equal(feature_rows(*spellings, (index.keys, index.slots)), 1 + index.find(hashes))


def tagged(texts, weights, transitions):
    """Returns the tags of the texts, and each text's scores [tokens, tags]. There are 40 features and 9 types."""
    rows = np.random.default_rng(0).integers(40, size=(10, len(TEMPLATES)), dtype=np.int32)
    padded, tags = (aligned_rows(*weights.shape), aligned_rows(*transitions.shape)), weights.shape[1]
    padded[0][:, :tags], padded[1][:, :tags] = weights, transitions
    ids, offsets = np.concatenate(texts).astype(np.int32), np.cumsum([0, *map(len, texts)])
    scores = [
        sum(weights[rows[types[2 + offset :][: len(types) - 4], i]] for i, (offset, _) in enumerate(TEMPLATES))
        for types in (np.int32([9, 9, *text, 9, 9]) for text in texts)
    ]
    return tag_texts(rows, ids, offsets, *padded, rival_gains(transitions)).tolist(), scores


def test_viterbi_finds_the_best_of_all_sequences():
    random, tags, expected = np.random.default_rng(0), 18, []
    transitions = random.normal(0, 5, (tags + 1, tags))
    found, by_text = tagged([[0, 1, 2], [], [2, 1]], random.normal(size=(40, tags)), transitions)
    for scores in filter(len, by_text):
        paths = np.array(list(itertools.product(range(tags), repeat=len(scores))))
        before = np.pad(paths, [(0, 0), (1, 0)], constant_values=tags)[:, :-1]
        expected += [*paths[(scores[np.arange(len(scores)), paths] + transitions[before, paths]).sum(axis=1).argmax()]]
    assert found == expected


@pytest.mark.parametrize("tags", [1, 16, 25, 45])
@pytest.mark.parametrize("spread", [0, 2, 9, 200])
def test_skipping_rivals_changes_no_tag(tags, spread):
    """Whole numbers make every sum exact, so even ties must come out as in the plain algorithm."""
    random, expected = np.random.default_rng(0), []
    transitions = random.integers(-spread, spread + 1, (tags + 1, tags))
    texts = [random.integers(9, size=length) for length in range(1, 40)]
    found, by_text = tagged(texts, random.integers(-4, 5, (40, tags)), transitions)
    for scores in by_text:
        scores[0] += transitions[-1]
        for position in range(1, len(scores)):
            scores[position] += (scores[position - 1][:, None] + transitions[:-1]).max(axis=0)
        path = [scores[-1].argmax()]
        for row in scores[-2::-1]:
            path.append((row + transitions[:-1, path[-1]]).argmax())
        expected += path[::-1]
    assert found == expected
