"""The flags of each verb, as a dataclass that both parsing and `--help` read. A flag that is not given is None.

The docstring of a verb's class is its line in `lingtext --help`. Nothing heavy is imported, so that help is quick.
"""

import dataclasses
from typing import Any, ClassVar, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform()
def _flags(cls: type[T]) -> type[T]:
    """Makes a dataclass with no method but `__init__`, since every command would wait for the others to compile."""
    return dataclasses.dataclass(cls, repr=False, eq=False)


def _flag(placeholder: str, meaning: str, key: str = "") -> Any:
    """Declares a flag that help shows as `--name PLACEHOLDER`. `key` is the config key that it is short for."""
    return dataclasses.field(default=None, metadata={"placeholder": placeholder, "meaning": meaning, "key": key})


def listed(value: str | None) -> list[str]:
    """Splits a flag's value at its commas."""
    return [item.strip() for item in value.split(",")] if value else []


@_flags
class Flags:
    """What every verb gets from its command line."""

    EXAMPLE: ClassVar[str]
    FILES: ClassVar[str] = ""  # how help shows the positional arguments; empty for a verb that takes none
    OVERRIDES: ClassVar[str | None] = "limits."  # the prefix of the keys that --config.KEY may set; None for no keys
    TRAINS: ClassVar[bool] = False  # whether the verb needs the whole package, and not only lingtext-predict

    files: tuple[str, ...] = ()
    overrides: dict[str, str] = dataclasses.field(default_factory=dict)  # from --config.KEY=VALUE

    @classmethod
    def declared(cls) -> dict[str, dataclasses.Field]:
        """Returns the flags by name, in the order of help: those about reading a file come last."""
        fields = [field for field in dataclasses.fields(cls) if field.metadata]
        return {field.name: field for field in sorted(fields, key=lambda field: hasattr(ReadingFlags, field.name))}

    def shortcuts(self) -> dict[str, str | int]:
        """Returns the values of the given flags that are short for a config key, by that key."""
        values = {field.metadata["key"]: getattr(self, name) for name, field in self.declared().items()}
        return {key: value for key, value in values.items() if key and value is not None}


@_flags
class ReadingFlags(Flags):
    """How to read a file of texts."""

    text: str | None = _flag("COL,COL", "The columns that hold the text. They are joined with a space.", "data.text")
    encoding: str | None = _flag("NAME", "The file's encoding, if the detected one is wrong.", "data.encoding")
    delimiter: str | None = _flag("CHAR|tab", "The cell delimiter, if the detected one is wrong.", "data.delimiter")
    quotes: bool | None = _flag("", "Reads every double quote in a CSV or TSV file as text.", "data.quotes")
    sheet: str | None = _flag("NAME", "The sheet to read from an xlsx file.", "data.sheet")
    columns: str | None = _flag(
        "COL,COL", "The names of the columns, in order, of a file with no header.", "data.columns"
    )


@_flags
class DataFlags(ReadingFlags):
    """The config and the data of a verb that fits features."""

    OVERRIDES = ""
    TRAINS = True

    config: str | None = _flag("FILE|NAME", "The config. With --train alone, the one named `default` is used.")
    train: str | None = _flag(
        "FILE",
        "Training data: files, a file or folder for each class, FILE.json:KEY or a corpus. It drops the config's "
        "held-out sets.",
        "data.train",
    )
    dev: str | None = _flag(
        "FILE", "Data for early stopping and calibration. By default, a tenth of the training rows.", "data.dev"
    )
    test: str | None = _flag("FILE", "Held-out data to report scores on.", "data.test")
    label: str | None = _flag(
        "COL",
        "The label's column, a 0/1 column for each label, as in a,b,c, or `file` or `folder` for their names.",
        "data.label",
    )
    label_names: str | None = _flag(
        "FILE", "Names for numbered labels: one on each line, in order or after its number.", "data.label_names"
    )
    pair: str | None = _flag("COL,COL", "Two text columns to compare with each other, in place of --text.", "data.pair")
    task: str | None = _flag("TASK", "classification, multilabel or regression.", "task")
    none_label: str | None = _flag(
        "LABEL", "The label for a text of no class, whether or not train has rows of it.", "data.none_label"
    )
    chunk: str | None = _flag(
        "WORDS",
        "Learns from pieces of about this many words, and labels a document by its pieces.",
        "data.chunk",
    )
    numbers: str | None = _flag("COL,COL", "Numeric columns to use as features beside the text.")
    categories: str | None = _flag("COL,COL", "Categorical columns to use as features beside the text.")
    split_column: str | None = _flag("COL", "A column that assigns each row to train, dev or test.", "data.split")
    group: str | None = _flag(
        "COL", "Rows that share this column's value, or their `file` or `folder`, stay in one split.", "data.group"
    )
    date: str | None = _flag("COL", "A column of dates. The latest rows are held out.", "data.date")
    start_from: str | None = _flag(
        "DIR", "A trained model to continue from. Its config is used unless --config is given.", "start_from"
    )
    seed: str | None = _flag("N", "The seed of the initial weights and of the order of the rows.", "seed")
    plugins: str | None = _flag("FILE,FILE", "Python files that register extractors, heads and so on.", "plugins")


@_flags
class PrepareFlags(DataFlags):
    """Downloads the data, extracts its features and trains any teacher, so that training can run offline."""

    EXAMPLE = "lingtext prepare --config=semeval"

    weight: str | None = _flag("COL", "A column with each training row's weight.", "data.weight")
    folds: str | None = _flag("N", "The number of cross-validation folds that training adds.", "data.folds")


@_flags
class TrainFlags(PrepareFlags):
    """Trains a model, or resumes a run, and prints its scores. This is the default verb."""

    EXAMPLE = "lingtext train --train=reviews.csv --text=title,body --label=stars --workdir=run"

    workdir: str | None = _flag("DIR", "The folder to train in. The default is runs/CONFIG-DIGEST.")
    classes: str | None = _flag(
        "FILE", "Class names to learn from, one on each line, with a tab and a description if wished.", "data.classes"
    )
    precision: str | None = _flag(
        "SHARE", "Gives a label only where this share of such labels is right, as in 0.95.", "train.precision"
    )
    time: str | None = _flag("90s|5m|2h", "The budget of --config=auto, which tries configs. The default is 5m.")
    min_speed: float | None = _flag("N", "With --config=auto, how many texts a second the model must predict.")
    profile: bool | None = _flag("", "Writes a profiler trace of the first steps for TensorBoard.", "log.profile")
    coordinator: str | None = _flag(
        "HOST:PORT", "For a job on several hosts, an address on the first host.", "hosts.coordinator"
    )
    hosts: str | None = _flag("N", "The number of hosts in the job.", "hosts.count")
    host_index: str | None = _flag("I", "This host's position in the job, from 0.", "hosts.index")


@_flags
class SweepFlags(PrepareFlags):
    """Trains a config with some keys varied, and ranks the trials by their dev scores."""

    EXAMPLE = "lingtext sweep --config=demo --over=train.learning_rate=0.01,0.1 --seeds=3"

    over: list[str] | None = _flag(
        "KEY=A,B", "A key and its values, or a range: log(A,B), uniform(A,B) or int(A,B). Repeat it for each key."
    )
    seeds: str | None = _flag("N", "Trains each setting with N seeds.", "sweep.seeds")
    trials: str | None = _flag("N", "Searches N settings with Optuna, instead of the whole grid.", "sweep.trials")
    minutes: str | None = _flag(
        "M", "Searches with Optuna, and starts no new setting after M minutes.", "sweep.minutes"
    )
    workers: int | None = _flag(
        "N", "How many trials run at once. By default, one for each GPU, or for each core up to 8.", "sweep.workers"
    )
    ray: str | None = _flag("ADDRESS|auto", "Runs the trials on a Ray cluster that is already running.", "sweep.ray")
    shard: str | None = _flag("I/N", "Runs only the I-th of N parts of the sweep, counting from 1.")
    workdir: str | None = _flag("DIR", "The sweep's folder. The default is runs/CONFIG-sweep-DIGEST.")


@_flags
class FeaturesFlags(DataFlags):
    """Exports a config's feature matrices. Without flags, lists the extractors, heads, tokenizers and formats."""

    EXAMPLE = "lingtext features --train=reviews.csv --format=csv,libsvm --output=out/reviews"

    output: str | None = _flag("PREFIX", "How the names of the written files start, as in PREFIX.train.npz.")
    format: str | None = _flag("NAME,NAME", "Any of npz (the default), csv, arff, libsvm and arpa.")
    dev: str | None = _flag("FILE", "A dev set to export as well. No training rows are held out.", "data.dev")
    test: str | None = _flag("FILE", "A test set to export as well.", "data.test")


@_flags
class ModelFlags(ReadingFlags):
    """Which trained model a verb opens, and the file that it reads."""

    workdir: str | None = _flag("DIR|FILE", "A run's folder, an exported model, or a fastText .bin or .ftz file.")
    input: str | None = _flag(
        "FILE|DIR|-", "Tables, a folder of documents, or one text a line in a .txt file or on standard input."
    )
    head: str | None = _flag("NAME", "The head to use. The default is the one that scored best on dev.")
    step: int | None = _flag("N", "The checkpoint to use. The default is the one that scored best on dev.")
    plugins: str | None = _flag("FILE,FILE", "Python files to import instead of the model's own plug-ins.")


@_flags
class EvalFlags(ModelFlags):
    """Scores a trained model on labelled data, and prints a table on a terminal and JSON otherwise."""

    EXAMPLE = "lingtext eval --workdir=run --input=labelled.csv"

    input: str | None = _flag("FILE|-", "A table of texts and labels to score.")
    label: str | None = _flag("COL", "The label column of --input, if it differs from training's.", "data.label")
    split: str | None = _flag("NAME", "Without --input, a split of the run or its corpus. By default test, or dev.")
    threshold: float | None = _flag("P", "Scores the labels that reach this probability, and their coverage.")
    group: str | None = _flag("COL", "Also scores the rows of each value of this column, and gives their mean.")
    follow: bool | None = _flag("", "Prints a JSON line for each checkpoint of a running job, until the job ends.")
    format: str | None = _flag("NAME", "table or json, whatever the output is.")


@_flags
class PredictFlags(ModelFlags):
    """Labels texts with a trained model, and writes one output row for each input row."""

    EXAMPLE = "lingtext predict --workdir=run --input=new.csv --output=labelled.csv"

    output: str | None = _flag(
        "FILE|DIR",
        "A .jsonl, .csv, .tsv, .xlsx or .parquet file, or a folder, which gets a file for each input file. By default, "
        "JSON lines are printed.",
    )
    keep: str | None = _flag(
        "COL,COL", "Input columns to copy. By default, one stream of JSON lines gets none, and the rest all."
    )
    top_k: int | None = _flag("N", "Lists only the N likeliest labels. It never shortens a multilabel answer.")
    threshold: float | None = _flag(
        "P", "Gives no label below this probability. In a multilabel task, the probability that each label needs."
    )
    keep_label: list[str] | None = _flag(
        "LABEL,LABEL",
        "Writes only the rows that get one of these labels, with all their columns. With --threshold, it writes those "
        "in which one has that probability, even if another label is likelier.",
    )
    ray: str | None = _flag("ADDRESS|auto", "Scores the files on a Ray cluster that is already running.")
    gpus: float | None = _flag("N", "With --ray, the GPUs for each worker, such as 1 or 0.5. By default, none.")
    escape_formulas: bool | None = _flag(
        "", "Puts no ' before a CSV or TSV cell that a spreadsheet would run. In an output folder, that is the default."
    )


@_flags
class ExplainFlags(ModelFlags):
    """Shows which words and features lead to each prediction."""

    EXAMPLE = "lingtext explain --workdir=run --input=new.csv --output=why.html"

    output: str | None = _flag("FILE", "An .html or .jsonl file. By default, the explanations are printed.")
    top_k: int | None = _flag("N", "How many reasons to show for each text. The default is 8.")
    threshold: float | None = _flag("P", "The probability that a label needs, as in `predict`.")
    keep: str | None = _flag("COL,COL", "Input columns that name each row. By default, its file and any id column.")


@_flags
class AuditFlags(DataFlags):
    """Lists the rows of a training file whose labels are probably wrong, most doubtful first."""

    EXAMPLE = "lingtext audit --train=tickets.csv --output=checked.xlsx"

    # Every row is audited, so the flags that hold rows out are withdrawn.
    dev: None = None
    test: None = None
    split_column: None = None
    date: None = None
    start_from: None = None
    output: str | None = _flag(
        "FILE", "A .csv, .tsv or .xlsx sheet of all the rows to correct, or .jsonl. By default, JSON lines are printed."
    )


@_flags
class StudyFlags(PrepareFlags):
    """Finds which features tell the classes apart, and what each block adds, with tables fit for a paper."""

    EXAMPLE = "lingtext study --train=essays.csv --group=author --workdir=study"

    # Every row is studied, so the flags that hold rows out are withdrawn.
    dev: None = None
    test: None = None
    split_column: None = None
    date: None = None
    start_from: None = None
    none_label: None = None
    config: str | None = _flag("FILE|NAME", "The config whose features are studied. The default is `style`.")
    folds: str | None = _flag("N", "The number of folds. The default is 5.", "data.folds")
    workdir: str | None = _flag("DIR", "The folder for study.html and the tables.")


@_flags
class SuggestFlags(ModelFlags):
    """Picks the unlabelled rows that are most worth labelling next: uncertain, and unlike each other."""

    EXAMPLE = "lingtext suggest --workdir=run --input=unlabelled.csv --count=100 --output=next.xlsx"

    count: int | None = _flag("N", "How many rows to pick. The default is 100.")
    output: str | None = _flag(
        "FILE", "A .csv, .tsv or .xlsx sheet to fill in, or .jsonl. By default, JSON lines are printed."
    )


@_flags
class ServeFlags(Flags):
    """Answers HTTP requests with a trained model's predictions and explanations."""

    EXAMPLE = "lingtext serve --workdir=run --port=8000"

    workdir: str | None = _flag("DIR|FILE", "A run's folder, an exported model, or a fastText .bin or .ftz file.")
    host: str | None = _flag("HOST", "The address to listen on. The default is 127.0.0.1, which is this machine only.")
    port: int | None = _flag("N", "The port to listen on. The default is 8000, and 0 takes any free port.")
    workers: int | None = _flag("N", "How many processes answer requests. They share the weights. The default is 1.")
    allow_host: str | None = _flag(
        "NAME,NAME", "Host names to answer to besides localhost, such as a reverse proxy's, or * for all."
    )
    allow_origin: str | None = _flag(
        "ORIGIN,ORIGIN", "Lets the pages of these sites call the server, such as https://example.org, or * for all."
    )
    head: str | None = _flag("NAME", "The head to use. The default is the one that scored best on dev.")
    plugins: str | None = _flag("FILE,FILE", "Python files to import instead of the model's own plug-ins.")


@_flags
class ExportFlags(ModelFlags):
    """Saves one head of a run as a self-contained model, optionally made smaller."""

    EXAMPLE = "lingtext export --workdir=run --output=model --prune=0.5 --quantize"

    output: str | None = _flag("DIR|FILE", "The folder to write, or fastText's file: new, or an earlier export.")
    format: str | None = _flag("NAME", "lingtext (the default), or fasttext for a model of --config=portable.")
    prune: float | None = _flag("SHARE", "The share of n-grams to drop, from 0 to below 1.")
    quantize: bool | None = _flag("", "Stores each weight in one byte.")
    input: str | None = _flag("FILE|-", "Labelled rows for measuring the loss of accuracy. By default test, or dev.")
    label: str | None = _flag("COL", "The label column of --input, if it differs from training's.", "data.label")


@_flags
class CompareFlags(Flags):
    """Tests whether two finished runs, or two heads, really differ, with a paired bootstrap."""

    EXAMPLE = "lingtext compare runs/old runs/new --format=csv"
    FILES = "DIR DIR"
    OVERRIDES = None

    split: str | None = _flag("NAME", "The split to compare on. The default is test if both have it, or else dev.")
    head: str | None = _flag("NAME[,NAME]", "One head for both runs, or one for each. The default is each run's best.")
    format: str | None = _flag("NAME", "markdown (the default), csv, latex or json.")


@_flags
class TokenizeFlags(ReadingFlags):
    """Prints the tokens of each text as a JSON array, before lower-casing."""

    EXAMPLE = "lingtext tokenize --input=posts.txt --config.text.tokenizer=tweet"
    OVERRIDES = ""

    input: str | None = _flag("FILE|-", "A table, or one text a line in a .txt file or on standard input.")
    config: str | None = _flag("FILE|NAME", "The config whose tokenizer to use. By default, the one named `default`.")
    plugins: str | None = _flag("FILE,FILE", "Python files that register tokenizers.", "plugins")


@_flags
class InfodensFlags(Flags):
    """Runs the INI files of the INFODENS toolkit, and writes the reports and feature files that they ask for."""

    EXAMPLE = "lingtext infodens features.ini classifiers.ini --workdir=run"
    FILES = "FILE.ini [FILE.ini ...]"
    TRAINS = True

    workdir: str | None = _flag("DIR", "A folder to keep the trained models in. By default they are discarded.")


@_flags
class CacheFlags(Flags):
    """Shows the size of the cached features, vectors and compiled code, or clears them."""

    EXAMPLE = "lingtext cache --clear"
    OVERRIDES = None

    clear: bool | None = _flag("", "Removes all that no running job uses. Downloads are kept.")


FLAGS: dict[str, type[Flags]] = {
    "train": TrainFlags,
    "prepare": PrepareFlags,
    "sweep": SweepFlags,
    "eval": EvalFlags,
    "predict": PredictFlags,
    "serve": ServeFlags,
    "compare": CompareFlags,
    "explain": ExplainFlags,
    "study": StudyFlags,
    "audit": AuditFlags,
    "suggest": SuggestFlags,
    "export": ExportFlags,
    "tokenize": TokenizeFlags,
    "features": FeaturesFlags,
    "infodens": InfodensFlags,
    "cache": CacheFlags,
}
