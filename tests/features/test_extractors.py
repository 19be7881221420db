"""INFODENS's features, against values worked out by hand or by scikit-learn."""

import collections
import math

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from test_style import spacy_rules

from lingtext import UserError
from lingtext import config as configs
from lingtext.core.dealing import inner_turns
from lingtext.data.sources import Source
from lingtext.features import EXTRACTORS
from lingtext.testing import check_extractor
from lingtext.text import ngrams
from lingtext.text.corpus import Corpus
from lingtext.text.identity import copy_keys
from lingtext.text.kneser_ney import estimate
from lingtext.workflow.run import prepare, train_and_evaluate

PENN = "The\tDT\ncats\tNNS\nran\tVBD\nhome\tRB\n.\t.\n\n" * 5


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    path = tmp_path_factory.mktemp("tags") / "tags.conll"
    path.write_text(PENN)
    return str(path)


@pytest.fixture
def extract(write):
    """One block's columns and its rows of train and test, on texts that are split at spaces."""

    def run(options, train, test=(), header="text", **overrides):
        sources = {}
        for split, rows in (("train", train), ("test", test or train)):
            lines = [f"{row}\t{'ab'[i % 2]}" for i, row in enumerate(rows)]
            sources[split] = str(write(f"{split}.tsv", "\n".join([f"{header}\tlabel", *lines])))
        values = {"data": sources | {"dev_share": 0}, "text": {"tokenizer": "whitespace", "placeholders": False}}
        store = prepare(configs.resolve(values | {"features": {"it": options}}, overrides))
        matrices = [store.splits[split].matrix(store.blocks[0]) for split in ("train", "test")]
        dense = [each.toarray() if hasattr(each, "toarray") else each for each in matrices]
        return list(store.pipeline().extractors["it"].columns), *dense

    return run


def by_name(columns, row):
    return {name: pytest.approx(value) for name, value in zip(columns, row.tolist(), strict=True) if value}


def builtin_extractors():
    configs.resolve({})
    return [name for name, cls in EXTRACTORS.classes.items() if cls.__module__.startswith("lingtext.")]


@pytest.mark.slow
@pytest.mark.parametrize("name", builtin_extractors())
def test_every_extractor_meets_the_contract(name, tagger, tiny_encoder, tmp_path):
    options, columns = {
        **dict.fromkeys(("encoder", "tuned_encoder"), ({"model": str(tiny_encoder), "max_pieces": 16}, None)),
        "static_vectors": ({"model": str(tiny_encoder), "size": 8}, None),
        "word_sentiment": ({"lexicons": "vader"}, None),
        "sentence_sentiment": ({"lexicons": "vader", "tagger": tagger}, None),
        "sentence_counts": ({"emoticons": ""}, None),
        "lexical": ({"of": f"tags:{tagger}"}, None),
        "grammar": ({"penn": tagger, "universal": tagger}, None),
        "function_words": ({"tagger": ""}, None),
        "masked_ngrams": ({"function_tagger": "", "mask": "frequency", "tagger": tagger}, None),
        "syntax": ({"model": name == "syntax.v1" and spacy_rules(tmp_path)}, None),
        "numbers": ({"names": "price"}, {"price": ["1.5", "", "-2"]}),
        "categories": ({"names": "shop"}, {"shop": ["north", "", "south"]}),
        "libsvm": ({}, {"libsvm": ["1 2:0.5 7:1", "0", "3:2"]}),
        "mean_vector": ({"size": 5, "epochs": 1}, None),
        "fasttext": ({"epochs": 1, "folds": 2}, None),
        "cnn": ({"epochs": 1, "folds": 0, "widths": 2, "filters": 3, "lexicons": "vader"}, None),
    }.get(name.rpartition(".")[0].removeprefix("pair_"), ({}, None))
    if name.startswith("pair_"):
        options = options | {"names": ("a", "b")}
        columns = {
            "a": ["not a cat", "", "東京は晴れ", "a cat"],
            "b": ["a cat", "a naïve dog", "東京は雨", "", "a cat"],
        }
    check_extractor(name, options, columns)


@pytest.mark.slow
@pytest.mark.parametrize("values", ["count", "binary", "tfidf"])
@pytest.mark.parametrize("unit", ["word", "char_wb"])
def test_ngrams_agree_with_scikit_learn(extract, values, unit):
    train, test = ([t.lower() for t in Source(f"demo:{split}").texts() if t.isascii()] for split in ("train", "test"))
    orders = (1, 2, 3) if unit == "word" else (2, 3)  # scikit-learn pads a word that is shorter than the order
    options = {"extractor": "ngrams" if unit == "word" else "character_ngrams", "orders": orders, "values": values}
    columns, _, found = extract(options, train, test, **{"data.shard_rows": 100})
    settings = {"analyzer": unit, "ngram_range": (orders[0], 3), "token_pattern": r"\S+" if unit == "word" else None}
    theirs = CountVectorizer(binary=values == "binary", **settings)
    theirs = TfidfVectorizer(sublinear_tf=True, **settings) if values == "tfidf" else theirs
    expected = theirs.fit(train).transform(test).toarray()
    assert sorted(columns) == theirs.get_feature_names_out().tolist()
    np.testing.assert_allclose(found[:, np.argsort(columns)], expected, rtol=1e-5)


@pytest.mark.parametrize("min_count", [1, 2, 7, 300])
@pytest.mark.parametrize("tokens", [0, 10_000], ids=["a crowded sketch", "a roomy sketch"])
def test_counts_are_exact_and_in_order_of_appearance(min_count, tokens):
    random = np.random.default_rng(0)
    texts = [[f"w{i}" for i in random.zipf(1.6, random.integers(9))] for _ in range(2000)]
    expected = collections.Counter(" ".join(text[i : i + 2]) for text in texts for i in range(len(text) - 1))
    shards = [(Corpus.from_tokens(texts[i : i + 300]), None) for i in range(0, 2000, 300)]
    counted = ngrams.count_ngrams(shards, 2, min_count, tokens)
    found = list(zip(counted.names.to_pylist(), counted.counts.tolist(), strict=True))
    assert found == [pair for pair in expected.items() if pair[1] >= min_count] != []


def test_cutoffs_limits_and_shares(extract):
    train, test = ["a b a b", "a c d d"], ["a a b z"]
    columns, _, rows = extract({"extractor": "ngrams", "min_count": (3, 2), "values": "per_distinct"}, train, test)
    assert (columns, by_name(columns, rows[0])) == (["a", "a b"], {"a": 2 / 3, "a b": 1 / 3})
    columns, _, rows = extract({"extractor": "ngrams", "limit": 2, "values": "mean", "decimals": 2}, train, test)
    assert by_name(columns, rows[0]) == {"a": 0.29, "b": 0.14}
    scaled = {"extractor": "ngrams", "orders": 1, "min_count": 30, "min_count_rows": 20}
    assert extract(scaled, train)[0] == ["a"]
    assert extract(scaled | {"min_count_rows": 2000}, train)[0] == ["a", "b", "d"]


@pytest.mark.slow
def test_hashing_keeps_each_order_apart_and_heeds_cutoffs(extract):
    options = {"extractor": "ngrams", "buckets": (100, 50), "values": "count"}
    columns, _, rows = extract(options, ["a b", "a"], ["x y z x"])
    assert (len(columns), columns[100], rows[0, :100].sum(), rows[0, 100:].sum()) == (150, "2-gram bucket 0", 4, 3)
    assert extract(options | {"min_count": 2}, ["a b", "a"], ["a b a"])[2].sum() == 2
    signed = extract(options | {"signed": True, "buckets": 9999}, ["a", "b"], [" ".join("abcdefghijklmnop")])[2]
    assert set(signed[0]) == {-1, 0, 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("of", "expected"),
    [
        ("tags:{}", ["DT NNS", "NNS VBD", "VBD RB", "RB ."]),
        ("mixed:{}", ["the NNS", "NNS VBD", "VBD RB", "RB ."]),
        ("lemmas:eng", ["the cat", "cat run", "run home", "home ."]),
        ("column:own", ["X y"]),
    ],
)
def test_ngrams_of_other_streams(extract, tagger, of, expected):
    options = {"extractor": "ngrams", "of": of.format(tagger), "orders": 2}
    assert extract(options, ["The cats ran home .\tX y"] * 2, header="text\town")[0] == expected


def test_another_text_column_and_another_vocabulary(extract, write):
    assert extract({"extractor": "ngrams", "orders": 1, "text": "title"}, ["a\tB", "a\tc"], header="text\ttitle")[
        0
    ] == ["b", "c"]
    options = {"extractor": "ngrams", "orders": 1, "texts": str(write("other.txt", "z a\n")), "values": "count"}
    assert extract(options, ["a a b", "c"])[1].tolist() == [[0, 2], [0, 0]]


def test_no_ngrams_names_the_extractor_and_the_setting(extract):
    with pytest.raises(UserError, match=r"features.it \(ngrams.v1\).*orders=\(3,\)"):
        extract({"extractor": "ngrams", "orders": 3}, ["yes", "no"])


def test_surface_and_lexical(extract, tagger):
    columns, rows, _ = extract({"extractor": "surface"}, ["banana Tea tea boats", ""])
    assert by_name(columns, rows[0]) == {
        "length": 4,
        "word length": 17 / 4,
        "syllable ratio": 3 / 4,
        "type token ratio": 3 / 4,
    }
    assert not rows[1].any()
    options = {"extractor": "lexical", "of": f"tags:{tagger}", "content_tags": ("NNS", "VBD")}
    np.testing.assert_allclose(extract(options, ["The cats ran home .", ""])[1], [[3 / 5, 2 / 5], [0, 0]])


def test_quantiles_cut_at_equal_totals(extract):
    train = ["a a a a a a b b b", "c c c once"]
    columns, _, rows = extract({"extractor": "quantiles", "quantiles": 2}, train, ["a b c once", ""])
    assert columns == ["1-grams in band 1", "1-grams in band 2", "1-grams unknown"]
    assert rows.tolist() == [[0.25, 0.5, 0.25], [0, 0, 0]]
    assert len(extract({"extractor": "quantiles", "quantiles": 9}, train)[0]) == 4


def test_language_model_statistics(extract, write):
    arpa = write("model.arpa", "\\data\\\nngram 1=4\n\n\\1-grams:\n-3 <unk>\n0 <s>\n-2 </s>\n-1 a\n\n\\end\\\n")
    names = (
        "log_probability log2_probability perplexity word_perplexity surprisal surprisal_variance cumulative_variance"
    )
    options = {"extractor": "language_model", "arpa": str(arpa), "statistics": names.split()}
    bits = math.log2(10)
    expected = [[-2, -2 * bits, 100, 100, 2 * bits, 0, 0]]
    expected.append([-6, -6 * bits, 100, 1000, 6 * bits, np.var([1, 3, 2]) * bits**2, np.var([1, 4, 6])])
    np.testing.assert_allclose(extract(options, ["", "a z"])[1], expected, rtol=1e-6, atol=1e-9)


def test_no_training_row_is_scored_by_a_model_that_saw_it(extract, write):
    train = [f"the {word} was {word}ish" for word in ["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"]] * 2
    options = {"extractor": "language_model", "order": 3, "statistics": "log_probability", "folds": 3}
    _, held_out, seen = extract(options, train)
    corpus = Corpus.from_tokens([text.split() for text in train])
    folds = corpus.with_(turns=lambda: inner_turns(copy_keys([pa.array(train)]), np.arange(16) % 2, 0)).folds(3)
    for row, fold in enumerate(folds):
        model = estimate([corpus.select(folds != fold)], 3)
        assert held_out[row, 0] == pytest.approx(model.score(corpus.select(np.arange(16) == row)).sum())
    assert held_out.max() < seen.min()

    outside = {"texts": str(write("outside.txt", "\n".join([*train, "the end"])))}
    only_new = {"texts": str(write("new.txt", "the end"))}
    np.testing.assert_array_equal(extract(options | outside, train)[1], extract(options | only_new, train)[1])
    assert extract(options | outside | {"as_given": True}, train)[1].min() > held_out.max()


def test_the_mean_vector_skips_unknown_words(extract, write):
    options = {"extractor": "mean_vector", "source": str(write("vectors.txt", "tea 1 2\npot 4 8\n"))}
    assert extract(options, ["tea tea new pot", "new"])[1].tolist() == [[2, 4], [0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"extractor": "fasttext"}, {"extractor": "cnn", "widths": 1, "filters": 8, "epochs": 12}], ids=str
)
def test_learned_blocks_learn_signal_and_give_training_rows_no_sign_of_their_own_label(extract, options):
    def separation(rows):
        """Between the classes' means, in standard deviations."""
        return np.linalg.norm(rows[::2].mean(axis=0) - rows[1::2].mean(axis=0)) / (
            np.linalg.norm(rows.std(axis=0)) or 1
        )

    unique = [f"word{i}" for i in range(400)]
    _, held_out, seen = extract(options | {"folds": 2}, unique)
    assert separation(seen) > 1.2
    assert separation(held_out) < 0.3
    _, held_out, _ = extract(options | {"folds": 2}, [f"word{i} {'xy'[i % 2]}" for i in range(400)])
    assert separation(held_out) > 1.2


def test_numbers_categories_and_libsvm(extract):
    train, test = ["t\t1\tnorth\t1 2:5 # note", "t\t3\t south\t0 1:1"], ["t\tNA\teast\t3:7", "t\t\tsouth\t1:2"]
    given = {"train": train, "test": test, "header": "text\tprice\tshop\tlibsvm"}
    columns, known, new = extract({"extractor": "numbers", "names": "price"}, **given)
    assert (columns, known.tolist(), new.tolist()) == (["price", "price missing"], [[1, 0], [3, 0]], [[2, 1], [2, 1]])
    columns, _, new = extract({"extractor": "categories", "names": "shop"}, **given)
    assert (columns, new.tolist()) == (["shop=north", "shop=south"], [[0, 0], [0, 1]])
    columns, known, new = extract({"extractor": "libsvm"}, **given)
    assert (columns, known.tolist(), new.tolist()) == (["libsvm 1", "libsvm 2"], [[0, 5], [1, 0]], [[0, 0], [2, 0]])
    with pytest.raises(UserError, match="'shop': the cell 'north' is not a number"):
        extract({"extractor": "numbers", "names": "shop"}, **given)


def test_a_libsvm_index_past_the_limit_is_refused(extract):
    header = "text\tlibsvm"
    with pytest.raises(UserError, match="index 2,000,000,000.*max_index"):
        extract({"extractor": "libsvm"}, ["t\t1:1", "t\t2000000000:1"], header=header)
    assert len(extract({"extractor": "libsvm", "max_index": 9}, ["t\t1:1", "t\t9:1"], header=header)[0]) == 9


@pytest.mark.parametrize("cell", ["1 2", "1 2:x", "3:1 2:1", "1 -1:2", "1 99999999999:1"])
def test_a_cell_that_is_not_libsvm_is_refused(extract, cell):
    with pytest.raises(UserError, match="'libsvm' is not in LIBSVM's format"):
        extract({"extractor": "libsvm"}, ["t\t1 qid:3 1:1", f"t\t{cell}"], header="text\tlibsvm")


@pytest.mark.slow
def test_a_fasttext_block_is_taken_from_another_run(tmp_path):
    def config(**options):
        features = {"learnt": {"extractor": "fasttext", "size": 3, "epochs": 1, "folds": 0, **options}}
        data = {"train": "demo:train", "test": "demo:test"}
        return configs.resolve({"data": data, "features": features, "heads": {"stack": {}}})

    train_and_evaluate(config(), tmp_path / "run")
    trained, loaded = prepare(config()), prepare(config(load=f"{tmp_path}/run/pipeline/extractors/learnt", size=5))
    np.testing.assert_array_equal(*(store.splits["test"].matrix(store.blocks[0]) for store in (trained, loaded)))
    with pytest.raises(UserError, match="not a fastText block"):
        prepare(config(load=f"{tmp_path}/run/pipeline/extractors/other"))
