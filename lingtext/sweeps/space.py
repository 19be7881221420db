"""The settings that a sweep tries: a whole grid, or one proposal at a time from Optuna."""

import ast
import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from typing import Any

from lingtext import config as configs
from lingtext.core.errors import UserError, naming
from lingtext.core.settings import Settings

# A value for each swept key.
Setting = dict[str, Any]

_MOST_SETTINGS = 10_000
_RANDOM_FIRST = 5  # Optuna's own ten would use up a small budget
_TRIES_FOR_A_NEW_SETTING = 50


@dataclasses.dataclass
class Range:
    kind: str  # log, uniform or int
    low: Any
    high: Any


class Space:
    def __init__(self, settings: Settings) -> None:
        self._seed, budget = settings.seed, settings.sweep
        self.axes: dict[str, list | Range] = {}
        for key, given in configs.flatten(budget.over).items():
            with naming(f"The sweep over {key}"):
                self.axes[key] = _axis(settings, key, given)
        seeds = self.axes.pop("seed", [settings.seed + i for i in range(budget.seeds)])
        if isinstance(seeds, Range):
            raise UserError("Seeds are listed, or counted with --seeds. They cannot be a range.")
        self.seeds = seeds
        if not self.axes and len(seeds) == 1:
            raise UserError("There is nothing to sweep. Add --over=KEY=A,B or --seeds=N.")
        self.is_search = bool(self.axes and (budget.trials or budget.minutes))
        whole = math.prod(math.inf if isinstance(axis, Range) else len(axis) for axis in self.axes.values())
        if whole == math.inf and not self.is_search:
            raise UserError("A range needs a budget. Add --trials=N or --minutes=M.")
        self.size = int(min(whole, (budget.trials or _MOST_SETTINGS) if self.is_search else whole))
        if self.size > _MOST_SETTINGS:
            raise UserError(
                f"That is {self.size:,} settings, and the most is {_MOST_SETTINGS:,}. Search with --trials."
            )
        if self.is_search:
            _optuna()

    def setting(self, number: int, tried: Sequence[tuple[Setting, float | None]]) -> Setting | None:
        """`tried` has the others, with their merit where it is known. None when no new setting can be found."""
        if not self.is_search:
            return self._of_grid(number)
        known = [setting for setting, _ in tried]
        return next((setting for setting in self._proposals(number, tried) if setting not in known), None)

    def _of_grid(self, number: int) -> Setting:
        setting = {}
        for key, values in reversed(self.axes.items()):
            assert isinstance(values, list)
            number, place = divmod(number, len(values))
            setting[key] = values[place]
        return dict(reversed(setting.items()))

    def _proposals(self, number: int, tried: Sequence[tuple[Setting, float | None]]) -> Any:
        """The study is made anew from the trials on disk, so there is no database to lose or to share."""
        optuna, axes = _optuna(), self.axes
        kinds = optuna.distributions
        distributions = {
            key: kinds.CategoricalDistribution(range(len(axis)))
            if isinstance(axis, list)
            else kinds.IntDistribution(axis.low, axis.high)
            if axis.kind == "int"
            else kinds.FloatDistribution(axis.low, axis.high, log=axis.kind == "log")
            for key, axis in axes.items()
        }
        seed = (self._seed * _MOST_SETTINGS + number) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_FIRST)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for setting, merit in tried:
            if merit is not None:
                params = {k: a.index(setting[k]) if isinstance(a, list) else setting[k] for k, a in axes.items()}
                study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=merit))
        for _ in range(_TRIES_FOR_A_NEW_SETTING):
            params = study.ask(distributions).params
            yield {key: axis[params[key]] if isinstance(axis, list) else params[key] for key, axis in axes.items()}
            study.sampler = optuna.samplers.RandomSampler((seed := seed + 1) % 2**32)  # its best guess was tried


def _axis(settings: Settings, key: str, given: Any) -> list | Range:
    if key == "task" or key.startswith(("sweep.", "hosts.", "log.")):
        raise UserError("it must be the same in every trial.")

    def typed(value: Any) -> Any:
        """As the config would hold it, and as JSON would give it back."""
        value = functools.reduce(dict.get, key.split("."), configs.resolve(settings.to_dict(), {key: value}).to_dict())  # type: ignore[arg-type]
        return _with_lists(value)

    if isinstance(given, str):
        if found := re.fullmatch(r"(log|uniform|int)\((.+),(.+)\)", given.replace(" ", "")):
            kind, low, high = found[1], typed(found[2]), typed(found[3])
            if type(low) is not (int if kind == "int" else float):
                raise UserError("int is for keys that take whole numbers, and log and uniform for other numbers.")
            if not (0 if kind == "log" else -math.inf) < low < high < math.inf:
                raise UserError(f"{given} must rise from its first number to its second, and above 0 for log.")
            return Range(kind, low, high)
        try:
            is_python = given.lstrip().startswith(("(", "[", "{"))
            given = ast.literal_eval(f"[{given}]") if is_python else [each.strip() for each in given.split(",")]
        except (ValueError, SyntaxError):
            raise UserError(f"cannot read {given!r}. Write lists as in (2,3),(3,4,5).") from None
    values = list(map(typed, given if isinstance(given, list | tuple) else [given]))
    if not values or any(values.count(value) > 1 for value in values):
        raise UserError(f"it needs one or more different values, unlike {values}.")
    return values


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(each) for key, each in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise UserError("A search needs Optuna: pip install '.[sweep]'. A grid does not.") from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna
