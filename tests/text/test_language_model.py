import collections
import dataclasses
import gzip
import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lingtext.core.errors import UserError
from lingtext.core.storage import load_state, save_state
from lingtext.text.arpa import read_arpa, write_arpa
from lingtext.text.corpus import Corpus
from lingtext.text.kneser_ney import estimate
from lingtext.text.language_model import UNKNOWN, LanguageModel


def is_unknown(model, corpus):
    return model.vocabulary.ids(corpus) == UNKNOWN


def corpus_of(texts):
    corpus = Corpus.from_tokens([text.split(" ") if text else [] for text in texts])
    return dataclasses.replace(corpus, placeholders=False, lowercase=False)


def random_texts(seed, count):
    """Zipf-like words, and lengths from 0."""
    random = np.random.default_rng(seed)
    return [" ".join(f"w{rank % 150}" for rank in random.zipf(1.4, random.integers(9))) for _ in range(count)]


def by_text(model, corpus):
    return np.add.reduceat(model.score(corpus).astype(np.float64), corpus.offsets[:-1] + np.arange(len(corpus)))


def slow_scores(texts, queries, order, min_count):
    """Chen and Goodman's recursion, on tuples of words."""
    frequency = collections.Counter(word for text in texts for word in text.split())
    known = {word for word, count in frequency.items() if count >= min_count}

    def marked(text):
        return ("<s>", *(word if word in known else "<unk>" for word in text.split()), "</s>")

    seen = collections.Counter(
        words[i : i + n] for words in map(marked, texts) for n in range(1, order + 1) for i in range(len(words) - n + 1)
    )
    extended = collections.Counter(gram[1:] for gram in seen)
    # As in lmplz, the n-gram that sorts last and its suffixes enter the discounts with their plain counts.
    rank = {word: i for i, word in enumerate(["<unk>", "<s>", "</s>", *frequency])}
    last = max(seen, key=lambda gram: [rank[word] for word in reversed(gram)])
    followers = collections.defaultdict(dict)
    often = collections.Counter()
    for gram in seen.keys() - {("<s>",)}:
        count = seen[gram] if len(gram) == order or gram[0] == "<s>" else extended[gram]
        followers[gram[:-1]][gram[-1]] = count
        often[len(gram), seen[gram] if gram == last[-len(gram) :] else count] += 1

    def discounts(n):
        n1, n2, n3, n4 = (often[n, count] for count in (1, 2, 3, 4))
        if n1 and n2 and n3:
            y = n1 / (n1 + 2 * n2)
            found = [1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3]
            if min(found) > 0:
                return [0, *found]
        return [0, 0.5, 1, 1.5]

    def probability(context, word):
        lower = probability(context[1:], word) if context else 1 / (len(known) + 2)
        counts, discount = followers[context], discounts(len(context) + 1)
        if not counts:
            return lower
        count, freed = counts.get(word, 0), sum(discount[min(other, 3)] for other in counts.values())
        return (count - discount[min(count, 3)] + freed * lower) / sum(counts.values())

    return [
        math.log10(probability(words[max(0, i - order + 1) : i], words[i]))
        for words in map(marked, queries)
        for i in range(1, len(words))
    ]


@pytest.fixture(scope="module")
def model():
    return estimate([corpus_of(random_texts(0, 300))], 4, quiet=True)


@pytest.fixture(scope="module")
def queries():
    return corpus_of(random_texts(1, 100))


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, 2, 3, 4, 5, 6])
@pytest.mark.parametrize(("count", "min_count"), [(4, 1), (300, 1), (300, 3)])
def test_scores_match_the_slow_reference(order, count, min_count):
    texts = random_texts(0, count)
    queries = [*random_texts(1, 40), *texts[:20], "", "never seen w1"]
    scores = estimate([corpus_of(texts)], order, min_count).score(corpus_of(queries))
    np.testing.assert_allclose(scores, slow_scores(texts, queries, order, min_count), atol=1e-5, rtol=0)


@pytest.mark.parametrize("pieces", [2, 7, 40])
def test_the_cut_into_shards_does_not_matter(pieces):
    texts = random_texts(0, 300)
    whole = corpus_of(texts)
    piece = np.sort(np.random.default_rng(0).integers(pieces, size=len(texts)))
    selected = [whole.select(piece == i) for i in range(pieces + 1)]  # the last is empty
    separate = [corpus_of(np.array(texts)[piece == i].tolist()) for i in range(pieces)]
    for shards in (selected, separate):
        np.testing.assert_equal(estimate(shards, 5, 2).state(), estimate([whole], 5, 2).state())


@pytest.mark.parametrize("min_count", [0, 1])
def test_unused_types_stay_unknown(min_count):
    corpus = corpus_of(["red kite", "blue fox"])
    model = estimate([corpus.select(np.array([True, False]))], 2, min_count)
    assert is_unknown(model, corpus).tolist() == [False, False, True, True]


def test_types_that_share_a_word_are_counted_together():
    model = estimate([Corpus.from_tokens([["Red", "red", "fox"]])], 2, min_count=2)
    assert is_unknown(model, Corpus.from_tokens([["RED", "fox"]])).tolist() == [False, True]


def test_a_tiny_corpus_falls_back_with_one_notice(caplog):
    shards = [corpus_of(["red kite"]), corpus_of(["red fox"])]
    estimate(shards, 3, quiet=True)
    assert not caplog.messages
    model = estimate(shards, 3)
    assert len(caplog.messages) == 1 and "0.5, 1 and 1.5" in caplog.text

    words = ["red", "kite", "fox", "unseen"]
    for context in [[], *([a] for a in words), *([a, b] for a in words for b in words)]:
        texts = [" ".join(context + ending) for ending in ([], *([word] for word in words))]
        total = sum(10 ** model.score(corpus_of([text]))[len(context)] for text in texts)
        assert total == pytest.approx(1, abs=1e-6)


def test_no_notice_where_discounts_can_be_estimated(caplog):
    estimate([corpus_of(["a b c d e e f f g g g h h h h"])], 1)
    assert not caplog.messages


def test_a_repeated_sentence_gives_finite_scores():
    model = estimate([corpus_of(["DET NOUN VERB"] * 500)], 5)
    seen, unseen = by_text(model, corpus_of(["DET NOUN VERB", "VERB DET"]))
    assert -np.inf < unseen < seen <= 0


def test_a_discount_of_zero_still_leaves_room_for_unseen_words():
    # Bigrams that occur once, twice and three times number 2, 2 and 4, so the estimate for "twice" is 0.
    model = estimate([corpus_of(["a", "b", "b", *["c", "d"] * 3])], 2)
    assert np.isfinite(model.score(corpus_of(["b a"]))).all()


@pytest.mark.parametrize("texts", [random_texts(0, 300), ["a b"] * 5, ["all too rare"]])
def test_a_minimum_count_leaves_unseen_words_finite(texts):
    model, query = estimate([corpus_of(texts)], 3, min_count=5), corpus_of(["unseen"])
    assert is_unknown(model, query).all()
    assert np.isfinite(10 ** -model.score(query).mean())


@pytest.mark.parametrize("shards", [[], [[]], [[""], ["", ""]], [["a"]]])
def test_empty_texts_and_orders(shards, tmp_path):
    model = estimate([corpus_of(texts) for texts in shards], 5)
    query = corpus_of(["", "a a a a a a", ""])
    assert model.order == 5
    assert model.score(query).shape == (9,) and np.isfinite(model.score(query)).all()
    assert model.score(corpus_of([])).shape == is_unknown(model, corpus_of([""])).shape == (0,)
    write_arpa(model, tmp_path / "model.arpa")
    np.testing.assert_array_equal(read_arpa(tmp_path / "model.arpa").score(query), model.score(query))


@pytest.mark.parametrize("odd", ["<s>", "</s>", "<unk>", "", "a\tb", "a\n"])
def test_markers_and_unwritable_words_are_unknown(odd):
    texts, plain = corpus_of([f"a {odd} b", "a b"]), corpus_of(["a rare b", "a b"])
    model = estimate([texts], 3)
    np.testing.assert_equal(model.state(), estimate([plain], 3, min_count=2).state())
    np.testing.assert_array_equal(model.score(texts), model.score(plain))
    assert is_unknown(model, texts).tolist() == [False, True, False, False, False]


def test_the_order_must_be_positive():
    with pytest.raises(UserError, match="at least 1"):
        estimate([corpus_of(["a"])], 0)


def test_a_saved_model_scores_alike_from_several_threads(model, queries, tmp_path):
    save_state(tmp_path, model.state())
    loaded = LanguageModel(load_state(tmp_path))
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(loaded.score, [queries] * 8):
            np.testing.assert_array_equal(scores, model.score(queries))


def test_arpa_round_trip(model, tmp_path, write):
    write_arpa(model, path := tmp_path / "model.arpa")
    content = path.read_bytes()
    for each in (path, write("a.gz", gzip.compress(content)), write("b", content.replace(b"<unk>", b"<UNK>"))):
        np.testing.assert_equal(read_arpa(each).state(), model.state())
    with pytest.raises(UserError, match="IRSTLM"):
        read_arpa(write("c", b"iARPA\n\n" + content))


# Pruned: `a b c` lacks its suffix `b c`, and `c a b` its context `c a`. There is no `<unk>`.
ARPA = """\\data\\
ngram 1=6
ngram 2=2
ngram 3=2

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.6\ta\t-0.25
-0.7\tb\t-0.125
-0.8\tc
-inf\tno\u00a0way

\\2-grams:
-0.3\t<s> a\t-0.05
-0.4\ta b\t-0.02

\\3-grams:
-0.1\ta b c
-0.2\tc a b

\\end\\
"""
BY_HAND = {
    "a b c": [-0.3, -0.05 - 0.4, -0.1, -1],
    "c a b": [-0.5 - 0.8, -0.6, -0.2, -0.02 - 0.125 - 1],
    "unseen": [-0.5 - 100, -1],
    "no\u00a0way": [-0.5 - 99, -1],
    "": [-0.5 - 1],
}


@pytest.mark.parametrize(
    "content",
    [
        ARPA,
        "\ufeff" + ARPA.replace("\n", "\r\n"),
        ARPA.replace("\t", "  ").replace("\n", " \n").replace("=", "=  "),
        "Made by hand\n\n" + ARPA.replace("\n\n", "\n").rstrip(),
    ],
    ids=["plain", "windows", "spaces", "comment"],
)
def test_a_pruned_arpa_file_scores_as_worked_by_hand(content, write, tmp_path):
    model = read_arpa(write("model.arpa", content))
    write_arpa(model, tmp_path / "again.arpa")
    for loaded in (model, read_arpa(tmp_path / "again.arpa")):
        np.testing.assert_allclose(loaded.score(corpus_of(BY_HAND)), sum(BY_HAND.values(), []), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (ARPA, "", "line 1: .* not an ARPA"),
        ("ngram 1=6", "ngram 1=six", "line 2: expected 'ngram 1='"),
        ("ngram 2=2", "ngram 2=3", "line 18: the header announces 3 2-grams, but there are 2"),
        ("ngram 2=2", "ngram 2=1", "line 16: expected .3-grams: after the 1 2-grams"),
        ("ngram 3=2\n", "", "line 17: expected .end"),
        ("-0.6", "-0,6", "line 9: expected a log probability"),
        ("-0.6", "0.6", "line 9: expected a log probability"),
        ("-0.25", "nan", "line 9: expected a log probability"),
        ("\ta b c", "\ta b", "line 19: expected .* a 3-gram"),
        ("\ta b c", "\ta b z", "line 19: 'z' is not among the 1-grams"),
        ("\tc a b", "\ta b c", "line 19: this 3-gram is listed again"),
        ("-0.8\tc", "-0.8\tc\t0\t0", "line 11: expected"),
        ("</s>", "d", "line 12: the 1-grams end without </s>"),
        ("\\end\\\n", "", "line 21: the file is cut off"),
    ],
)
def test_a_malformed_arpa_file_names_the_line(old, new, message, write):
    path = write("model.arpa", ARPA.replace(old, new))
    with pytest.raises(UserError, match=f"{re.escape(str(path))}, {message}"):
        read_arpa(path)


def test_an_arpa_file_cut_anywhere_is_refused(write):
    for name, content in (("cut.arpa", ARPA.rstrip().encode()), ("cut.arpa.gz", gzip.compress(ARPA.encode()))):
        for size in range(len(content)):
            with pytest.raises(UserError, match=name):
                read_arpa(write(name, content[:size]))


def read_corpus(path):
    return corpus_of(path.read_text("utf-8").removesuffix("\n").split("\n"))


def assert_agrees_with_kenlm(model, folder, name):
    queries = read_corpus(folder / f"{name}.queries.txt")
    scores, unknown = np.loadtxt(folder / f"{name}.order{model.order}.expected.tsv", unpack=True)
    np.testing.assert_allclose(by_text(model, queries), scores, atol=1e-3, rtol=0)
    np.testing.assert_array_equal(queries.sum_by_text(is_unknown(model, queries)), unknown)


@pytest.mark.parametrize(("name", "order"), [("words", 3), ("words", 5), ("tags", 5)])
def test_estimates_agree_with_kenlm(real_data, name, order, caplog):
    folder = real_data / "kneser-ney"
    assert_agrees_with_kenlm(estimate([read_corpus(folder / f"{name}.corpus.txt")], order), folder, name)
    assert len(caplog.messages) == (name == "tags")


def test_an_arpa_file_from_kenlm(real_data):
    folder = real_data / "kneser-ney"
    model, corpus = read_arpa(folder / "words.order3.arpa.gz"), read_corpus(folder / "words.corpus.txt")
    assert_agrees_with_kenlm(model, folder, "words")
    ours = estimate([corpus], 3)
    assert [len(level.keys) for level in ours.levels] == [len(level.keys) for level in model.levels]
    np.testing.assert_allclose(by_text(ours, corpus), by_text(model, corpus), atol=1e-3, rtol=0)


def test_the_arpa_file_of_infodens(real_data):
    model = read_arpa(real_data / "other/infodens/data/testSent2.txt_langModel3.lm")
    assert model.order == 3
    assert model.score(corpus_of(["here !"]))[-1] == pytest.approx(-0.429178)
