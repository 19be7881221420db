"""A trained model, as programs use it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ml_collections import ConfigDict

from lingtext.core.settings import LimitsSettings
from lingtext.inference.model import Model
from lingtext.training.backend import JaxBackend


class Classifier(Model):
    """A trained model. It needs nothing outside its folder but its plug-ins: no data and no lexicon files."""

    def __init__(
        self,
        path: str | Path,
        step: int | None = None,
        head: str | None = None,
        plugins: Sequence[str] = (),
        encoder_dtype: str = "",
    ) -> None:
        """Takes the arguments of `lingtext.load`."""
        super().__init__(path, step, head, plugins, encoder_dtype, backend=JaxBackend())

    @cached_property
    def config(self) -> ConfigDict:
        """The config that the model was trained with. Changing its `limits` changes what this object accepts."""
        return ConfigDict(self.settings.to_dict()).lock()

    def save(self, path: str | Path, prune: float = 0.0, quantize: bool = False) -> None:
        """Exports this head alone. `prune` is the share of n-gram columns to drop."""
        from lingtext.workflow.export import export

        export(self.workdir, self.run, self.head, self.step, Path(path), prune, quantize)

    @property
    def _limits(self) -> LimitsSettings:
        return LimitsSettings(**self.config.limits)
