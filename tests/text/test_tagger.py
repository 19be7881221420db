import numpy as np
import pytest

from lingtext import UserError
from lingtext.data.resources import catalogue, fetch
from lingtext.extraction.tools import Toolbox
from lingtext.text.conll import read_tagged
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Need
from lingtext.text.perceptron import Perceptron
from lingtext.text.tokenizers import TweetTokenizer

TAGGED = "we\tO\nfish\tV\n\nthe\tD\nfish\tN\n#fresh\t#\n\n\nwe\tO\ncook\tV\nthe\tD\nrice\tN\n"


def accuracy_of(tagger, sentences):
    found = tagger.tag_all(Corpus.from_tokens([[token for token, _ in sentence] for sentence in sentences]))
    return np.mean(np.array(tagger.tags)[found] == [tag for sentence in sentences for _, tag in sentence])


def test_context_decides_a_tag(write):
    tagger = Perceptron.train(read_tagged(write("tags.conll", TAGGED)) * 5)
    found = tagger.tag_all(Corpus.from_tokens([["we", "fish"], [], ["the", "fish", "#new"]]))
    assert [tagger.tags[i] for i in found] == ["O", "V", "D", "N", "#"]


def test_tags_do_not_depend_on_the_text_settings(write):
    tagger = Perceptron.train(read_tagged(write("tags.conll", TAGGED)) * 5)
    texts = ["WE COOK THE FISH!!! @desk"]
    as_written = TweetTokenizer({"placeholders": False, "lowercase": False})
    assert (tagger.tag_all(TweetTokenizer()(texts)) == tagger.tag_all(as_written(texts))).all()


def test_a_bad_line_is_named(write):
    with pytest.raises(UserError, match="line 2"):
        read_tagged(write("tags.conll", "we\tO\nfish V\n"))


def test_it_is_trained_once(write, small, monkeypatch):
    need = Need(f"tags:{write('tags.conll', TAGGED)}")
    first = Toolbox(small()).build(need)
    monkeypatch.setattr(Perceptron, "train", None)
    assert (Toolbox(small()).build(need).weights == first.weights).all()


def test_accuracy_on_daily547(real_data, small):
    accuracy = accuracy_of(
        Toolbox(small()).build(Need("tags:ark")), read_tagged(real_data / "pos/ark-twpos/daily547.conll")
    )
    print(f"tagging accuracy on daily547: {100 * accuracy:.1f}")
    assert accuracy >= 0.88


def test_penn_accuracy_on_the_treebanks_test_set(real_data, small):
    sentences = read_tagged(fetch(catalogue()["pos/ud-english-ewt/en_ewt-ud-test.conllu"]))
    accuracy = accuracy_of(Toolbox(small()).build(Need("tags:penn")), sentences)
    print(f"tagging accuracy on the treebank: {100 * accuracy:.1f}")
    assert accuracy >= 0.93


@pytest.mark.parametrize(("prefix", "expected"), [("", ["PPER", "VVFIN"]), ("upos:", ["PRON", "VERB"])])
def test_a_tagger_from_the_users_own_conllu(write, small, prefix, expected):
    path = write(
        "mine.conllu", "1\twir\t_\tPRON\tPPER\t_\t_\t_\t_\t_\n2\tkochen\t_\tVERB\tVVFIN\t_\t_\t_\t_\t_\n\n" * 5
    )
    tags = Toolbox(small()).build(Need(f"tags:{prefix}{path}")).annotate(Corpus.from_tokens([["wir", "kochen"]]))
    assert tags.spell(tags.words).to_pylist() == [expected]
