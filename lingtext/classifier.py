"""A trained model, as programs use it."""

import copy
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from lingtext.core.errors import UserError
from lingtext.core.forks import jax_is_inherited
from lingtext.core.limits import longest_line
from lingtext.core.names import check_file_name
from lingtext.core.settings import LimitsSettings
from lingtext.core.storage import State
from lingtext.features.encoders import Pretrained
from lingtext.features.extractor import Embed
from lingtext.features.transformer import Architecture, CpuEncoder
from lingtext.files import Dialect
from lingtext.inference.fasttext_model import FastTextModel, is_fasttext_path
from lingtext.inference.model import Model
from lingtext.training.backend import JaxBackend

if TYPE_CHECKING:
    from lingtext.bulk.scorer import Tally


class _ForkSafeBackend(JaxBackend):
    # Encoders whose weights are already laid out for the CPU's kernels, each after the weights that it was made from.
    packed: Sequence[tuple[State, CpuEncoder]] = ()

    def embedder(self, architecture: State, weights: State) -> Embed:
        """Returns the usual embedder, but one that runs on JAX gives way to the CPU's kernels after a fork."""
        for original, encoder in self.packed:
            if original is weights:
                return encoder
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
        check_file_name("The model", path)
        self._backend = _ForkSafeBackend()
        super().__init__(path, step, head, plugins, encoder_dtype, backend=self._backend)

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
        keep_label: str | Sequence[str] | None = None,
        ray: str | None = None,
        gpus: float = 0,
        encoding: str = "",
        delimiter: str = "",
    ) -> "Tally":
        """Scores files in bulk, as `lingtext predict` does. Called again, it does what is left to do.

        Args:
            input: A folder, a glob pattern or a file, on this machine or in an object store.
            output: A folder, which gets a file for each input file, or one file in a format that `predict` writes.
            text: The names of the text columns, if they differ from training's.
            keep: The input columns to copy. The default is all, except in one `.jsonl` file.
            top_k: Adds columns for this many of the likeliest labels.
            threshold: As in `predict`.
            keep_label: Writes only the rows that get this label, or one of these labels.
            ray: The address of a running Ray cluster to score on, or "auto".
            gpus: With `ray`, the GPUs for each worker, such as 1 or 0.5.
            encoding: The encoding of the input, if it is detected wrongly.
            delimiter: The delimiter of a CSV, if it is detected wrongly.

        Returns:
            The counts `rows`, `written`, `null_texts`, `empty_texts` and `bad_rows`, and the messages in `faults` and
            `bad_files`. A bad row or file raises nothing, so check these. `other_files` has the tables in an output
            folder that came from none of the input files.

        Raises:
            UserError: An argument is wrong, there is no file to score, or `output` holds files that are not this job's.
        """
        from lingtext.bulk.running import score_files
        from lingtext.bulk.scorer import RowScorer
        from lingtext.data.sources import Source

        texts, kept, labels = ([names] if isinstance(names, str) else names for names in (text, keep, keep_label))
        longest = self.limits.text_characters
        dialect = Dialect(encoding, delimiter, longest_line=longest_line(longest))
        source = Source(str(input), texts or self.settings.data.text, "", self.data_columns, dialect, longest)
        source.check_exists()
        model = self.for_sharing() if ray and not gpus else self
        scorer = RowScorer(model, self.readout(top_k, threshold), longest, kept, labels or ())
        return score_files(source, str(output), scorer, ray=ray, gpus=gpus)

    def for_sharing(self) -> "Classifier":
        """Returns a copy whose pickle also holds its encoders as the CPU runs them.

        Workers that read one pickle from shared memory then need no copy of their own.
        """
        if not self.has_encoder:
            return self
        twin = copy.copy(self)
        twin._backend.packed = [
            (state["weights"], CpuEncoder(Architecture(**state["architecture"]), state["weights"]))
            for extractor in twin._pipeline.extractors.values()
            if isinstance(extractor, Pretrained)
            and extractor.dtype == "float32"
            and "weights" in (state := extractor.state)
        ]
        return twin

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
