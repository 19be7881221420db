"""What can run a model without Python: lingtext's JavaScript runtime, and any reader of fastText's files."""

import functools
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
import scipy

from lingtext.core.errors import UserError
from lingtext.core.names import some_of
from lingtext.core.settings import Task
from lingtext.core.storage import State
from lingtext.features.portable import Portable
from lingtext.features.values import Features
from lingtext.inference.fasttext_file import Loss, write_fasttext
from lingtext.inference.saved_model import SavedModel
from lingtext.text.patterns import UNSPACED
from lingtext.text.tokenizers import FastTextTokenizer

_PROPERTIES = """L Lu Ll LC M N Nd P S Sc Cc Cf Word White_Space DI Extended_Pictographic Emoji_Modifier
    Regional_Indicator GCB=Extend GCB=SpacingMark InCB=Consonant InCB=Extend InCB=Linker"""
_TOKENIZERS = r"(simple|whitespace|tweet|prose)\.v1\+nfkc"
_EXTRACTORS = r"(ngrams|character_ngrams|frequent_words|numbers|categories|pair_(overlap|shared|differences))\.v1"


@functools.cache
def character_tables() -> State:
    """Returns the facts of Unicode that the tokenizers use here. Another runtime's own are often of another version."""
    characters = "".join(map(chr, range(sys.maxunicode + 1)))
    names = [*_PROPERTIES.split(), *re.findall(r"\{(\w+)\}", UNSPACED)]
    patterns = {name: rf"\p{{{name}}}+" for name in names} | {"Combining": r"\P{ccc=0}+"}
    runs = {name: [run.span() for run in regex.finditer(pattern, characters)] for name, pattern in patterns.items()}
    # Python normalises and folds by older tables than those of `regex`, and then Arrow lower-cases by newer ones.
    is_later = np.fromiter(map("Cn".__eq__, map(unicodedata.category, characters)), bool)
    later = np.flatnonzero(is_later)
    lower = pc.utf8_lower(pa.array(["".join(map(chr, later.tolist()))]))[0].as_py()
    pairs = np.column_stack([later, np.frombuffer(lower.encode("utf-32-le"), np.int32)])
    classes = {name: np.array(spans, np.int32) for name, spans in runs.items()}
    classes["Later"] = np.flatnonzero(np.diff(is_later, prepend=False, append=False)).astype(np.int32).reshape(-1, 2)
    return {"classes": classes, "lower": pairs[pairs[:, 0] != pairs[:, 1]].astype(np.int32)}


def beyond_javascript(description: State) -> list[str]:
    """Names the parts of a model.json that packaging/js cannot run."""
    name = description["tokenizer"]["name"]
    parts = [] if re.fullmatch(_TOKENIZERS, name) else [f"the tokenizer {name}"]
    for name, block in description["blocks"].items():
        if not re.fullmatch(_EXTRACTORS, block["extractor"]) or block["options"].get("of", "words") != "words":
            parts.append(f"the block {name}")
    for network in description["networks"]:
        if any(map(network.get, ("plugin", "encoders", "convolution"))) or any(
            "high" in own for own in network.get("inputs", ())
        ):
            parts.append(f"the head {network['head']}")
    return parts


def export_fasttext(model: SavedModel, target: Path) -> None:
    """Writes a .bin file that gives the model's probabilities, or raises a UserError if there can be none."""
    if problem := _beyond_fasttext(model):
        raise UserError(f"fastText's format cannot hold this model, since {problem}")
    if spaced := [repr(label) for label in model.labels if re.search(r"[\s\0]", label)]:
        raise UserError(
            f"A label of fastText's cannot have white space, as {some_of(spaced)} would. Rename such labels in the "
            "data, and train again."
        )
    (block,) = model.networks.blocks
    bag = model.pipeline.extractors[block.name]
    assert isinstance(bag, Portable)
    # fastText averages a row for each feature. The model is linear, so a feature's row is the output for it alone.
    alone = scipy.sparse.diags_array(bag.state["idf"], format="csr")
    rows = model.networks(Features.of([block], {block.name: alone}, np.ones(block.width, np.int32)))
    loss = Loss.ONE_VS_ALL if model.task == Task.MULTILABEL else Loss.SOFTMAX
    orders = bag.word_order, bag.shortest, bag.longest
    write_fasttext(target, loss, bag.state["words"].to_pylist(), model.labels, orders, rows)


def _beyond_fasttext(model: SavedModel) -> str:
    pipeline, retrain = model.pipeline, "Train with --config=portable"
    bags = [pipeline.extractors[block.name] for block in model.networks.blocks]
    if model.task == Task.REGRESSION:
        return "it is for regression. The JavaScript runtime can run one that --config=default trained."
    if model.data_columns or model.chunk:
        return f"fastText reads one whole text. {retrain}, and without --pair, --chunk or other columns."
    is_raw = type(pipeline.tokenizer) is FastTextTokenizer and not pipeline.tokenizer.normalises
    if not is_raw or list(map(type, bags)) != [Portable]:
        return f"fastText does not compute its features. {retrain}."
    if not model.can_explain or any(len(each["layers"]) > 1 for each in model.networks.state()["networks"]):
        return f"the head {model.head} is not linear. {retrain}, and keep its head."
    if any(model.decision.offsets) or model.decision.threshold is not None:
        options = "--none_label, train.class_weights, train.tune_cutoff or train.precision"
        return f"it has cut-offs of its own. {retrain}, and without {options}."
    return ""
