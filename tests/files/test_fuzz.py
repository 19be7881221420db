"""Our own parsers, on sound files that have been mangled. Each must give a usable result or a UserError.

FUZZ_ROUNDS=20000 runs them at length.
"""

import os
import random
import re

import numpy as np
import pytest

from lingtext.core.errors import UserError
from lingtext.infodens.ini import read_ini
from lingtext.infodens.job import Job
from lingtext.text.arpa import read_arpa
from lingtext.text.conll import read_tagged
from lingtext.text.lexicon import Lexicon
from lingtext.text.lexicon_formats import FORMATS
from lingtext.text.perceptron import Perceptron
from lingtext.text.tokenizers import TweetTokenizer
from lingtext.text.vectors import read_vectors
from lingtext.workflow.checks import check

pytestmark = pytest.mark.filterwarnings("error")

CORPUS = TweetTokenizer()(["good tea is not very good :) #bad", "", "red kite red"])
SCRAPS = [
    *(bytes([byte]) for byte in b'\0\t\n\r "#%,-.0:;=[\\]_\x81\xff'),
    *(scrap.encode() for scrap in ["\ufeff", "\xa0", "\x85", "²", "٣", "---", "<s>", "%(a)s", "\n\n", "\n "]),
    *(b"nan", b"inf", b"-inf", b"1e38", b"1e39", b"-1e39", b"-3e38", b"-1", b"99999999999999999999", b"9" * 5000),
]
ARPA = (
    "\\data\\\nngram 1=4\nngram 2=2\nngram 3=1\n\n"
    "\\1-grams:\n-1\t<s>\t-0.5\n-1\t</s>\n-0.7\tred\t-0.2\n-0.9\tkite\t-0.1\n\n"
    "\\2-grams:\n-0.3\t<s> red\t-0.1\n-0.2\tred kite\n\n\\3-grams:\n-0.1\t<s> red kite\n\n\\end\\\n"
)
INI = (
    "[Input]\ntrain file : a\ntrain classes : a\ntest file : a\ntest classes : a\nlanguage : eng\n"
    "[Settings]\nthreads : 2\n[Output]\noutput features : out csv\n"
    "[Features]\n1\n2 : a,e\n4 : -ngram 2 -cutoff 1\n4 : -hash_size 9\n7\n17 : -ngram 3\n19 : -n_quantiles 3\n33 : 10\n"
    "801 : -lr 0.5 -wordNgrams 2\n[Classifiers]\nSVC_linear : -cv 3 -rank 2\nKeras_MLP : -hidden_layers 10,5\n"
)
CONLLU = "# text = a\n1-2\tab\t_\t_\t_\t_\t_\t_\t_\t_\n" + "1\tred\tred\tADJ\tJJ\t_\t0\troot\t_\t_\n" * 2 + "\n"


def lexicon(layout):
    def use(path):
        read, binary = FORMATS[layout]
        return Lexicon.build(read(path), binary, 3).annotate(CORPUS)

    return use


def ini(path):
    job = Job([read_ini(path)])
    check(job.run_settings("classification", {}))
    return job.threads


def tagger(path):
    sentences = read_tagged(path)
    assert all(token and tag for sentence in sentences for token, tag in sentence)
    return Perceptron.train(sentences, epochs=1).tag_all(CORPUS) if sentences else 0


# A file's name, a sound content, and a function from it to numbers.
PARSERS = {
    "scores.tsv": ("term\tscore\ngood\t2.5\nvery good\t3\nnot very\t-1\n:)\t1\t0.5\n", lexicon("scores")),
    "mpqa.tff": ("type=weaksubj word1=good priorpolarity=positive\nword1=bad priorpolarity=both\n", lexicon("mpqa")),
    "positive-words.txt": (";;; a header\n\ngood\nvery good\n", lexicon("opinion")),
    "emotion.txt": ("A preface\ngood\tpositive\t1\ngood\tjoy\t0\nbad\tnegative\t1\n", lexicon("nrc_emotion")),
    "pairs.txt": ("good---is not\t1.5\t3\t4\ntea---good\t-2\t1\t1\n", lexicon("nrc_scores")),
    "emoticons.txt": (":)\t1\n:(\t-1\n", lexicon("sentistrength")),
    "model.arpa": (ARPA, lambda path: read_arpa(path).score(CORPUS)),
    "job.ini": (INI, ini),
    "tagged.tsv": ("red\tA\nkite\tN\n\n#tag\tN\n", tagger),
    "tagged.conllu": (CONLLU, tagger),
    "vectors.txt": ("2 2\nred 0.1 0.2\nkite -1 2\n", lambda path: read_vectors(path).table),
}


# What long runs have found.
FOUND = [
    ("scores.tsv", "good\t1e39"),
    ("pairs.txt", "good---is not\t-1e39"),
    ("tagged.tsv", "\tA"),
    ("tagged.conllu", "1\t\t\tADJ\tJJ\t_\t0\troot\t_\t_"),
    ("vectors.txt", "red 0.1 1e39"),
    ("job.ini", INI.replace("threads : 2", "threads : " + "9" * 5000)),
    ("job.ini", INI.replace("test file : a", "test file : " + "9" * 5000)),
    ("job.ini", INI.replace("10,5", "9" * 5000)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "content"), FOUND, ids=range(len(FOUND)))
def test_a_finding_gets_a_message(name, content, write, monkeypatch):
    monkeypatch.chdir(write("a", "1\n").parent)
    with pytest.raises(UserError):
        PARSERS[name][1](write(name, content))


def mangled(content, chance):
    parts = re.findall(rb"[\w.]+|.", content, re.S) if chance.random() < 0.8 else content.splitlines(True)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(parts) + 1)
        new = [chance.choice(chance.choice([SCRAPS, SCRAPS, parts or SCRAPS]))] * chance.choice([0, 1, 1, 1, 2])
        parts[at : at + chance.choice([0, 1, 1, 1, 3, 1000])] = new
    return b"".join(parts)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARSERS)
def test_a_mangled_file_gives_numbers_or_a_message(name, write, monkeypatch):
    monkeypatch.chdir(write("a", "1\n").parent)
    (content, use), chance, refused = PARSERS[name], random.Random(name), 0
    use(write(name, content))
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 100))):
        path = write(name, damaged := mangled(content.encode(), chance))
        try:
            assert np.isfinite(np.asarray(use(path), float)).all()
        except UserError:
            refused += 1
        except Exception as error:
            pytest.fail(f"{error!r:.300} for {damaged!r:.1000}")
    assert refused or name == "positive-words.txt"  # where any line is a word
