"""One head's part of a run: train it, score it on each held-out split, and save it."""

import dataclasses
import functools
import shutil
import time

import numpy as np

from lingtext.core.clock import Clock
from lingtext.core.dealing import deal
from lingtext.core.memory import release, return_free_memory
from lingtext.core.model_files import read_tree, write_tree
from lingtext.core.settings import Settings
from lingtext.core.storage import read_json, write_json
from lingtext.evaluation.calibration import Calibration
from lingtext.evaluation.labels import position_of
from lingtext.evaluation.metrics import metric_of, score_outputs
from lingtext.evaluation.readout import Decision
from lingtext.evaluation.results import HeadResults, best_epoch
from lingtext.evaluation.scored import ScoredSplit
from lingtext.extraction.dataset import Dataset
from lingtext.extraction.store import Store
from lingtext.features.values import Features
from lingtext.heads import Ensemble, Head, MatrixHead, NetworkHead
from lingtext.heads.ranking import Ranking, rank_columns
from lingtext.heads.shortlists import MOST_OUTPUTS_ON_ALL_ROWS
from lingtext.inference.doubt import Doubt
from lingtext.inference.forward import Affine, ForwardPass
from lingtext.inference.networks import Network, Networks
from lingtext.inference.saved_model import SavedModel
from lingtext.report.analysis import analyse
from lingtext.training.choices import Choices
from lingtext.training.continuing import WarmStart, dev_can_calibrate
from lingtext.training.ensembles import fit_mix, mixed
from lingtext.training.epochs import Epochs
from lingtext.training.matrices import MatrixFitter
from lingtext.training.sparse_learner import SparseLearner
from lingtext.workdir.folder import Workdir

_MOST_CURVE_ROWS = 4000
_TYPICAL_ROWS, _TYPICAL_TOKENS, _FEWEST_TYPICAL = 4000, 400_000, 50


def reported_split(data: Dataset) -> str | None:
    """Returns the split that the report describes: test, or else dev."""
    return next((name for name in ("test", "dev") if name in data.splits), None)


def train_head(
    settings: Settings,
    name: str,
    head: Head,
    store: Store,
    workdir: Workdir,
    clock: Clock,
    choices: Choices | None = None,
    may_refit: bool = True,
) -> HeadResults:
    """Returns the head's results, and leaves its model and its outputs for each held-out split in its folder.

    `choices` are what an earlier training chose on dev, for a store whose training rows now include that dev set.
    """
    folder = workdir.head(name)
    if isinstance(head, MatrixHead) and (finished := folder.finished_results()):
        return finished
    folder.predictions.mkdir(parents=True, exist_ok=True)
    if folder.checkpoints.exists():  # the model of a lower epoch limit would hide the newer checkpoints
        shutil.rmtree(folder.model, ignore_errors=True)
    seeded = dataclasses.replace(settings, seed=settings.seed + head.seed_offset)
    run = _HeadRun(seeded, name, store, workdir, clock, choices, may_refit)
    if isinstance(head, Ensemble):
        run.mix_members(head)
    else:
        run.train(head)
    write_json(folder.results_file, run.results)
    return read_json(folder.results_file)


def _some_rows(train: Features, keep: np.ndarray) -> Features:
    """Takes rows from all over the store's files. That brings in most of their pages, so they are released again."""
    taken = train.take(keep)
    release(train)
    return taken


@dataclasses.dataclass
class _HeadRun:
    """The steps of one head's training. Each adds what it finds to `results`."""

    settings: Settings
    name: str
    store: Store
    workdir: Workdir
    clock: Clock
    choices: Choices | None
    may_refit: bool

    def __post_init__(self) -> None:
        self.results: HeadResults = {"splits": {}}
        self.folder, self._started = self.workdir.head(self.name), time.perf_counter()

    def train(self, head: Head) -> None:
        start = WarmStart.of(self.settings, self.name, self.store) if self.settings.start_from else None
        ranking = self._rank_columns(head) if head.rank else None
        if isinstance(head, NetworkHead):
            networks, calibration = self._train_network(head, ranking, start)
        else:
            assert isinstance(head, MatrixHead)
            networks, calibration = self._fit_matrix_head(head, ranking, start)
        if head.can_be_saved:
            self._save(networks, calibration)
        for split in self.store.splits:
            if split not in ("train", *self.results["splits"]):
                self._evaluate(networks, calibration, split)
        self.results["seconds"] = {"total": time.perf_counter() - self._started}

    def mix_members(self, head: Ensemble) -> None:
        """Fits and saves an ensemble, from the outputs in its members' folders, so that none of them runs again."""
        folders = {name: self.workdir.head(name) for name in head.heads}
        models = {name: SavedModel.from_state(read_tree(folder.model)) for name, folder in folders.items()}

        def outputs_on(split: str) -> dict[str, np.ndarray]:
            return {name: folder.outputs(split)[0] for name, folder in folders.items()}

        if self.choices:
            weights, calibration = self.choices.chosen, Calibration(**self.choices.calibration)
        else:
            offsets = {name: np.array(model.decision.offsets, np.float32) for name, model in models.items()}
            on_dev = outputs_on("dev") if "dev" in self.store.splits else {}
            weights, calibration = fit_mix(self.settings, head, self.store, on_dev, offsets)
        for split in (split for split in self.store.splits if split != "train"):
            self._keep_outputs(split, calibration(mixed(weights, outputs_on(split))), calibration)
        weighted = {name: (weights[name], model.networks.alone(name)) for name, model in models.items()}
        self._save(Networks(weighted, Affine.of(vars(calibration))), calibration)
        members = [read_json(folder.results_file) for folder in folders.values()]
        if any(member["splits"].get("dev", {}).get("before_refit") for member in members) and not self.choices:
            self.results["splits"]["dev"]["before_refit"] = True
        self.results |= {
            "chosen": weights,
            "devices": members[0]["devices"],
            "examples_per_second": 1 / sum(1 / member["examples_per_second"] for member in members),
            "seconds": {"total": sum(member["seconds"]["total"] for member in members)},
        }

    def _save(self, networks: Networks, calibration: Calibration) -> None:
        run = Workdir(self.workdir.shared).saved()
        step = self.results["best"]["step"] if "best" in self.results else None
        parts = self.store.labels, self.store.pipeline(), networks, Decision(calibration.offsets)
        with self.clock("checkpoint"):
            model = SavedModel(self.name, self.settings.task, *parts, run["config"], run["plugins"], step)
            shutil.rmtree(draft := self.folder.model.with_suffix(".part"), ignore_errors=True)
            write_tree(draft, model.state())
            shutil.rmtree(self.folder.model, ignore_errors=True)  # until now, it may have been the only copy
            draft.rename(self.folder.model)
        self.results["is_saved"] = True

    def _calibrated(self, network: Network, calibration: Calibration) -> Networks:
        if isinstance(network, ForwardPass):
            network = network.measured_on(self._sample_for(network))
        return Networks({self.name: (1.0, network)}, Affine.of(vars(calibration)))

    def _sample_for(self, network: ForwardPass) -> Features:
        """Returns the training rows whose mean is a typical text. They are fewer for a slow network."""
        train = self.store.splits["train"].only(network.blocks)
        order = np.random.default_rng(0).choice(len(train.labels), min(len(train.labels), _TYPICAL_ROWS), False)
        tokens = _TYPICAL_TOKENS // (100 if network.encoders else 10 if network.convolution else 1)
        order = order[: max(_FEWEST_TYPICAL, self.store.splits["train"].lengths[order].cumsum().searchsorted(tokens))]
        return _some_rows(train, np.bincount(order, minlength=len(train.labels)) > 0)

    def _rank_columns(self, head: Head) -> Ranking:
        with self.clock("rank"):
            train, blocks = self.store.splits["train"], head.blocks_among(self.store.blocks, self.settings.model)
            ranking = rank_columns(train, blocks, self.settings.task, head.rank, self.settings.seed)
        self.results["ranking"] = list(zip(ranking.columns.tolist(), ranking.scores.tolist(), strict=True))
        return ranking

    def _train_network(
        self, head: NetworkHead, ranking: Ranking | None, start: WarmStart | None
    ) -> tuple[Networks, Calibration]:
        settings, store, folder, clock = self.settings, self.store, self.folder, self.clock
        learner: Epochs
        if not (ranking or start or folder.checkpoints.exists()) and SparseLearner.suits(settings, head, store):
            learner = SparseLearner(settings, head, store, self.choices)
            network, devices = learner.fit(folder, clock), "the CPU"
        else:
            # JAX, Flax and Orbax take seconds to import, which no other head should wait for.
            from lingtext.training.learner import Learner
            from lingtext.training.loop import fit
            from lingtext.training.pretraining import pretrain

            if store.pretraining:
                start, self.results["pretraining"] = pretrain(settings, head, store, folder, clock, ranking)
            learner = Learner(settings, head, store, clock, ranking, start, self.choices, across_hosts=True)
            network, devices = fit(learner, folder), learner.devices.describe()
        history = learner.history
        calibration = Calibration(**(best := best_epoch(history))["reading"])
        networks = self._calibrated(network, calibration)
        if "dev" in store.splits:
            self._evaluate(networks, calibration, "dev", learner.best_on_dev)
        self.results |= {
            "best": {"epoch": best["epoch"], "step": best["step"], "metric": metric_of(settings)},
            "chosen": head.candidates[calibration.candidate],
            "examples_per_second": learner.schedule.examples * len(history) / sum(each["seconds"] for each in history),
            "devices": devices,
            "seconds_for_input": learner.seconds_for_input,
            "history": history,
        }
        return networks, calibration

    def _fit_matrix_head(
        self, head: MatrixHead, ranking: Ranking | None, start: WarmStart | None
    ) -> tuple[Networks, Calibration]:
        with self.clock("train"):
            fitter = MatrixFitter(self.settings, head, self.store, ranking, start)
            # The starting weights include the old model's temperature, which is kept unless dev can fit a better one.
            keeps_scale = start and "dev" in self.store.splits and not dev_can_calibrate(self.settings, self.store)
            gains_none = start and self.settings.data.none_label and len(start.labels) < len(self.store.labels)
            calibration = fitter.fit(
                self.choices, bool(self.settings.train.tune_offsets or gains_none or not keeps_scale)
            )
        speed = len(self.store.splits["train"].labels) / (time.perf_counter() - self._started)
        if "dev" in self.store.splits:
            self._evaluate(self._calibrated(fitter.network, calibration), calibration, "dev")  # before any refit
            is_quick = head.is_quick and len(self.store.labels) <= MOST_OUTPUTS_ON_ALL_ROWS
            if self.settings.log.report and is_quick and not (start or self.store.pieces):
                with self.clock("report"):
                    self.results["learning_curve"] = self._learning_curve(head)
            if head.refit and self.may_refit:
                with self.clock("train"):
                    fitter.refit()
                self.results["splits"]["dev"]["before_refit"] = True
        self.results |= {"chosen": head.chosen, "examples_per_second": speed, "devices": "the CPU"}
        return self._calibrated(fitter.network, calibration), calibration

    def _learning_curve(self, head: MatrixHead) -> list[list[float]]:
        """Returns pairs of a number of rows and a dev score: for a sixteenth of train, a quarter, and all of it."""
        data = self.store
        train, dev, curve = data.splits["train"], data.splits["dev"], []
        assert data.units is not None
        return_free_memory()
        # Whole groups are added one after another, as more data would be.
        turns, most = deal(data.units), min(len(data.units) // 4, _MOST_CURVE_ROWS)
        first, ranks = np.flatnonzero(turns < most), np.full(len(turns), most)
        ranks[first[np.argsort(turns[first], kind="stable")]] = np.arange(len(first))
        for rows in (size for size in (most // 4, most) if size >= 10):
            own = {"train": _some_rows(train, ranks < rows)}
            part = Dataset(data.blocks, data.labels, own, units=data.units[ranks < rows])
            fitter = MatrixFitter(self.settings, dataclasses.replace(head), part)
            calibration = fitter.fit()
            outputs = Affine.of(vars(calibration))(fitter.network.predict(dev))
            curve.append([rows, self._score("dev", calibration, dev.labels, outputs) or 0.0])
        return [*curve, [len(train.labels), self.results["splits"]["dev"][metric_of(self.settings)] or 0.0]]

    def _evaluate(
        self, networks: Networks, calibration: Calibration, split: str, outputs: np.ndarray | None = None
    ) -> None:
        """Scores one split, from its `outputs` if they are at hand. The reported split is also analysed."""
        with self.clock("evaluate"):
            features, size = self.store.splits[split], self.settings.data.shard_rows
            if outputs is None:
                parts = (features.part(first, first + size) for first in range(0, len(features.labels), size))
                outputs = np.concatenate(list(map(networks, parts)))
            rule = calibration.offsets, position_of(self.settings.data.none_label, self.store.labels)
            if doubt := Doubt.of(self.settings.task, self.store.pipeline(), networks.blocks, *rule):
                outputs = doubt(outputs.copy(), doubt.known(features))
        with self.clock("report"):
            scored = self._keep_outputs(split, self.store.of_whole_rows(split, outputs), calibration)
            if scored and self.settings.log.report and split == reported_split(self.store) and networks.passes:
                score, (forward,) = functools.partial(self._score, split, calibration), networks.passes
                write_json(self.folder.analysis_file, analyse(forward, self.store, split, scored, score))

    def _score(self, split: str, calibration: Calibration, gold: np.ndarray, outputs: np.ndarray) -> float | None:
        """Returns the run's metric for some rows of a split."""
        margins = outputs + np.array(calibration.offsets, np.float32)
        labels, settings = self.store.labels_of(split), self.settings
        return score_outputs(gold, margins, labels, settings.task, settings.data.none_label)[metric_of(settings)]

    def _keep_outputs(self, split: str, outputs: np.ndarray, calibration: Calibration) -> ScoredSplit | None:
        self.folder.save_outputs(split, outputs, calibration.offsets)
        if split == "predict":
            return None
        gold, labels, kinship = self.store.gold(split), self.store.labels_of(split), self.store.kinship
        rule = calibration.offsets, kinship[split], self.settings.data.none_label
        scored = ScoredSplit(self.settings.task, "", labels, gold, outputs, *rule)
        self.results["splits"][split] = scored.summary()
        return scored
