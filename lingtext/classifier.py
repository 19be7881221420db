"""A trained model, as programs use it."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from ml_collections import ConfigDict

from lingtext.core.forks import ForkSafe
from lingtext.core.settings import LimitsSettings
from lingtext.core.storage import State
from lingtext.features.extractor import Embed
from lingtext.inference.model import Model
from lingtext.training.backend import JaxBackend


class _ForkSafeBackend(JaxBackend):
    def embedder(self, architecture: State, weights: State) -> Embed:
        return ForkSafe(partial(JaxBackend().embedder, architecture, weights))


class Classifier(Model):
    """A trained model, as `lingtext.load` returns it.

    It needs nothing outside its folder except its plug-ins: no training data and no lexicon files. Several threads
    may use it at once, it works after a fork, and a pickle of it holds its weights.
    """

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
        return LimitsSettings(**self.config.limits)
