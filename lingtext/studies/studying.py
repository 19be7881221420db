"""Runs a study from a config to its files."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

import numpy as np
from ml_collections import ConfigDict

from lingtext.config import flatten, settings_of
from lingtext.core.errors import UserError, new_job, writing
from lingtext.core.names import check_file_name
from lingtext.core.progress import progress
from lingtext.core.settings import Settings, Task, Tree
from lingtext.core.storage import digest, read_json, write_json
from lingtext.data.drawing import TEST
from lingtext.evaluation.metrics import Metric, metric_of
from lingtext.evaluation.scored import FEWEST_GROUPS, ScoredSplit
from lingtext.extraction.store import Store, input_digests
from lingtext.features import EXTRACTORS
from lingtext.features.ngrams import NgramBag
from lingtext.features.stylometry import MaskedNgrams
from lingtext.heads import HEADS, MatrixHead, heads_of
from lingtext.heads.stack import Stack
from lingtext.studies import ablation, distinctive
from lingtext.studies.ablation import AblationRow
from lingtext.studies.page import write_study_page
from lingtext.studies.tables import FeatureRow, feature_rows, write_table
from lingtext.workdir.folder import Workdir
from lingtext.workflow.folds import COUNT, pooled_rows, warnings_only
from lingtext.workflow.run import prepare, ready

log = logging.getLogger(__name__)

# The blocks that a study adds to compare the config's with: one for the topic, and a learned one if it has none.
_TOPIC, _VECTORS = "study_topic_words", "study_word_vectors"
# Every labelled row is studied, and the models learn from nothing else.
_WHOLE: Tree = {f"data.{key}": "" for key in ("dev", "test", "predict", "split", "date", "none_label")}
_WHOLE |= {"data.more_tests": {}, "data.dev_share": 0.0, "data.test_share": 0.0, "data.fold": 0, "data.folds": 0}
_WHOLE |= {"data.train_rows": 0, "data.deduplicate": False, "train.precision": 0.0, "start_from": ""}
_WHOLE |= {"pretrain": {}, "distil": {}, "heads": {}}
_UNEVEN = 2  # if one class is this many times the size of another, accuracy would flatter


class StudyResults(TypedDict):
    """What `study` found.

    Attributes:
        metric: The score that `ablation` holds.
        findings: Its conclusions, in sentences.
        warnings: What limits them, such as a confound or too few groups.
        ablation: The rows of ablation.csv.
        features: The rows of features.csv.
    """

    metric: str
    findings: list[str]
    warnings: list[str]
    ablation: list[AblationRow]
    features: list[FeatureRow]


@new_job()
def study(config: ConfigDict | Settings, workdir: str | Path) -> StudyResults:
    """Finds which features tell the classes of `data.train` apart, and what each block adds to the others.

    It writes study.html, and ablation.csv and features.csv with their LaTeX twins. Called again, it resumes.

    Args:
        config: A config, such as `lingtext.config.load("style", {"data.train": FILE})` returns. `data.folds` sets the
            number of folds, which is 5 by default. Its dev and test sets are not read.
        workdir: The study's folder.

    Returns:
        The tables and the conclusions.

    Raises:
        UserError: The config or the data cannot be used, or the folder holds something else.
    """
    check_file_name("The work folder", workdir)
    given, folder = settings_of(config), Path(workdir)
    head = next((each for each in heads_of(given).values() if isinstance(each, MatrixHead)), Stack())
    head.check()
    settings, choices = _settings_and_choices(given)
    count = given.data.folds or COUNT
    ready(settings_of(settings, {"data.folds": count}))  # checks that number too
    if settings.task not in head.tasks:
        raise UserError(
            f"The head {HEADS.name_of(type(head))} is for {' and '.join(head.tasks)}, and not {settings.task}."
        )
    with _claimed(folder, given, settings, count):
        whole = prepare(_with_shares(settings))
        folds, by_choice = _cross_validate(settings, head, choices, count, whole, folder / "folds")
        scored, metric = by_choice[ablation.ALL], _metric(settings, whole)
        assert scored.kinship
        units, unit = scored.kinship.units, "group" if scored.kinship.has_groups else "text"
        documents = distinctive.Documents.of(whole, list(given.features), units, settings.task)
        contrasts, rows = (
            distinctive.contrasts(documents, unit),
            ablation.compared(by_choice, units, metric, settings.seed),
        )

        findings, warnings = ablation.findings_in(rows, metric)
        if len(np.unique(units)) < FEWEST_GROUPS:
            warnings.append(f"There are too few {unit}s for the scores to have intervals, which need {FEWEST_GROUPS}.")
        warnings += distinctive.too_few(contrasts, unit)
        sample = folds[0].cells("test", np.arange(min(len(folds[0].splits["test"].labels), 200)))[0]
        if names := whole.pipeline().english_only(sample):
            warnings.append(
                f"The texts do not look like English, but these blocks know only English: {', '.join(names)}."
            )
        features = feature_rows(documents.columns, contrasts)
        results = StudyResults(metric=metric, findings=findings, warnings=warnings, ablation=rows, features=features)
        write_table(folder / "ablation", AblationRow, rows)
        write_table(folder / "features", FeatureRow, features)
        method = {"head": HEADS.name_of(type(head)), "unit": unit, "adds_vectors": _VECTORS in settings.features}
        write_study_page(folder / "study.html", given, dict(results) | method, documents, contrasts, whole, folds)
    return results


def _settings_and_choices(given: Settings) -> tuple[Settings, dict[str, ablation.Choice]]:
    """Returns the settings that extract the config's blocks and the study's own, and the rows of the ablation."""
    classes = {name: EXTRACTORS[options["extractor"]] for name, options in given.features.items()}
    if tuned := [name for name, extractor in classes.items() if extractor.kind == "pieces"]:
        raise UserError(f"A study cannot tune the encoder in features.{tuned[0]}. Use the extractor `encoder` there.")
    learned, added = [name for name, extractor in classes.items() if extractor.is_opaque], dict[str, object]()
    if not learned:
        learned, added = [_VECTORS], {f"features.{_VECTORS}": {"extractor": "mean_vector", "min_count": 1}}
    added |= {f"features.{_TOPIC}": {"extractor": "topic_words"}}
    added |= {f"model.{key}": True for key in ("embeddings", "word_features", "sentence_features")}
    return ready(settings_of(given, _WHOLE | added)), ablation.choices_of(list(classes), learned, _TOPIC)


def _with_shares(settings: Settings) -> Settings:
    """Returns settings whose n-grams are shares of a text. A TF-IDF depends on the length, and has no plain meaning."""
    blocks = {name: EXTRACTORS[own["extractor"]] for name, own in settings.features.items()}
    weighted = [
        name
        for name, extractor in blocks.items()
        if issubclass(extractor, NgramBag | MaskedNgrams)
        and settings.features[name].get("values", extractor.values) in ("tfidf", "unit")
    ]
    return settings_of(settings, {f"features.{name}.values": "mean" for name in weighted})


@contextlib.contextmanager
def _claimed(folder: Path, given: Settings, settings: Settings, count: int) -> Iterator[None]:
    """Locks the folder, and refuses one that holds anything but this same study."""
    record = folder / "study.json"
    run = flatten(given.to_dict()) | {"data.folds": count, "the data or a tool": digest(input_digests(settings))}
    if not record.exists() and (
        folder.is_file() or any(path.name not in (".lock", "study.json.part") for path in folder.glob("*"))
    ):
        raise UserError(f"{folder} holds other files. Give --workdir a new or empty folder.")
    with writing(folder), Workdir(folder).held():
        # A study that has no result yet, as after a mistake in its input, may be changed.
        saved = read_json(record) if record.exists() and any(folder.glob("folds/*")) else run
        if changed := [key for key in run if digest(saved.get(key, run[key])) != digest(run[key])] or [
            key for key in saved.keys() ^ run.keys() if key.startswith(("features.", "heads."))
        ]:
            raise UserError(
                f"{folder} holds another study, in which {changed[0]} differs. Give --workdir a new folder."
            )
        write_json(record, run)
        (folder / "folds").mkdir(exist_ok=True)
        yield


def _cross_validate(
    settings: Settings, head: MatrixHead, choices: dict[str, ablation.Choice], count: int, whole: Store, folder: Path
) -> tuple[list[Store], dict[str, ScoredSplit]]:
    """Returns each fold's features, and each choice's outputs for all the rows.

    A fold extracts its features once, with extractors that were fitted without its test rows, and every choice reads
    those.
    """
    folds, parts = [], {choice: list[ScoredSplit]() for choice in choices.values()}
    with progress("Studying", total=count * len(parts), unit="model") as bar:
        for number in range(1, count + 1):
            log.info("Fold %d of %d.", number, count)
            with warnings_only():
                folds.append(prepare(settings_of(settings, {"data.folds": count, "data.fold": number})))
            data = ablation.with_length(folds[-1])
            for choice, own in parts.items():
                path = folder / f"{number}-{digest(choice)}.npy"
                own.append(ablation.scored_in_fold(settings, head, data, choice, path))
                bar.update()
    rows = [np.flatnonzero(fold.parts == TEST) for fold in folds]
    if sorted(itertools.chain(*rows)) != list(range(len(whole.gold("train")))):
        raise UserError(
            "The folds do not hold each row once, since many texts recur in several groups. Remove those copies."
        )
    return folds, {name: pooled_rows(settings, rows, parts[choice], whole.labels) for name, choice in choices.items()}


def _metric(settings: Settings, whole: Store) -> Metric:
    """Returns a score that is better the higher it is."""
    if settings.task == Task.REGRESSION:
        return "pearson"
    sizes = whole.survey["classes"].values()
    is_even = settings.task == Task.CLASSIFICATION and max(sizes) < _UNEVEN * min(sizes)
    return "accuracy" if is_even and settings.train.metric == "auto" else metric_of(settings)
