"""Every setting with its type and default. docs/api.md shows each one with its comment.

Users write a config as an `ml_collections.ConfigDict`. The functions that they call turn it into `Settings` once, and
all the code below them reads that.
"""

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from lingtext.core.errors import UserError

# These may change when a run resumes: they do not alter the weights that a given step reaches.
RESUMABLE = (
    *("train.max_epochs", "heads.*.max_epochs", "train.max_examples", "train.devices", "train.feed"),
    *("train.save_minutes", "train.precision", "hosts.*", "sweep.*"),
    *("log.*", "limits.*", "data.shard_rows"),
    "extra_blocks",  # what it changes is in `features`
)

# The groups whose keys the user chooses.
OPEN = ("features", "heads", "model.blocks", "data.more_tests", "train.rates", "sweep.over")

# Settings as nested dicts, as a config file gives them and run.json holds them.
Tree = dict[str, Any]
# The options of one extractor or head. Their names and types are the fields of its class.
Options = Mapping[str, Any]


class Task(enum.StrEnum):
    """What a model predicts for each text: one label, any number of labels, or a number."""

    CLASSIFICATION = "classification"
    MULTILABEL = "multilabel"
    REGRESSION = "regression"


@dataclass(frozen=True)
class Group:
    """A group of settings."""

    def to_dict(self) -> Tree:
        """Returns a copy made of plain dicts, tuples, strings and numbers."""
        return dataclasses.asdict(
            self,
            dict_factory=lambda items: {key: str(value) if isinstance(value, Task) else value for key, value in items},
        )


@dataclass(frozen=True)
class BlockSettings(Group):
    """How one block of features joins the model."""

    scale: float = 1.0  # multiplies the block's values, after the scaling that was fitted on train
    l2_factor: float = 1.0  # Flax heads: multiplies the L2 penalty on the block's weights
    layer: int = 0  # Flax heads: the layer at which the block enters; -1 is the output layer
    embedding: int = 0  # Flax heads: first embeds a sparse block as a vector of this size, as fastText does


@dataclass(frozen=True)
class DataSettings(Group):
    """Where the rows are, how their files are read, and how they are split."""

    train: str = ""  # a file, a folder or another source
    dev: str = ""  # the source that chooses the epoch, C and the head, and calibrates the probabilities
    test: str = ""  # the source to report scores on
    more_tests: Mapping[str, str] = field(default_factory=dict)  # further test sets, by name
    classes: str = ""  # a file with a class on each line: its name, then a tab and a description if wished
    predict: str = ""  # rows without labels, for which each head saves its outputs
    text: tuple[str, ...] = ("text",)  # the columns that hold the text, which are joined
    pair: tuple[str, ...] = ()  # two columns whose texts are to be compared, in place of `text`
    label: str = "label"  # the label's column, a 0/1 column for each label, or `file` or `folder` for their names
    none_label: str = ""  # the label for a text of no class, whether or not train has rows of it
    merge_labels: bool = True  # merges labels that differ only in case, spacing or a `.0`, and refuses likely typos
    label_separator: str = ""  # separates a cell's labels; by default a comma, a semicolon or a vertical bar
    label_names: tuple[str, ...] = ()  # a file of names for numbered labels, or the names, as in 1=World,2=Sports
    chunk: int = 0  # cuts texts into pieces of about this many words; a text's logits are the mean of its pieces'
    weight: str = ""  # a column with each training row's weight
    encoding: str = ""  # detected unless set
    delimiter: str = ""  # detected unless set
    quotes: bool = True  # false reads every double quote as text
    sheet: str = ""  # a workbook's sheet; by default the first that has the columns
    columns: tuple[str, ...] = ()  # the names of the columns, in order, of a file with no header
    split: str = ""  # a column that says train, dev or test
    group: str = ""  # a column, or `file`, `folder` or `file_name`; rows that share its value stay in one split
    date: str = ""  # a column; the latest rows are held out
    date_format: str = ""  # as for `strptime`, where dates are neither ISO 8601 nor numbers
    train_rows: int = 0  # uses only the first so many training rows; 0 is all
    deduplicate: bool = False  # drops training rows that repeat an earlier one, or a dev or test row
    # Without `dev`, the share of train that is held out as dev, up to 50,000 rows. With 0 there is no dev set, and the
    # run's model is the first head by name, at its last epoch.
    dev_share: float = 0.1
    test_share: float = 0.0  # the share of train that is held out as test
    folds: int = 0  # adds a cross-validation with this many folds
    fold: int = 0  # runs only this one of them, counting from 1
    split_seed: int = 0  # seeds the random splits and folds
    shard_rows: int = 20_000  # the most texts that a thread extracts at a time


@dataclass(frozen=True)
class TextSettings(Group):
    """How texts are cut into tokens."""

    tokenizer: str = "tweet"  # tweet, prose, simple, whitespace, sentencepiece or a plug-in
    placeholders: bool = True  # turns mentions into `<user>` and URLs into `<web>`, and shortens punctuation
    lowercase: bool = True  # folds the case of words, after their capitals have been counted
    skip_window: int = 10  # the most tokens that a lexicon's skip-n-gram may skip
    sentencepiece_model: str = ""  # a `.model` file; without one, a model is trained on train
    sentencepiece_size: int = 8000  # the largest vocabulary of that trained model


@dataclass(frozen=True)
class VectorsSettings(Group):
    """Where word vectors come from, and how skip-gram trains them."""

    source: str = "random"  # random, skipgram, a word2vec or GloVe file, or `encoder:MODEL` for static vectors
    texts: tuple[str, ...] = ()  # the sources that skip-gram learns from, less dev and test texts; by default train
    size: int = 60  # the dimension, which must match that of a file
    window: int = 5  # the most words on each side that skip-gram looks at
    min_count: int = 5  # rarer words get no vector
    epochs: int = 5  # the passes of skip-gram


@dataclass(frozen=True)
class ModelSettings(Group):
    """The shape of the Flax network, and how each block is scaled on its way in."""

    embeddings: bool = True  # uses the blocks of word ids (lingCNN's matrix P)
    word_features: bool = True  # uses the other token blocks (lingCNN's matrix Q)
    sentence_features: bool = True  # uses the dense and sparse blocks
    widths: tuple[int, ...] = (2, 3, 4, 5)  # the widths of the convolutions
    filters: int = 100  # the number of filters for each width
    initial_filter_scale: float = 1.0  # multiplies the range of the filters' Glorot initialisation
    dropout: float = 0.0  # the rate on the pooled filters
    word_scaling: str = "none"  # divides token values by their `maxabs` or `rms` (root mean square) on train
    sentence_scaling: str = "maxabs"  # the same for dense blocks, or `standard` for zero mean and unit variance
    sparse_scaling: str = "none"  # `maxabs` or `rms`, for sparse blocks
    blocks: Mapping[str, BlockSettings] = field(default_factory=dict)  # each block's settings, by its name

    def block(self, name: str) -> BlockSettings:
        """Returns one block's settings, which are the defaults unless `blocks` names it."""
        return self.blocks.get(name, BlockSettings())


@dataclass(frozen=True)
class TrainSettings(Group):
    """The optimizer, the batches and early stopping."""

    optimizer: str = "adagrad"  # adagrad, adam or sgd
    learning_rate: float = 0.01  # the rate after any warm-up
    warmup_epochs: float = 0.0  # the rate rises linearly from 0 over this many epochs
    decay_epochs: float = 0.0  # it then falls linearly to 0 at this epoch, where training ends; 0 keeps it constant
    # A factor on the rate for each group of weights: a block's name, `convolution`, or `layers` for the rest. A fine-
    # tuned encoder that is not listed has its rate capped at 3e-5.
    rates: Mapping[str, float] = field(default_factory=dict)
    freeze: tuple[str, ...] = ()  # the groups that are frozen
    freeze_epochs: float = 0.0  # for how long they are frozen; 0 is the whole run
    adagrad_epsilon: float = 1e-12  # added to the sums of squares; a larger one damps rare features' first steps
    l2: float = 5e-05  # the penalty; in an embedding table it applies only to the rows that a step reads
    batch_size: int = 100  # the total over all devices
    min_steps: int = 0  # shrinks the batch on small data, until an epoch has this many steps
    # Where `min_steps` makes the batch k times smaller, this multiplies `adagrad_epsilon` by k² and the rate by √k (at
    # most 3), and trains k epochs (at most 8) before dev may choose one.
    adapt: bool = False
    max_epochs: int = 30  # the most passes over train
    max_examples: int = 0  # stops after the epoch in which this many have been seen; 0 is no limit
    patience: int = 3  # epochs without a better dev score before stopping; 0 never stops early
    # The dev score that chooses the epoch, C and the head. Classification has macro_f1, accuracy, macro_recall and
    # f1_pos_neg; multilabel micro_f1 and the first three; regression mse, mae and pearson. auto is the first of each.
    metric: str = "auto"
    # none, balanced, or as in spam=3,ham=1. With auto, rare classes are favoured as far as held-out rows bear out.
    class_weights: str = "none"
    tune_offsets: bool = False  # adds to each class's logit the offset that is best on dev; only the label changes
    tune_cutoff: bool = False  # in the multilabel task, chooses a cut-off for each label on held-out rows
    precision: float = 0.0  # the share of answers that must be right, which sets a threshold; 0 always answers
    feed: str = "direct"  # direct, tfdata, or resident to keep the data on the device; all give the same batches
    steps_per_call: int = 1  # the training steps in each compiled call
    devices: int = 0  # how many local devices; 0 is all
    dtype: str = "float32"  # bfloat16 rounds the factors of matrix products; the weights stay float32
    window_mb: float = 1024.0  # larger features are shuffled one window of this many megabytes at a time
    save_minutes: float = 10.0  # the time between checkpoints within an epoch; 0 saves only at its end


@dataclass(frozen=True)
class PretrainSettings(Group):
    """A first stage of training, on rows with noisy labels."""

    data: tuple[str, ...] = ()  # sources with noisy labels, and the same columns as train
    rows: int = 0  # the most to use, or 0 for all; sources are taken in order, and the last is sampled
    epochs: int = 1  # the passes over those rows
    learning_rate: float = 0.0  # 0 uses that of fine-tuning
    batch_size: int = 0  # 0 uses that of fine-tuning


@dataclass(frozen=True)
class DistilSettings(Group):
    """A teacher, and the unlabelled texts that it labels for this model."""

    teacher: str = ""  # a model's folder, or a config, which is first trained on this run's data
    texts: tuple[str, ...] = ()  # sources of texts for the teacher to label
    rows: int = 0  # the most to use, or 0 for all; sources are taken in order, and the last is sampled
    weight: float = 1.0  # the weight of a row that the teacher labelled, relative to a row of train
    temperature: float = 1.0  # divides the teacher's logits
    dtype: str = ""  # bfloat16 or float32 replaces the `dtype` of the teacher's encoders


@dataclass(frozen=True)
class HostsSettings(Group):
    """This process's place in a job that spans several hosts."""

    coordinator: str = ""  # HOST:PORT on the first host
    count: int = 1  # the number of hosts
    index: int = 0  # this host's position, from 0


@dataclass(frozen=True)
class SweepSettings(Group):
    """The settings that a sweep tries, and its budget."""

    over: Mapping[str, object] = field(default_factory=dict)  # each key's values or range, nested as in the config
    seeds: int = 1  # runs of each setting, with seeds counting up from `seed`
    trials: int = 0  # how many settings a search tries; without this or `minutes`, the whole grid runs
    minutes: float = 0.0  # a search starts no new setting after this time
    workers: int = 0  # trials at once; 0 is one for each GPU, or for each core up to 8
    bundle: int = 0  # the most trials that train as one program; 0 means 32 on an accelerator, and 1 on the CPU
    ray: str = ""  # a Ray cluster's address, or auto


@dataclass(frozen=True)
class LogSettings(Group):
    """What a run writes besides its model and its results."""

    tensorboard: bool = True  # writes training curves into the work folder
    profile: bool = False  # writes a JAX profiler trace of the first 20 compiled calls beside them
    report: bool = True  # writes report.html
    report_texts: bool = True  # lets the report quote the data


@dataclass(frozen=True)
class LimitsSettings(Group):
    """Sizes past which input is refused."""

    dense_export_cells: int = 2_000_000_000  # the most rows times columns in a CSV of features
    classes: int = 5000  # the most distinct labels
    text_characters: int = 2_000_000  # the longest text; a line of a file may have ten times as many


@dataclass(frozen=True)
class Settings(Group):
    """All the settings of one run."""

    seed: int = 0  # seeds the initial weights, the order of the batches and dropout
    task: Task = Task.CLASSIFICATION  # classification, multilabel or regression
    plugins: tuple[str, ...] = ()  # Python files, relative to the config's file or the working folder
    start_from: str = ""  # a work folder or an export to continue training from
    extra_blocks: bool = False  # adds to `features` a block for each text column, or `frequent_words` with data.chunk
    data: DataSettings = DataSettings()
    text: TextSettings = TextSettings()
    vectors: VectorsSettings = VectorsSettings()
    features: Mapping[str, Options] = field(default_factory=lambda: {"words": {}})  # each block's options
    model: ModelSettings = ModelSettings()
    heads: Mapping[str, Options] = field(default_factory=dict)  # each head's options; by default softmax or regression
    train: TrainSettings = TrainSettings()
    pretrain: PretrainSettings = PretrainSettings()
    distil: DistilSettings = DistilSettings()
    hosts: HostsSettings = HostsSettings()
    sweep: SweepSettings = SweepSettings()
    log: LogSettings = LogSettings()
    limits: LimitsSettings = LimitsSettings()

    @classmethod
    def from_dict(cls, tree: Tree) -> Self:
        """Builds the settings from a tree that has every key, each with a value of the right type."""
        if tree["task"] not in tuple(Task):
            raise UserError(f"task is {tree['task']!r}, but must be one of {', '.join(Task)}.")
        blocks = {name: BlockSettings(**values) for name, values in tree["model"]["blocks"].items()}
        tree = tree | {"task": Task(tree["task"]), "model": tree["model"] | {"blocks": blocks}}
        groups = {name: type(value) for name, value in vars(cls()).items() if isinstance(value, Group)}
        tree |= {name: group(**tree[name]) for name, group in groups.items()}
        return cls(**tree)

    @classmethod
    def from_saved(cls, tree: Tree) -> Self:
        """Builds the settings from the config that a run saved, whose release may have had other keys."""

        def as_tuples(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: as_tuples(each) for key, each in value.items()}
            return tuple(value) if isinstance(value, list) else value

        saved, groups = as_tuples(tree), {key for key in DEFAULTS if isinstance(getattr(cls(), key), Group)}
        tree = {key: saved.get(key, default) for key, default in DEFAULTS.items()}
        tree |= {key: {name: tree[key].get(name, usual) for name, usual in DEFAULTS[key].items()} for key in groups}
        return cls.from_dict(tree)


DEFAULTS = Settings().to_dict()
BLOCK_SETTINGS = BlockSettings().to_dict()
