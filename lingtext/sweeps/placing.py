"""Decides where a sweep's trials run: on accelerators or not, and which of them train together as a bundle."""

import collections
from collections.abc import Iterable, Iterator

from lingtext import config as configs
from lingtext.core.settings import Settings
from lingtext.features.encoders import Pretrained
from lingtext.features.learned import Learned
from lingtext.features.pipeline import Pipeline
from lingtext.heads import NetworkHead, heads_of
from lingtext.sweeps.ray_workers import RayWorkers
from lingtext.sweeps.space import Space
from lingtext.sweeps.trials import Trial
from lingtext.sweeps.workers import LocalWorkers
from lingtext.workflow.bundling import shared_part

# A sweep over a key with one of these prefixes has different features in different trials.
_EXTRACTION = ("data.", "text.", "vectors.", "features.", "start_from", "plugins", "pretrain.", "distil.")
# The default of `sweep.bundle` on an accelerator. A CPU is already busy with one trial, and gains nothing from more.
_BUNDLE_ON_ACCELERATORS = 32


def changes_extraction(space: Space) -> bool:
    return any(key.startswith(_EXTRACTION) for key in space.axes)


def can_use_accelerators(settings: Settings, space: Space) -> bool:
    """Returns whether any trial runs JAX: to train a Flax head, or to extract features that the others do not share."""

    def runs_jax(settings: Settings) -> bool:
        if any(isinstance(head, NetworkHead) for head in heads_of(settings).values()):
            return True
        extractors = Pipeline(settings.text, settings.features).extractors.values()
        needs_jax = bool(settings.distil.teacher) or any(isinstance(each, Pretrained | Learned) for each in extractors)
        return needs_jax and changes_extraction(space)

    choices = {key: axis for key, axis in space.axes.items() if key.endswith((".head", ".extractor"))}
    variants = [{key: value} for key, axis in choices.items() if isinstance(axis, list) for value in axis]
    return any(runs_jax(configs.settings_of(settings, variant)) for variant in variants or [{}])


def bundles(
    by_setting: Iterable[list[Trial]], space: Space, size: int, workers: LocalWorkers | RayWorkers
) -> Iterator[list[Trial]]:
    """Groups trials that differ only in numbers into bundles of at most `size`, or of a default size for 0.

    A search bundles only the seeds of one setting, since it chooses each setting from the scores before it.
    """
    size = size or (_BUNDLE_ON_ACCELERATORS if workers.have_accelerators else 1)
    if size == 1:
        yield from ([trial] for trials in by_setting for trial in trials)
    elif space.is_search:
        yield from (bundle for trials in by_setting for bundle in _grouped(trials, size))
    else:
        everything = [trial for trials in by_setting for trial in trials]
        yield from _grouped(everything, min(size, -(-len(everything) // workers.count)))  # leaves no worker idle


def _grouped(trials: list[Trial], size: int) -> Iterator[list[Trial]]:
    alike: dict[str | Trial, list[Trial]] = collections.defaultdict(list)
    for trial in trials:
        alike[shared_part(trial.settings()) or trial].append(trial)
    for group in alike.values():
        parts = -(-len(group) // size)  # of equal sizes where they can be, so that they share a compiled program
        yield from (group[part::parts] for part in range(parts))
