import gzip

import pytest

from lingtext import UserError
from lingtext.text.conll import read_tagged


def conllu(*rows):
    """Fills rows of `id token upos xpos` out to ten columns."""
    template = "{}\t{}\t_\t{}\t{}\t_\t_\t_\t_\t_"
    return "".join((template.format(*row.split()) if row[:1].isdigit() else row) + "\n" for row in rows)


TREEBANK = conllu("# text = We're", "1-2 We're _ _", "1 We PRON PRP", "2 're AUX VBP", "2.1 in X X", "", "1 # SYM _")


@pytest.mark.parametrize("name", ["a.conllu", "a.conllu.gz"])
def test_only_the_words_of_conllu_are_read(write, name):
    path = write(name, gzip.compress(TREEBANK.encode()) if name.endswith(".gz") else TREEBANK)
    assert read_tagged(path) == [[("We", "PRP"), ("'re", "VBP")], [("#", "_")]]
    assert read_tagged(path, "upos") == [[("We", "PRON"), ("'re", "AUX")], [("#", "SYM")]]


def test_universal_tags_stand_in_for_absent_ones(write):
    assert read_tagged(write("a.conllu", conllu("1 thé NOUN _"))) == [[("thé", "NOUN")]]


def test_two_columns_keep_their_hashtags(write):
    assert read_tagged(write("a.conll", "#tea\t#\r\n\r\nok\t!"), "upos") == [[("#tea", "#")], [("ok", "!")]]


def test_mistakes_are_named(write):
    path = write("a.conllu", conllu("# one", "1 tea NOUN NN", "tea\tNN"))
    with pytest.raises(UserError, match="a.conllu, line 3"):
        read_tagged(path)
