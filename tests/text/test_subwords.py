import io
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sentencepiece

from lingtext import UserError
from lingtext.core.storage import load_state, save_state
from lingtext.text import subwords
from lingtext.text.normalising import normalise
from lingtext.text.tokenizers import SentencePieceTokenizer

WORDS = ["the", "kettle", "boils", "boiling", "slowly", "slower", "tea,", "(green)", "teapots", "Größe", "日本茶"]
TEXTS = [" ".join(random.Random(seed).choices(WORDS, k=8)) for seed in range(200)]
ODD = ["", "  ", " the  tea ", "the\ttea\nboils\u00a0slowly", "the\x1ftea\x85 \u200b tea", "ﬁne 😡😡 😡 ▁tea"]


def fitted(texts=TEXTS, **settings):
    tokenizer = SentencePieceTokenizer({"lowercase": False} | settings)
    tokenizer.fit(iter(texts))
    return tokenizer


def tokens(tokenizer, texts):
    corpus = tokenizer(texts)
    return corpus.spell(corpus.forms).to_pylist()


def reference(model, texts):
    return sentencepiece.SentencePieceProcessor(model_proto=model).encode(list(map(normalise, texts)), out_type=str)


def foreign_model(**options):
    model = io.BytesIO()
    options |= {"vocab_size": 80, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), model_writer=model, **options)
    return model.getvalue()


def test_each_word_is_cut_once_and_as_in_the_whole_text(monkeypatch):
    tokenizer = fitted()
    assert tokens(tokenizer, TEXTS + ODD) == reference(tokenizer.state["model"].tobytes(), TEXTS + ODD)
    seen = []
    monkeypatch.setattr(tokenizer, "split", lambda piece: seen.append(piece) or [piece])
    tokenizer(TEXTS)
    assert sorted(seen) == sorted(WORDS)


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe"},
        {"split_by_whitespace": False},
        {"add_dummy_prefix": False},
        {"remove_extra_whitespaces": False},
        {"treat_whitespace_as_suffix": True},
        {"normalization_rule_name": "identity"},
    ],
)
def test_a_model_file_cuts_as_the_library_does(write, options):
    model = foreign_model(**options)
    tokenizer = fitted([], sentencepiece_model=str(write("other.model", model)))
    assert tokens(tokenizer, TEXTS + ODD) == reference(model, TEXTS + ODD)


def test_the_state_replaces_the_file(write, tmp_path):
    model = foreign_model()
    path = write("other.model", model)
    save_state(tmp_path / "state", fitted(sentencepiece_model=str(path)).state)
    path.unlink()
    loaded = SentencePieceTokenizer({"sentencepiece_model": str(path), "lowercase": False})
    loaded.state = load_state(tmp_path / "state")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokens, [loaded] * 8, [TEXTS] * 8)) == [reference(model, TEXTS)] * 8


def test_training_is_silent_and_repeatable(capfd):
    assert fitted().state["model"].tobytes() == fitted().state["model"].tobytes()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("text", ["a", "yes no", "我们喜欢喝绿茶。他们喜欢喝红茶。" * 200])
def test_tiny_and_unspaced_corpora(text):
    (found,) = tokens(fitted([text]), [text])
    assert "".join(found) == "▁" + text.replace(" ", "▁")
    assert max(map(len, found)) <= 16


def test_the_sample_is_bounded_and_spans_the_corpus():
    kept = subwords.sample((f"{number:05}" for number in range(100_000)), characters=5000)
    assert len(kept) == 1000
    assert {passage[0] for passage in kept} == set("0123456789")


@pytest.mark.parametrize("content", [b"", b"tea\t-1.5\n", random.Random(0).randbytes(100)])
def test_a_file_that_is_no_model_is_named(write, content, capfd):
    with pytest.raises(UserError, match="bad.model is not a SentencePiece model"):
        fitted(sentencepiece_model=str(write("bad.model", content)))
    assert capfd.readouterr() == ("", "")


def test_other_mistakes_are_explained(tmp_path):
    with pytest.raises(UserError, match="Cannot read .*absent.model"):
        fitted(sentencepiece_model=str(tmp_path / "absent.model"))
    with pytest.raises(UserError, match="sentencepiece_size=5"):
        fitted(sentencepiece_size=5)
    with pytest.raises(UserError, match="every training text is empty"):
        fitted(["", " "])
    with pytest.raises(UserError, match="until it is fitted"):
        SentencePieceTokenizer()(["tea"])


@pytest.mark.slow
def test_libraries_are_imported_only_when_used():
    code = (
        "import sys, lingtext.text.lemmas, lingtext.text.tokenizers as t;"
        "print(*sorted(t.TOKENIZERS.classes), *{'sentencepiece', 'simplemma'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["fasttext.v1", "prose.v1", "sentencepiece.v1", "simple.v1", "tweet.v1", "whitespace.v1"]
