import pytest

from lingtext import UserError
from lingtext.data.tools import Toolbox
from lingtext.text.corpus import Corpus
from lingtext.text.tagger import Tagger, read_conll
from lingtext.text.tokenizers import TweetTokenizer

TAGGED = "we\tO\nfish\tV\n\nthe\tD\nfish\tN\n#fresh\t#\n\n\nwe\tO\ncook\tV\nthe\tD\nrice\tN\n"


def test_context_decides_a_tag(write):
    tagger = Tagger.train(read_conll(write("tags.conll", TAGGED)) * 5)
    found = tagger.annotate(Corpus.from_tokens([["we", "fish"], [], ["the", "fish", "#new"]]))
    assert [tagger.tags[i] for i in found] == ["O", "V", "D", "N", "#"]


def test_tags_do_not_depend_on_the_text_settings(write):
    tagger = Tagger.train(read_conll(write("tags.conll", TAGGED)) * 5)
    texts = ["WE COOK THE FISH!!! @desk"]
    as_written = TweetTokenizer({"placeholders": False, "lowercase": False})
    assert (tagger.annotate(TweetTokenizer()(texts)) == tagger.annotate(as_written(texts))).all()


def test_a_bad_line_is_named(write):
    with pytest.raises(UserError, match="line 2"):
        read_conll(write("tags.conll", "we\tO\nfish V\n"))


def test_it_is_trained_once(write, small, monkeypatch):
    need = f"tags:{write('tags.conll', TAGGED)}"
    first = Toolbox(small()).build(need)
    monkeypatch.setattr(Tagger, "train", None)
    assert (Toolbox(small()).build(need).weights == first.weights).all()


def test_accuracy_on_daily547(real_data, small):
    accuracy = Toolbox(small()).build("tags:ark").accuracy(read_conll(real_data / "pos/ark-twpos/daily547.conll"))
    print(f"tagging accuracy on daily547: {100 * accuracy:.1f}")
    assert accuracy >= 0.88
