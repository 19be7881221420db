"""Every setting with its type and default. docs/configuration.md describes each one.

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
    *("log.*", "limits.*", "data.shard_rows", "vectors.threads"),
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

    scale: float = 1.0
    l2_factor: float = 1.0
    layer: int = 0
    embedding: int = 0


@dataclass(frozen=True)
class DataSettings(Group):
    """Where the rows are, how their files are read, and how they are split."""

    train: str = ""
    dev: str = ""
    test: str = ""
    more_tests: Mapping[str, str] = field(default_factory=dict)
    predict: str = ""
    text: tuple[str, ...] = ("text",)
    label: str = "label"
    merge_labels: bool = True
    label_separator: str = ""
    weight: str = ""
    encoding: str = ""
    delimiter: str = ""
    quotes: bool = True
    sheet: str = ""
    columns: tuple[str, ...] = ()
    split: str = ""
    group: str = ""
    date: str = ""
    date_format: str = ""
    train_rows: int = 0
    deduplicate: bool = False
    dev_share: float = 0.1
    test_share: float = 0.0
    folds: int = 0
    fold: int = 0
    split_seed: int = 0
    shard_rows: int = 20_000


@dataclass(frozen=True)
class TextSettings(Group):
    """How texts are cut into tokens."""

    tokenizer: str = "tweet"
    placeholders: bool = True
    lowercase: bool = True
    skip_window: int = 10
    sentencepiece_model: str = ""
    sentencepiece_size: int = 8000


@dataclass(frozen=True)
class VectorsSettings(Group):
    """Where word vectors come from, and how skip-gram trains them."""

    source: str = "random"
    texts: tuple[str, ...] = ()
    size: int = 60
    window: int = 5
    min_count: int = 5
    epochs: int = 5
    trainer: str = "gensim"
    threads: int = 1


@dataclass(frozen=True)
class ModelSettings(Group):
    """The shape of the Flax network, and how each block is scaled on its way in."""

    embeddings: bool = True
    word_features: bool = True
    sentence_features: bool = True
    widths: tuple[int, ...] = (2, 3, 4, 5)
    filters: int = 100
    initial_filter_scale: float = 1.0
    dropout: float = 0.0
    word_scaling: str = "none"
    sentence_scaling: str = "maxabs"
    sparse_scaling: str = "none"
    blocks: Mapping[str, BlockSettings] = field(default_factory=dict)

    def block(self, name: str) -> BlockSettings:
        """Returns one block's settings, which are the defaults unless `blocks` names it."""
        return self.blocks.get(name, BlockSettings())


@dataclass(frozen=True)
class TrainSettings(Group):
    """The optimizer, the batches and early stopping."""

    optimizer: str = "adagrad"
    learning_rate: float = 0.01
    warmup_epochs: float = 0.0
    decay_epochs: float = 0.0
    rates: Mapping[str, float] = field(default_factory=dict)
    freeze: tuple[str, ...] = ()
    freeze_epochs: float = 0.0
    adagrad_epsilon: float = 1e-12
    l2: float = 5e-05
    batch_size: int = 100
    min_steps: int = 0
    adapt: bool = False
    max_epochs: int = 30
    max_examples: int = 0
    patience: int = 3
    metric: str = "auto"
    class_weights: str = "none"
    tune_offsets: bool = False
    tune_cutoff: bool = False
    precision: float = 0.0
    feed: str = "direct"
    steps_per_call: int = 1
    devices: int = 0
    dtype: str = "float32"
    window_mb: float = 1024.0
    save_minutes: float = 10.0


@dataclass(frozen=True)
class PretrainSettings(Group):
    """A first stage of training, on rows with noisy labels."""

    data: tuple[str, ...] = ()
    rows: int = 0
    epochs: int = 1
    learning_rate: float = 0.0
    batch_size: int = 0


@dataclass(frozen=True)
class DistilSettings(Group):
    """A teacher, and the unlabelled texts that it labels for this model."""

    teacher: str = ""
    texts: tuple[str, ...] = ()
    rows: int = 0
    weight: float = 1.0
    temperature: float = 1.0
    dtype: str = ""


@dataclass(frozen=True)
class HostsSettings(Group):
    """This process's place in a job that spans several hosts."""

    coordinator: str = ""
    count: int = 1
    index: int = 0


@dataclass(frozen=True)
class SweepSettings(Group):
    """The settings that a sweep tries, and its budget."""

    over: Mapping[str, object] = field(default_factory=dict)
    seeds: int = 1
    trials: int = 0
    minutes: float = 0.0
    workers: int = 0
    bundle: int = 0
    ray: str = ""


@dataclass(frozen=True)
class LogSettings(Group):
    """What a run writes besides its model and its results."""

    tensorboard: bool = True
    profile: bool = False
    report: bool = True
    report_texts: bool = True


@dataclass(frozen=True)
class LimitsSettings(Group):
    """Sizes past which input is refused."""

    dense_export_cells: int = 2_000_000_000
    classes: int = 5000
    text_characters: int = 2_000_000


@dataclass(frozen=True)
class Settings(Group):
    """All the settings of one run."""

    seed: int = 0
    task: Task = Task.CLASSIFICATION
    plugins: tuple[str, ...] = ()
    start_from: str = ""
    data: DataSettings = DataSettings()
    text: TextSettings = TextSettings()
    vectors: VectorsSettings = VectorsSettings()
    features: Mapping[str, Options] = field(default_factory=lambda: {"words": {}})
    model: ModelSettings = ModelSettings()
    heads: Mapping[str, Options] = field(default_factory=dict)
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
