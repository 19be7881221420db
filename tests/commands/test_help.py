import re
import shlex
from pathlib import Path

import pytest

from lingtext.commands.flags import FLAGS
from lingtext.commands.parsing import parse
from lingtext.core.errors import UserError


def test_plain_help_lists_the_verbs(cli):
    assert re.findall(r"^    (\w+)  ", cli("--help")[1], re.M) == list(FLAGS)
    assert cli() == cli("-h") == cli("--config=demo", "--help")


@pytest.mark.parametrize("verb", FLAGS)
def test_a_verbs_help_has_only_its_flags_and_an_example_that_parses(cli, verb):
    status, out, _ = cli(verb, "--help")
    assert status == 0
    assert sorted(re.findall(r"^  --(?:no(?=quotes|escape))?(\w+)[= ]", out, re.M)) == sorted(FLAGS[verb].declared())
    (example,) = re.findall(r"^  (lingtext .*)", out, re.M)
    assert parse(shlex.split(example))[0] == verb


def test_the_help_of_train_lists_the_configs(cli):
    names = re.findall(r"^  (\w+)  +\S", cli("train", "--help")[1].partition("configs:")[2], re.M)
    assert sorted(names) == sorted(path.stem for path in Path(__file__).parents[2].glob("configs/*.py"))


def test_flags_come_in_their_declared_types():
    _, flags = parse(
        ["lingtext", "--top_k", "2", "predict", "--threshold=1", "--noquotes", "--config.limits.classes=9"]
    )
    expected = FLAGS["predict"](overrides={"limits.classes": "9"}, top_k=2, threshold=1.0, quotes=False)
    assert (type(flags), vars(flags)) == (type(expected), vars(expected))
    assert flags.shortcuts() == {"data.quotes": False}


def test_a_flag_has_one_type_in_every_verb():
    pairs = {(name, field.type) for flags in FLAGS.values() for name, field in flags.declared().items()}
    assert len(pairs) == len(dict(pairs))


def parsed(line):
    return parse(["lingtext", *shlex.split(line)])


@pytest.mark.parametrize(
    ("line", "verb", "given"),
    [
        ("--train=a --dev c --train b --train=a", "train", {"train": "a b", "dev": "c"}),
        ("--test='a b' c --label predict", "train", {"test": "'a b' c", "label": "predict"}),
        ("--train train --config.seed -1 prepare", "prepare", {"train": "train", "overrides": {"seed": "-1"}}),
        ("--config.data.label eval", "train", {"overrides": {"data.label": "eval"}}),
        ("\"--config.features={'a': '5%'}\" --text=", "train", {"overrides": {"features": "{'a': '5%'}"}, "text": ""}),
        ("--quantize export --input=-", "export", {"quantize": True, "input": "-"}),
        ("predict --keep_label=a --keep_label b --input -", "predict", {"keep_label": ["a", "b"], "input": "-"}),
        ("sweep --over=a=1,2 --over b=3", "sweep", {"over": ["a=1,2", "b=3"]}),
        ("compare train --format=csv eval", "compare", {"files": ("train", "eval"), "format": "csv"}),
    ],
)
def test_command_lines(line, verb, given):
    name, flags = parsed(line)
    assert (name, type(flags), vars(flags)) == (verb, FLAGS[verb], vars(FLAGS[verb](**given)))


@pytest.mark.parametrize("verb", FLAGS)
def test_a_repeated_flag_is_either_kept_whole_or_refused(verb):
    for name, field in FLAGS[verb].declared().items():
        line = f"{verb} --{name}=1 --{name}=2" if field.metadata["placeholder"] else f"{verb} --{name} --no{name}"
        if name in ("train", "dev", "test", "input") or field.type == list[str] | None:
            assert getattr(parsed(line)[1], name) in ("1 2", ["1", "2"])
        else:
            with pytest.raises(UserError, match=f"^--{name} is given more than once"):
                parsed(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--config.seed=1 --config.seed 1", "--config.seed is given more than once"),
        ("predict --workdr=run", "Did you mean --workdir?"),
        ("predict --work=run", "Unknown command line flag 'work'"),
        ("predict --top_k=many", "--top_k: invalid int value: 'many'"),
        ("predict --input --top_k=1", "--input needs a value"),
        ("--train=a.csv --train=demo:train", "demo:train is not one, and must be given alone"),
        ("predict run", "predict does not take run"),
        ("cache --config.seed=1", "cache does not take --config.seed"),
    ],
)
def test_a_mistake_is_named(line, message):
    with pytest.raises(UserError, match=re.escape(message)):
        parsed(line)


def test_two_training_files_are_both_read(cli, write):
    files = [write(f"{name}.csv", "text,label\n" + "".join(f"{name} {i},{name}\n" for i in range(9))) for name in "ab"]
    assert "train: 18 rows" in cli("prepare", *(f"--train={file}" for file in files), f"--dev={files[0]}")[1]
