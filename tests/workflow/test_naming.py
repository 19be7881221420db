import json

import numpy as np
import pytest

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.class_names import as_words, read_classes, rows_of_classes
from lingtext.heads import Examples
from lingtext.heads.prototypes import Prototypes
from lingtext.workflow.naming import with_classes
from lingtext.workflow.run import train_and_evaluate

CLASSES = {"drink": "coffee, tea", "Bus_Train": "", "film": 'a "cinema"'}
FILE = 'drink\tcoffee, tea\nBus_Train\nfilm\ta "cinema"\n'


def settings_for(path, **more):
    return configs.settings_of(configs.load("default", {"data.classes": str(path)} | more))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", FILE.encode()),
        ("a.txt", FILE.replace("\n", " \r\n\r\n").encode("utf-8-sig")),
        ("a.txt", FILE.encode("utf-16")),
        ("a.tsv", b'Name\tDescription\ndrink\t"coffee, tea"\nBus_Train\t\nfilm\t"a ""cinema"""\n\t\n'),
        ("a.csv", b'label,meaning\ndrink,"coffee, tea"\nBus_Train,\nfilm,"a ""cinema"""'),
        ("a.csv", b'drink;coffee, tea\nBus_Train;\nfilm;a "cinema"\n'),
        ("a.csv", FILE.encode()),
        ("a.tsv", b'# Our classes\ndrink\t"coffee,\ntea"\nBus_Train\nfilm\t"a ""cinema"""\n'),
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_classes(settings_for(tmp_path / name)) == CLASSES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "at least two classes"),
        ("spam, ham\n", "at least two classes"),
        ("spam\nham\nSpam\n", "line 3: the class 'Spam' is already on line 1"),
        ("spam\n\tgood mail\n", "line 2 has a description and no name"),
        ("text\tlabel\nbuy now\tspam\nhello\tham\n", "goes with --train"),
        ("1\n2\n", "line 1: '1' says nothing"),
        ("spam: bad mail\nham: good mail\n", "has ': ', and none has a tab"),
    ],
)
def test_a_faulty_file_is_named(write, content, message):
    with pytest.raises(UserError, match=message):
        read_classes(settings_for(write("classes.txt", content)))


def test_names_are_read_as_words():
    names = (
        "book_flight",
        "CardArrival",
        "ATMSupport",
        "LOST_CARD",
        "iPhone",
        "sci.space",
        "top-up",
        "Sci/Tech",
        "C++",
    )
    words = [
        "book flight",
        "Card Arrival",
        "ATM Support",
        "lost card",
        "iPhone",
        "sci space",
        "top up",
        "Sci/Tech",
        "C++",
    ]
    assert list(map(as_words, names)) == words
    assert rows_of_classes({"7": "lost cards.", "a_b": "c"})[::2] == [("lost cards", "7"), ("a b: c", "a_b")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "multilabel"}, "does not go with --task=multilabel"),
        ({"data.folds": 5}, "no rows to hold out"),
        ({"train.precision": 0.9}, "Name them with --dev"),
        ({"features.numbers": {"names": "price"}}, "cannot use"),
        ({"data.train": "demo:train"}, "None of the labels in demo:train is a class"),
    ],
)
def test_what_cannot_work_is_refused(write, tiny_encoder, tmp_path, changes, message):
    encoder = {"features.encoder": {"model": str(tiny_encoder), "max_pieces": 16}}
    with pytest.raises(UserError, match=message):
        train_and_evaluate(settings_for(write("classes.txt", FILE), **changes | encoder), tmp_path / "run")


def test_the_encoder_suits_the_language(write):
    def encoder(names, **more):
        settings = with_classes(settings_for(write("classes.txt", names), **more))
        assert with_classes(settings) == settings
        return settings.features["encoder"]["model"]

    german = write("rows.tsv", "text\tlabel\n" + "mein Zug kommt heute leider sehr spät\ttravel\n" * 20)
    assert "multilingual" not in encoder("positive\nnegative\n", **{"data.dev": "demo:dev"})
    assert "multilingual" in encoder("กีฬา\nการเมือง\n")
    assert "multilingual" in encoder("travel\nfood\n", **{"data.test": str(german)})


def test_rows_of_a_few_classes_help_those_and_do_not_draw_the_others():
    random, classes, size = np.random.default_rng(0), 30, 64
    centres, shared = random.normal(size=(classes, size)), 1.5 * random.normal(size=size)
    names = centres + 1.3 * random.normal(size=centres.shape)

    def unit(vectors):
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    def texts(labels):
        return unit(centres[labels] + shared + 1.3 * random.normal(size=(len(labels), size)))

    def accuracies(labels):
        head, every = Prototypes(name_rows=classes), np.append(np.arange(classes), labels)
        vectors = np.vstack([unit(names), texts(labels)])
        head.fit(Examples({"it": vectors}, classes, every, np.ones(len(every), np.float32)), None)
        is_right = head.scores(Examples({"it": test}, classes)).argmax(axis=1) == gold
        return np.array([is_right[gold < 5].mean(), is_right[gold >= 5].mean()])

    test = texts(gold := np.arange(3000) % classes)
    gains = accuracies(np.arange(20) % 5) - accuracies(np.arange(0))
    assert gains[0] > 0.1 and gains[1] > -0.01


@pytest.mark.slow
def test_names_make_a_model_and_rows_improve_it(tiny_encoder, write, cli, tmp_path):
    classes = write("classes.txt", "7\tcoffee\nBusTrain\nfilm\n")
    encoder = "--config.features.encoder=" + repr({"model": str(tiny_encoder), "max_pieces": 16})

    def trained(name, *flags):
        assert cli("train", f"--workdir={tmp_path / name}", *flags)[0] == 0
        return lingtext.load(tmp_path / name)

    names, texts = trained("names", f"--classes={classes}", encoder), ["coffee", "train", "film", "rain"]
    assert names.predict(texts)[:3] == ["7", "BusTrain", "film"]
    assert max(names.explain("the coffee").words, key=lambda word: word.contribution).word == "coffee"
    names.save(tmp_path / "export")
    assert str(tmp_path) not in (tmp_path / "export/model.json").read_text()

    wanted = next(label for label in names.labels if label != names.predict(["rain"])[0])
    rows = write("rows.tsv", "text\tlabel\n" + "".join(f"rain {word}\t{wanted}\n" for word in ("", "again", "today")))
    for name, flags in {"both": [f"--classes={classes}", encoder], "on": [f"--start_from={tmp_path}/export"]}.items():
        assert trained(name, f"--train={rows}", *flags).predict(texts) == ["7", "BusTrain", "film", wanted]

    write("classes.txt", "7\tfilm\nBusTrain\nfilm\tcoffee coffee coffee\n")  # the cached features must not be used
    assert trained("changed", f"--classes={classes}", f"--train={rows}", encoder).predict(["coffee"]) == ["film"]
    misspelt = write("misspelt.tsv", "text\tlabel\na\tbus train\nb\tfilm\n")
    with pytest.raises(UserError, match="has the label 'bus train', and .* has 'BusTrain'"):
        train_and_evaluate(configs.load(f"{tmp_path}/both/run.json", {"data.train": str(misspelt)}), tmp_path / "bad")


@pytest.mark.slow
def test_every_row_may_have_a_class_of_its_own(tiny_encoder, write, tmp_path):
    words = list(json.loads((tiny_encoder / "tokenizer.json").read_text())["model"]["vocab"])[100:140]
    own = {"features.encoder": {"model": str(tiny_encoder), "max_pieces": 16}}
    train_and_evaluate(settings_for(write("classes.txt", "\n".join(words)), **own), tmp_path / "names")
    rows = write("rows.tsv", "text\tlabel\n" + "".join(f"the {word}\t{word}\n" for word in words))
    changes = {"start_from": str(tmp_path / "names"), "data.train": str(rows)}
    train_and_evaluate(configs.load(f"{tmp_path}/names/run.json", changes), tmp_path / "more")
    assert lingtext.load(tmp_path / "more").predict(words) == words
