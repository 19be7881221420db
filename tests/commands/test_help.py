import re
import shlex
from pathlib import Path

import pytest

from lingtext.commands.flags import FLAGS
from lingtext.commands.parsing import parse
from lingtext.main import VERBS


def test_plain_help_lists_the_verbs(cli):
    assert re.findall(r"^  lingtext (\w+)", cli("--help")[1], re.M) == list(VERBS)


@pytest.mark.parametrize("verb", VERBS)
def test_a_verbs_help_has_only_its_flags_and_an_example_that_parses(cli, verb):
    status, out, _ = cli(verb, "--help")
    assert status == 0
    assert sorted(re.findall(r"^  --(?:no(?=quotes|escape))?(\w+)[= ]", out, re.M)) == sorted(VERBS[verb])
    (example,) = re.findall(r"^  (lingtext .*)", out, re.M)
    assert parse(shlex.split(example))[0] == verb


def test_the_help_of_train_lists_the_configs(cli):
    names = re.findall(r"^  (\w+)  +\S", cli("train", "--help")[1].partition("Configs:")[2], re.M)
    assert sorted(names) == sorted(path.stem for path in Path(__file__).parents[2].glob("configs/*.py"))


def test_flags_come_in_their_declared_types():
    _, flags = parse(
        ["lingtext", "--top_k", "2", "predict", "--threshold=1", "--noquotes", "--config.limits.classes=9"]
    )
    assert flags == FLAGS["predict"](overrides={"limits.classes": "9"}, top_k=2, threshold=1.0, quotes=False)
    assert flags.shortcuts() == {"data.quotes": False}


def test_a_flag_has_one_type_in_every_verb():
    pairs = {(name, field.type) for flags in FLAGS.values() for name, field in flags.declared().items()}
    assert len(pairs) == len(dict(pairs))
