"""A second training, on all the rows, for a run that can ill spare the dev set that it drew from them.

The first training is a run of its own, in the subfolder `tuning`. Its dev set chooses each head's settings, epochs and
calibration. The second fits the features and the heads again, with those choices and without a dev set.
"""

import dataclasses
import shutil

from lingtext.core.settings import Settings
from lingtext.evaluation.results import HeadResults, RunResults
from lingtext.extraction.store import Store
from lingtext.training.choices import Choices
from lingtext.workdir.folder import Workdir
from lingtext.workflow.folds import calibration_of

# A drawn dev set that takes more than this many times its share, as a large group or many small classes make it do.
_OVERSIZE = 2


def wants_to_relearn(settings: Settings, store: Store, always: bool) -> bool:
    """Returns whether a run is to be trained again on train and dev together."""
    data, rows = settings.data, store.survey["rows"]
    if not store.is_dev_drawn or data.train_rows:
        return False
    return always or rows["dev"] > _OVERSIZE * data.dev_share * (rows["train"] + rows["dev"])


def without_dev(settings: Settings) -> Settings:
    return dataclasses.replace(settings, data=dataclasses.replace(settings.data, dev_share=0.0))


@dataclasses.dataclass
class Tuning:
    """The finished first training."""

    folder: Workdir
    store: Store
    results: RunResults

    def choices(self, head: str) -> Choices:
        results, fields = self.results["heads"][head], {}
        if self.folder.head(head).model.exists():
            calibration = calibration_of(self.folder, head)
            fields = {"scale": calibration.scale, "shift": calibration.shift, "offsets": calibration.offsets}
        return Choices(results["chosen"], fields, results["best"]["epoch"] if "best" in results else 0)

    def hand_over(self, head: str, results: HeadResults, folder: Workdir) -> None:
        """Gives a head that was trained again the outputs, the scores and the curves that it had on dev."""
        tuned, source, target = self.results["heads"][head], self.folder.head(head), folder.head(head)
        folder.save_truth("dev", self.store.gold("dev"), self.store.kinship["dev"])
        shutil.copytree(source.predictions, target.predictions, dirs_exist_ok=True)
        if source.analysis_file.exists() and "test" not in results["splits"]:
            shutil.copyfile(source.analysis_file, target.analysis_file)
        others = {name: scores for name, scores in results["splits"].items() if name != "dev"}
        results["splits"] = {"dev": {**tuned["splits"]["dev"], "before_refit": True}, **others}
        if "history" in tuned:
            results["history"] = tuned["history"]
        if "learning_curve" in tuned:
            results["learning_curve"] = tuned["learning_curve"]
