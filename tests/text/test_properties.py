"""What must hold for any input. Hypothesis draws the same examples in every run."""

import collections
import csv
import json
import tempfile
from pathlib import Path

import arff
import numpy as np
import pyarrow as pa
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from lingtext.core.settings import TextSettings
from lingtext.data.sources import Source
from lingtext.extraction.flat_files import open_features, write_features
from lingtext.features.exports import FORMATS, Table
from lingtext.features.ngrams import NgramBag
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features
from lingtext.kernels.scanning import scan_text
from lingtext.text import scanner
from lingtext.text.arpa import read_arpa, write_arpa
from lingtext.text.cells import not_a_formula
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import utf8_of
from lingtext.text.kneser_ney import estimate
from lingtext.text.normalising import nearly_caseless, normalise, normalised
from lingtext.text.patterns import UNSPACED
from lingtext.text.tokenizers import TOKENIZERS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

PARTS = [*"aZé1 \t\n'’.,:;!?()<3@#_-/\\\"&%{}=東ก😡🏽\u200d\u0301\xa0"]
PARTS += ["n't", "http://", "www.", ".com", "&lt;", "<unk>"]
texts = st.lists(st.sampled_from(PARTS) | st.characters(codec="utf-8"), max_size=25).map("".join)
sentences = st.lists(st.lists(st.sampled_from("abcde"), max_size=7), min_size=1, max_size=12)


def tokens_of(corpus):
    return corpus.spell(corpus.types).to_pylist()


@pytest.fixture(scope="module", params=["tweet", "prose", "simple", "whitespace", "sentencepiece"])
def tokenizer(request):
    made = TOKENIZERS[request.param]({"sentencepiece_size": 200})
    made.fit(Source("demo:train").texts())
    return made


@pytest.mark.slow
@seeded
@given(st.lists(texts, max_size=5))
def test_a_text_has_the_same_tokens_alone_and_among_others(tokenizer, some):
    together, alone = tokenizer(some), [tokenizer([text]) for text in some]
    assert tokens_of(together) == [tokens_of(each)[0] for each in alone]
    assert together.text_hashes.tolist() == [each.text_hashes[0] for each in alone]
    assert "" not in together.types.to_pylist()


@seeded
@given(st.sampled_from(["tweet", "prose", "simple", "whitespace"]), texts.map(lambda text: text.replace("&", "+")))
def test_tokens_keep_every_letter_and_digit_in_order(name, text):
    (tokens,) = tokens_of(TOKENIZERS[name]()([text]))
    assert [c for c in "".join(tokens) if c.isalnum()] == [c for c in normalise(text) if c.isalnum()]
    assert not any(" " in token or "\n" in token for token in tokens)


@pytest.mark.slow
@seeded
@given(st.lists(texts, min_size=1, max_size=5), st.booleans())
def test_the_shortcut_hashes_words_as_the_pipeline_does(some, lowercase):
    corpus = TOKENIZERS["simple"]({"lowercase": lowercase})(some)
    data, bounds = utf8_of((nearly_caseless if lowercase else normalised)(pa.array(some)))
    hashes, starts = np.empty(len(data) + 2, np.uint64), np.empty(len(data) + 2, np.int64)
    for text, expected in enumerate(np.split(corpus.hashes[corpus.ids], corpus.offsets[1:-1])):
        tokens = scan_text(data, bounds[text], bounds[text + 1], scanner.character_table(lowercase), hashes, starts)
        assert hashes[1 : tokens + 1].tolist() == expected.tolist()


@pytest.mark.slow
@settings(seeded, max_examples=300)
@given(texts)
def test_the_simple_tokenizer_follows_its_regular_expression(text):
    mark, space = r"[\p{M}\u200c\u200d\xad]", r"[\s\p{Cc}\p{Cf}]"
    letter = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{N}}_])"
    token = rf"{letter}(?:{letter}|{mark}|['’](?={letter}))*|(?!{space}|{mark}).{mark}*"
    text = regex.sub("[\U00020000-\U0010ffff]", "東", text)  # the tokenizer takes all of these for ideographs
    assert tokens_of(TOKENIZERS["simple"]()([text])) == [regex.findall(token, normalise(text), regex.DOTALL)]


@seeded
@given(sentences, st.sets(st.integers(1, 4)), st.integers(1, 50))
def test_ngrams_are_counted_as_by_hand_and_hashing_only_merges_them(some, orders, buckets):
    some, orders = [["a"], *some], tuple(sorted(orders | {1}))
    corpus = Corpus.from_tokens(some)
    exact, hashed = (NgramBag(orders=orders, values="count", buckets=(size,)) for size in (0, buckets))
    exact.fit([corpus], {})
    counts = exact.transform(corpus).toarray()
    for words, row in zip(some, counts, strict=True):
        expected = collections.Counter(" ".join(words[i : i + n]) for n in orders for i in range(len(words) - n + 1))
        assert {name: count for name, count in zip(exact.columns, row, strict=True) if count} == expected
    bucket_of = np.concatenate(exact.state["keys"]) % np.uint64(buckets)
    np.testing.assert_array_equal(hashed.transform(corpus).toarray(), counts @ np.eye(buckets)[bucket_of])


@seeded
@given(sentences, st.integers(1, 5), st.integers(1, 3), st.lists(st.sampled_from("abcdez"), max_size=5))
def test_kneser_ney_sums_to_one_in_any_context(some, order, min_count, context):
    model = estimate([Corpus.from_tokens(some)], order, min_count, quiet=True)
    endings = [[], ["unknown"], *([word] for word in model.vocabulary.words[3:])]
    scores = [model.score(Corpus.from_tokens([context + ending]))[len(context)] for ending in endings]
    assert (10 ** np.array(scores, float)).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
@seeded
@given(sentences, sentences, st.integers(1, 4))
def test_a_language_model_is_the_same_from_shards_and_through_arpa(first, second, order):
    whole = Corpus.from_tokens(first + second)
    sharded = estimate([Corpus.from_tokens(first), Corpus.from_tokens(second)], order, quiet=True)
    with tempfile.TemporaryDirectory() as folder:
        write_arpa(sharded, Path(folder, "model.arpa"))
        found = read_arpa(Path(folder, "model.arpa")).score(whole)
    np.testing.assert_array_equal(found, estimate([whole], order, quiet=True).score(whole))


@pytest.mark.slow
@seeded
@given(st.lists(st.lists(texts, min_size=1, max_size=4), min_size=1, max_size=4), st.integers(0, 4))
def test_the_store_gives_back_what_went_in_wherever_it_was_interrupted(shards, written):
    options = {"words": {}, "surface": {}, "ngrams": {"buckets": (16,)}}
    pipeline = Pipeline(TextSettings(), {name: {"extractor": name, **its} for name, its in options.items()})
    corpora = [pipeline.read(some).with_(labels=np.arange(len(some), dtype=np.int32)) for some in shards]
    pipeline.fit(corpora, {"vectors": None})
    with tempfile.TemporaryDirectory() as folder:
        write_features(Path(folder), pipeline.extractors, corpora[:written], pipeline.transform)
        for path in Path(folder).glob("*.bin") if written < len(shards) else ():
            path.write_bytes(path.read_bytes() + b"half a shard")
        write_features(Path(folder), pipeline.extractors, corpora, pipeline.transform)
        blocks, found = open_features(Path(folder))
        whole = pipeline.read(sum(shards, []))
        expected = Features.of(blocks, pipeline.transform(whole), whole.lengths)
        np.testing.assert_equal(found[:-1], expected[:-1])
        np.testing.assert_equal(found.bags, expected.bags)


def read_back(name, path, width):
    """With another reader than ours: the matrix, and the labels as the format holds them."""
    if name == "npz":
        classes = json.loads(np.load(path)["classes"].item())
        return sparse.load_npz(path).toarray(), [classes[i] for i in np.load(path)["labels"]]
    if name == "libsvm":
        matrix, labels = load_svmlight_file(path, n_features=width, zero_based=False)
        return matrix.toarray(), labels
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:] if name == "csv" else arff.load(file)["data"]
    return np.array([row[:-1] for row in rows], float), [row[-1] for row in rows]


@pytest.mark.slow
@seeded
@given(st.data(), st.sampled_from(["csv", "arff", "libsvm", "npz"]), st.integers(1, 4), st.integers(1, 4))
def test_an_export_reads_back_the_same(data, name, rows, width):
    cells = st.just(0.0) | st.floats(width=32, allow_nan=False, allow_infinity=False)
    matrix = np.array(data.draw(st.lists(cells, min_size=rows * width, max_size=rows * width)), np.float32)
    classes = data.draw(st.lists(texts.map(str.strip).filter(bool), min_size=2, max_size=2, unique=True))
    columns = [f"{i}:{data.draw(texts)}" for i in range(width)]
    table = Table(sparse.csr_array(matrix.reshape(rows, width)), columns, np.arange(rows, dtype=np.int32) % 2, classes)
    with tempfile.TemporaryDirectory() as folder:
        FORMATS[name]().write(Path(folder, "out"), table)
        values, labels = read_back(name, Path(folder, "out"), width)
    np.testing.assert_array_equal(values.astype(np.float32).ravel(), matrix)
    spelt = {"csv": list(map(not_a_formula, classes)), "libsvm": [0, 1]}.get(name, classes)
    assert list(labels) == [spelt[i] for i in table.labels]
