"""Says in a sentence why `predict` answers as it does, where a label's probability does not show that."""

import numpy as np

from lingtext.core.settings import Task
from lingtext.core.wording import percent, quoted
from lingtext.evaluation.readout import Readout


def remark_on(readout: Readout, probabilities: np.ndarray, given: np.ndarray, label: int) -> str:
    """Returns the remark on one explained label of a text, or "". Both arrays are [labels]."""
    name, threshold = quoted(readout.labels[label]), readout.threshold
    if readout.task == Task.MULTILABEL:
        cutoff = np.broadcast_to(readout.cutoffs if threshold is None else threshold, given.shape)[label]
        if given[label]:
            return "" if probabilities[label] >= 0.5 else f"{name} is given from a probability of {percent(cutoff)}."
        return f"{name} is not given, since it needs a probability of {percent(cutoff)}."
    if not given.any():
        return f"No label is given, since none reaches the threshold of {percent(threshold or 0)}."
    if not given[label]:
        return f"The model gives {quoted(readout.labels[int(given.argmax())])}, and not {name}."
    rival = int(np.where(given, -1, probabilities).argmax())
    other = f"{quoted(readout.labels[rival])}, at {percent(probabilities[rival])}"
    if label == readout.none:
        return f"{name} means that the text is like none of the classes. The nearest is {other}."
    if probabilities[rival] > probabilities[label]:
        return f"The likeliest label is {other}, but the model's class weights favour {name}."
    return ""
