"""A trained model, as programs use it."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from lingtext.core.errors import UserError
from lingtext.core.forks import jax_is_inherited
from lingtext.core.limits import longest_line
from lingtext.core.settings import LimitsSettings
from lingtext.core.storage import State
from lingtext.features.extractor import Embed
from lingtext.features.transformer import Architecture, CpuEncoder
from lingtext.files import Dialect
from lingtext.inference.fasttext_model import FastTextModel, is_fasttext_path
from lingtext.inference.model import Model
from lingtext.training.backend import JaxBackend

if TYPE_CHECKING:
    from lingtext.serving.bulk_scorer import Tally


class _ForkSafeBackend(JaxBackend):
    def embedder(self, architecture: State, weights: State) -> Embed:
        """Returns the usual embedder, but one that runs on JAX gives way to the CPU's kernels after a fork."""
        in_kernels = cache(lambda: CpuEncoder(Architecture(**architecture), weights))
        usual = in_kernels() if jax_is_inherited() else super().embedder(architecture, weights)
        if isinstance(usual, CpuEncoder):
            return usual
        return lambda ids: (in_kernels() if jax_is_inherited() else usual)(ids)


class Classifier(Model):
    """A trained model, as `lingtext.load` returns it.

    It needs nothing outside its folder except its plug-ins: no training data and no lexicon files. Several threads
    may use it at once, it works after a fork, and a pickle of it holds its weights.
    """

    def __new__(cls, path: str | Path = "", *args: object, **kwargs: object) -> "Classifier":
        return super().__new__(FastTextClassifier if is_fasttext_path(path) else cls)

    def __init__(
        self,
        path: str | Path,
        step: int | None = None,
        head: str | None = None,
        plugins: Sequence[str] = (),
        encoder_dtype: str = "",
    ) -> None:
        """Opens a model. The arguments and errors are those of `lingtext.load`."""
        super().__init__(path, step, head, plugins, encoder_dtype, backend=_ForkSafeBackend())

    @cached_property
    def config(self) -> ConfigDict:
        """The config that the model was trained with. Changing its `limits` changes what this object accepts."""
        return ConfigDict(self.settings.to_dict()).lock()

    def predict_files(
        self,
        input: str | Path,
        output: str | Path,
        *,
        text: Sequence[str] = (),
        keep: Sequence[str] | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        keep_label: str | None = None,
        ray: str | None = None,
        encoding: str = "",
        delimiter: str = "",
    ) -> "Tally":
        """Scores files in bulk, as `lingtext predict` does into a folder. Called again, it does what is left to do.

        Args:
            input: A folder, a glob pattern or a file, of Parquet, JSON Lines, CSV or TSV.
            output: A folder, which gets a file for each input file, or one `.parquet` file.
            text: The names of the text columns, if they differ from training's.
            keep: The input columns to copy. The default is all.
            top_k: Adds columns for this many of the likeliest labels.
            threshold: As in `predict`.
            keep_label: Writes only the rows that get this label.
            ray: The address of a running Ray cluster to score on, or "auto".
            encoding: The encoding of the input, if that of a CSV is detected wrongly, or JSON Lines are not UTF-8.
            delimiter: The delimiter of a CSV, if it is detected wrongly.

        Returns:
            The counts `rows`, `written`, `null_texts`, `empty_texts` and `bad_rows`, and the messages in `faults` and
            `bad_files`. A bad row or file raises nothing, so check these.

        Raises:
            UserError: An argument is wrong, there is no file to score, or `output` holds another job's files.
        """
        from lingtext.serving.bulk import score_files
        from lingtext.serving.bulk_reader import Reader
        from lingtext.serving.bulk_scorer import RowScorer

        text = [text] if isinstance(text, str) else text or self.settings.data.text
        longest = self.limits.text_characters
        dialect = Dialect(encoding, delimiter, longest_line=longest_line(longest))
        reader = Reader([*text, *self.data_columns], len(text), dialect, [keep] if isinstance(keep, str) else keep)
        scorer = RowScorer(self, self.readout(top_k, threshold), longest, [keep_label] if keep_label else ())
        return score_files(str(input), output, reader, scorer, ray=ray)

    def save(self, path: str | Path, prune: float = 0.0, quantize: bool = False) -> None:
        """Exports this head as a self-contained model, without checkpoints or paths to other files.

        Args:
            path: The folder to write. It must be new, empty or an earlier export.
            prune: The share of n-gram columns to drop, from 0 to below 1. The least influential go first.
            quantize: Whether to store each weight in one byte.

        Raises:
            UserError: If `path` holds other files, or if `prune` is out of range or the model cannot be pruned.
        """
        from lingtext.workflow.export import export

        export(self.workdir, self.run, self.head, self.step, Path(path), prune, quantize)

    @property
    def limits(self) -> LimitsSettings:
        """The sizes past which input is refused. Change them in `config.limits`."""
        if "config" not in vars(self):  # nobody has asked for it, and reading it takes longer than a fast prediction
            return self.settings.limits
        return LimitsSettings(**self.config.limits)


class FastTextClassifier(Classifier, FastTextModel):
    """The Classifier of a fastText .bin or .ftz file."""

    def save(self, path: str | Path, prune: float = 0.0, quantize: bool = False) -> None:
        raise UserError(f"{self.workdir.path} is a fastText model, so it cannot be exported. Copy the file instead.")
