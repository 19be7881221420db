import pytest

from lingtext.core.settings import Settings, Task
from lingtext.evaluation.labels import Labels


def classes_of(cells, known=(), task=Task.CLASSIFICATION):
    labels = Labels(Settings(task=task), "rows.csv")
    encoded = labels.encode(cells)
    names = labels.names(known)
    return names, labels.renumber(encoded, names).tolist()


def test_capitals_forms_and_invisible_characters_make_no_class():
    cells = ["giriş", "giriş", "GİRİŞ", "sıkıntı", "sıkıntı", "SIKINTI", "Sıkıntı", "iade", "iade", "İADE"]
    assert classes_of(cells) == (["giriş", "iade", "sıkıntı"], [0, 0, 0, 2, 2, 2, 2, 1, 1, 1])
    known = ["straße", "είσοδος", "배송", "giriş"]
    cells = ["STRASSE", "ΕΙΣΟΔΟΣ", "\u1107\u1162\u1109\u1169\u11bc", "\u200fｓｔｒａｓｓｅ", "GİRİŞ".lower()]
    assert classes_of(cells, known) == (known, [0, 1, 2, 0, 3])


def test_words_that_only_share_their_capitals_stay_apart():
    names, ids = classes_of(["kır", "kır", "kir", "kir", "Kır", "νόμος", "νομός"])
    assert names == ["kir", "kır", "νομός", "νόμος"] and ids == [1, 1, 0, 0, 1, 3, 2]


@pytest.mark.parametrize(
    ("cells", "is_noticed"),
    [
        (["Fees, refunds", "Fees, refunds, Signing in", "Signing in"], True),
        (["Fees, refunds", "refunds", "Signing in"], False),
        (["Fees, refunds", "refunds, Fees"], False),
        (['["Fees", "refunds"]', '["Signing in"]'], False),
    ],
)
def test_a_label_that_its_separator_has_cut_in_two_gets_a_notice(cells, is_noticed, caplog):
    classes_of(cells * 5, task=Task.MULTILABEL)
    assert ("'Fees' and 'refunds' always occur together, with ',' between" in caplog.text) == is_noticed
