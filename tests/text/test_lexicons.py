import gzip
import random

import numpy as np
import pytest

from lingtext import UserError
from lingtext.extraction.tools import Toolbox
from lingtext.kernels.lexicons import BIGRAM, LISTED, NEGATIVE, POSITIVE, SKIPGRAM, UNIGRAM
from lingtext.text import lexicon_formats as formats
from lingtext.text.lexicon import Lexicon
from lingtext.text.needs import Need
from lingtext.text.negation import Negation
from lingtext.text.tokenizers import TweetTokenizer


def scores(lexicon, *texts, column=UNIGRAM):
    return lexicon.annotate(TweetTokenizer()(texts))[:, column].tolist()


def scored(entries, window=3):
    return Lexicon.build(entries, binary=False, window=window)


@pytest.fixture(scope="module")
def vader(small):
    return Toolbox(small()).build(Need("lexicon:vader"))


def test_mpqa_with_irregular_lines_and_several_polarities(write):
    lines = [
        "type=weaksubj len=1 word1=brisk pos1=adj stemmed1=n priorpolarity=positive",
        "type=weaksubj len=1 word1=brisk pos1=verb stemmed1=n m priorpolarity=negative",
        "type=weaksubj len=1 word1=dull pos1=adj stemmed1=n polarity=negative priorpolarity=weakneg",
        "type=weaksubj len=1 word1=wild pos1=adj stemmed1=n priorpolarity=both",
        "type=weaksubj len=1 word1=plain pos1=adj stemmed1=n priorpolarity=neutral",
    ]
    lexicon = Lexicon.build(formats.read_mpqa(write("a.tff", "\n".join(lines))), True, 3)
    assert scores(lexicon, "brisk dull wild plain", column=POSITIVE) == [1, 0, 1, 0]
    assert scores(lexicon, "brisk dull wild plain", column=NEGATIVE) == [1, 1, 1, 0]
    assert scores(lexicon, "brisk dull wild plain") == [0, -1, 0, 0]


def test_opinion_folder_in_latin1(write, small):
    write("words/positive-words.txt", ";;;\n; header\n\nsunny\n")
    path = write("words/negative-words.txt", ";\r\nblasé\r\n".encode("latin-1"))
    assert scores(Toolbox(small()).build(Need(f"lexicon:opinion:{path.parent}")), "sunny blasé header") == [1, -1, 0]


@pytest.mark.parametrize("preface", ["", "\nA lexicon\nwith\ta preface\n.....\n\n"])
def test_nrc_emotion_in_both_layouts(write, preface):
    rows = "gift\tjoy\t1\r\ngift\tnegative\t0\r\ngift\tpositive\t1\r\nrust\tnegative\t1\r\n"
    path = write("nrc.txt.gz", gzip.compress((preface + rows).encode()))
    assert list(formats.read_nrc_emotion(path)) == [("gift", 1), ("rust", -1)]


def test_nrc_terms_are_taken_literally(write):
    words = write(
        "unigrams.txt", '#yay\t2\t1\t0\r\n"so\t1\t1\t0\r\nnull\t-1\t0\t1\r\nnan\t3\t1\t0\r\nx_NEG y\t1\t1\t1\r\n'
    )
    assert list(formats.read_nrc_scores(words)) == [("#yay", 2), ('"so', 1), ("null", -1), ("nan", 3)]
    pairs = write("pairs.txt", "a b---c\t1\t1\t0\nsale ----now\t2\t1\t0\n#go---- on\t3\t1\t0\n")
    assert [term for term, _ in formats.read_nrc_scores(pairs)] == [("a b", "c"), ("sale -", "now"), ("#go", "- on")]


def test_emoticon_table_keeps_case_and_averages_conflicts(write):
    path = write("faces.txt", ":D\t1\n:d\t-1\n:-/\t-1\n:-/\t0\n:Þ\t1\n".encode("cp1252"))
    assert scores(scored(formats.read_sentistrength(path)), ":D :d :-/ :Þ") == [1, -1, -0.5, 1]


def test_a_users_list_as_a_spreadsheet_saves_it(write):
    lexicon = scored(formats.read_scores(write("mine.tsv", "\ufeffterm\tscore\r\nSuperb \t2\t\r\n\r\n😡\t-3\r\n")))
    assert scores(lexicon, "superb delayed😡😡") == [2, 0, -3, -3]


@pytest.mark.parametrize("line", ["bad", "bad,1", "bad\tnan", "bad\t1,5", "\t1"])
def test_a_bad_line_is_named(write, line):
    with pytest.raises(UserError, match=r"mine\.tsv, line 2"):
        list(formats.read_scores(write("mine.tsv", f"good\t1\n{line}\n")))


def test_overlapping_phrases_add_up_within_one_text():
    lexicon = scored([("not bad", 2.0), ("bad luck", -3.0), ("does not work", -1.0)])
    assert scores(lexicon, "not bad luck", column=BIGRAM) == [2, -1, -3]
    assert scores(lexicon, "it does not work", column=BIGRAM) == [0, -1, -1, -1]
    assert scores(lexicon, "not", "bad", column=BIGRAM) == [0, 0]


def test_skip_ngrams_need_a_gap_within_the_window():
    lexicon = scored([(("miss", "you"), -1.0), (("so much", "last night"), 2.0), (("miss", "last night"), 4.0)], 2)
    assert scores(lexicon, "miss you", column=SKIPGRAM) == [0, 0]
    assert scores(lexicon, "miss a b you", column=SKIPGRAM) == [-1, 0, 0, -1]
    assert scores(lexicon, "miss a b c you", "you a miss", "a you", column=SKIPGRAM) == [0] * 10
    assert scores(lexicon, "so much miss x last night", column=SKIPGRAM) == [2, 2, 4, 0, 6, 6]
    assert scores(lexicon, "miss x last", "night", column=SKIPGRAM) == [0] * 4


@pytest.mark.parametrize("averages", [False, True])
def test_ngram_scores_equal_a_plain_search(averages, monkeypatch):
    monkeypatch.setattr("lingtext.text.lexicon._TOKENS_AT_A_TIME", 700)
    choose, window = random.Random(0), 4

    def words(*sizes):
        return " ".join(choose.choices("abcdef", k=choose.choice(sizes)))

    entries = {words(2, 3, 4): choose.randint(-9, 9) for _ in range(80)}
    entries |= {(words(1, 2), words(1, 2)): choose.randint(-9, 9) for _ in range(900)}
    texts, expected = [words(0, 1, 2, 3, 9, 30) for _ in range(300)], []
    for text in map(str.split, texts):
        runs = [range(at, stop) for at in range(len(text)) for stop in range(at + 1, min(at + 4, len(text)) + 1)]
        spelt = {run: " ".join(text[run.start : run.stop]) for run in runs}
        phrases = [(run, spelt[run]) for run in runs]
        pairs = [([*a, *b], (spelt[a], spelt[b])) for a in runs for b in runs if 1 <= b.start - a.stop <= window]
        for token in range(len(text)):
            found = [
                [entries[term] for run, term in kind if token in run and term in entries] for kind in (phrases, pairs)
            ]
            expected.append([sum(each) / (max(len(each), 1) if averages else 1) for each in found])
    lexicon = Lexicon(scored(entries.items(), window).state(), averages)
    np.testing.assert_allclose(lexicon.annotate(TweetTokenizer()(texts))[:, [BIGRAM, SKIPGRAM]], expected, rtol=1e-6)


def test_hashtags_fall_back_to_their_word_and_mentions_score_nothing():
    lexicon = scored([("happy", 1.0), ("sad", -1.0), ("#sad", -2.0), ("@desk", 5.0), ("!!!", 0.5)])
    assert scores(lexicon, "#Happy #sad @desk @happy !!!") == [1, -2, 0, 0, 0.5]


def test_punctuation_does_not_hide_a_word(vader):
    assert scores(vader, "dreadful!!!!!!!")[0] == scores(vader, "dreadful")[0] < 0


def test_reversed_faces(vader):
    assert scores(vader, "bus left ):")[-1] < 0 < scores(vader, "bus came (:")[-1]


def test_an_emoji_is_not_read_by_its_name(vader):
    assert not any(scores(vader, "new puppy \U0001f493", column=NEGATIVE))


def test_a_frown_after_a_negation_stays_negative(vader):
    assert scores(vader, "no seats left :(")[-1] == scores(vader, ":(")[0] < 0


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["soup not tasty. cake tasty"], [0, 0, 1, 0, 0, 0]),
        (["no seats left :( sigh"], [0, 1, 1, 0, 0]),
        (["I DON’T like it, dont ask!!! ok"], [0, 0, 1, 1, 0, 0, 1, 0, 0]),
        (["I want a knot tied"], [0, 0, 0, 0, 0]),
        (["why not", "", "fine then"], [0, 0, 0, 0]),
        ([""], []),
    ],
)
def test_negation_scope(texts, expected):
    assert Negation().annotate(TweetTokenizer()(texts)).astype(int).tolist() == expected


@pytest.mark.parametrize("name", ["mpqa", "opinion", "nrc_emotion", "sentiment140", "hashtag", "afinn"])
def test_published_lexicons(real_data, small, name):
    lexicon = Toolbox(small()).build(Need(f"lexicon:{name}"))
    good, bad = scores(lexicon, "excellent horrible")
    assert bad < 0 < good


def test_published_emoticon_table(real_data, small):
    lexicon = Toolbox(small()).build(Need("lexicon:sentistrength"))
    assert scores(lexicon, "): (: </3 XD") == [-1, 1, -1, 1]
    assert scores(lexicon, ";) d", column=LISTED) == [1, 0]


def test_published_nrc_layouts_both_read(real_data):
    for path in sorted((real_data / "lexicons/nrc-emotion").glob("NRC*")):
        assert len(list(formats.read_nrc_emotion(path))) > 5000


@pytest.mark.parametrize("mark", "\t,;")
def test_a_lexicon_may_be_quoted_as_r_and_spreadsheets_write_it(write, mark):
    lines = ['"term"|"score"', '"so, good"|"2"', '"5"" nail"|-1', '"open|1', ':-"|3', "|"]
    path = write("mine.csv", "\n".join(lines).replace("|", mark))
    assert list(formats.read_scores(path)) == [("so, good", 2), ('5" nail', -1), ('"open', 1), (':-"', 3)]


@pytest.mark.parametrize("repeats", [1, 9])  # with 9, the columns of each kind fill more than one vector
def test_lexicons_in_one_table_give_what_each_gives_alone(repeats):
    choose, words = random.Random(0), list("abcdefgh")

    def term(size):
        return " ".join(choose.choices(words, k=size))

    def entries(sizes, pairs):
        terms = [term(size) for size in sizes * 6] + [(term(1), term(2)) for _ in range(pairs)]
        return [(each, choose.randint(-4, 4)) for each in terms]

    lexicons = [scored(entries(*shape)) for shape in (([1], 0), ([1, 2, 3], 20), ([2], 0), ([1], 30)) * repeats]
    corpus, together = TweetTokenizer()([term(size) for size in range(30)]), lexicons[0].with_others(*lexicons[1:])
    columns = [[LISTED, *lexicon.word_columns] for lexicon in lexicons]
    alone = np.hstack([lexicon.annotate(corpus)[:, own] for lexicon, own in zip(lexicons, columns, strict=True)])
    np.testing.assert_array_equal(together.by_token(corpus, together.sources(columns)), alone)
    assert np.count_nonzero(alone.any(axis=0)) >= 10
