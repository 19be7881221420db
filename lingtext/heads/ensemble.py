"""A head that is a weighted sum of other heads' logits or values."""

import dataclasses

from lingtext.core.errors import UserError
from lingtext.core.settings import Settings, Task
from lingtext.features.examples import HEADS
from lingtext.heads.head import Head


@HEADS.register("ensemble.v1")
@dataclasses.dataclass
class Ensemble(Head):
    """The run's other heads, each with several seeds, weighted on dev and saved as one model."""

    tasks = ("classification", "multilabel", "regression")
    members: tuple[str, ...] = ()  # empty means every head that can be saved
    seeds: int = 1  # how many times each member is trained

    def check(self) -> None:
        if self.seeds < 1 or self.blocks or self.rank or self.seed_offset:
            raise UserError("seeds must be at least 1, and blocks, rank and seed_offset belong to its members.")

    def copies(self, member: str) -> list[str]:
        """Returns the names of the heads that train one member, one for each seed."""
        return [member, *(f"{member}_seed{number}" for number in range(1, self.seeds))]

    @property
    def heads(self) -> list[str]:
        return [name for member in self.members for name in self.copies(member)]

    @property
    def further_seeds(self) -> list[str]:
        return [name for name in self.heads if name not in self.members]


def heads_of(settings: Settings) -> dict[str, Head]:
    """Returns the config's heads by name, in training order. If it names none, the task's default head is used."""
    named = {name: HEADS[options.pop("head")](**options) for name, options in settings.to_dict()["heads"].items()}
    ensembles = {name: head for name, head in named.items() if isinstance(head, Ensemble)}
    default = "regression" if settings.task == Task.REGRESSION else "softmax"
    single = {name: head for name, head in named.items() if name not in ensembles} or {default: HEADS[default]()}
    savable, heads = [name for name, head in single.items() if head.can_be_saved], dict(single)
    for name, ensemble in ensembles.items():
        ensemble.members = tuple(dict.fromkeys(ensemble.members or savable))
        if not ensemble.members or not set(ensemble.members) <= set(savable):
            raise UserError(f"heads.{name}: members must be among the heads that can be saved: {', '.join(savable)}.")
        for member in ensemble.members:
            for number, copy in list(enumerate(ensemble.copies(member)))[1:]:
                if copy in named:
                    raise UserError(f"heads.{name} needs the name {copy} for a seed of {member}. Rename that head.")
                heads[copy] = dataclasses.replace(single[member], seed_offset=single[member].seed_offset + number)
    return heads | ensembles
