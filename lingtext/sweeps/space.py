"""The settings that a sweep tries: a whole grid, or one proposal at a time from Optuna."""

import ast
import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Iterator, Sequence
from types import ModuleType

from lingtext import config as configs
from lingtext.core.errors import UserError, naming
from lingtext.core.settings import Settings

# A config value, in the form that JSON gives it back.
Value = str | int | float | bool | list["Value"] | dict[str, "Value"]
# A value for each swept key.
Setting = dict[str, Value]

_MOST_SETTINGS = 10_000
_RANDOM_FIRST = 5  # trials before the search uses their scores; Optuna's default of ten would use up a small budget
_TRIES_FOR_A_NEW_SETTING = 50


@dataclasses.dataclass
class Range:
    kind: str  # log, uniform or int
    low: float
    high: float


class Space:
    """The swept keys with their values or ranges (`axes`), the `seeds`, and the number of settings (`size`)."""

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
        combinations = math.prod(math.inf if isinstance(axis, Range) else len(axis) for axis in self.axes.values())
        if combinations == math.inf and not self.is_search:
            raise UserError("A range needs a budget. Add --trials=N or --minutes=M.")
        self.size = int(min(combinations, (budget.trials or _MOST_SETTINGS) if self.is_search else combinations))
        if self.size > _MOST_SETTINGS:
            raise UserError(
                f"That is {self.size:,} settings, and the most is {_MOST_SETTINGS:,}. Search with --trials."
            )
        if self.is_search:
            _import_optuna()  # so that a missing package is reported before any work

    def setting(self, number: int, tried: Sequence[tuple[Setting, float | None]]) -> Setting | None:
        """Returns the setting with this number, or None when a search finds none that is new.

        `tried` has the earlier settings, each with its score (higher is better) if it has one.
        """
        if not self.is_search:
            return self._of_grid(number)
        known = [setting for setting, _ in tried]
        with _optuna_silenced():
            return next((setting for setting in self._proposals(number, tried) if setting not in known), None)

    def _of_grid(self, number: int) -> Setting:
        setting = {}
        for key, values in reversed(self.axes.items()):
            assert isinstance(values, list)
            number, place = divmod(number, len(values))
            setting[key] = values[place]
        return dict(reversed(setting.items()))

    def _proposals(self, number: int, tried: Sequence[tuple[Setting, float | None]]) -> Iterator[Setting]:
        """Yields Optuna's proposal, then random ones. The study is rebuilt from `tried`, so it needs no database."""
        optuna, axes = _import_optuna(), self.axes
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
        for setting, score in tried:
            if score is not None:
                params = {k: a.index(setting[k]) if isinstance(a, list) else setting[k] for k, a in axes.items()}
                study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=score))
        for _ in range(_TRIES_FOR_A_NEW_SETTING):
            params = study.ask(distributions).params
            yield {key: axis[params[key]] if isinstance(axis, list) else params[key] for key, axis in axes.items()}
            study.sampler = optuna.samplers.RandomSampler((seed := seed + 1) % 2**32)  # the proposal was a repeat


def _axis(settings: Settings, key: str, given: object) -> list | Range:
    """Parses what a sweep gives for one key into a list of values or a range, in the key's own type."""
    if key == "task" or key.startswith(("sweep.", "hosts.", "log.")):
        raise UserError("it must be the same in every trial.")

    def typed(value: object) -> Value:
        """Converts a value as the config would, and then as saving it in JSON would."""
        resolved = configs.resolve(settings.to_dict(), {key: value}).to_dict()
        for part in key.split("."):
            resolved = resolved[part]
        return json.loads(json.dumps(resolved))

    if isinstance(given, str):
        if found := re.fullmatch(r"(log|uniform|int)\((.+),(.+)\)", given.replace(" ", "")):
            kind, low, high = found[1], typed(found[2]), typed(found[3])
            number = int if kind == "int" else float
            if isinstance(low, bool) or not (isinstance(low, number) and isinstance(high, number)):
                raise UserError("int is for keys that take whole numbers, and log and uniform for other numbers.")
            if not (0 if kind == "log" else -math.inf) < low < high < math.inf:
                raise UserError(f"{given} must rise from its first number to its second, and above 0 for log.")
            return Range(kind, low, high)
        try:
            is_python = given.lstrip().startswith(("(", "[", "{"))
            given = ast.literal_eval(f"[{given}]") if is_python else [item.strip() for item in given.split(",")]
        except (ValueError, SyntaxError):
            raise UserError(f"cannot read {given!r}. Write lists as in (2,3),(3,4,5).") from None
    values = list(map(typed, given if isinstance(given, list | tuple) else [given]))
    if not values or any(values.count(value) > 1 for value in values):
        raise UserError(f"it needs one or more different values, unlike {values}.")
    return values


def _import_optuna() -> ModuleType:
    try:
        import optuna
    except ImportError:
        raise UserError("A search needs Optuna: pip install '.[sweep]'. A grid does not.") from None
    return optuna


@contextlib.contextmanager
def _optuna_silenced() -> Iterator[None]:
    """Keeps Optuna from logging each new study, and then restores the program's own choice of verbosity."""
    logs = _import_optuna().logging
    verbosity = logs.get_verbosity()
    logs.set_verbosity(logs.ERROR)
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
