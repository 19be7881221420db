"""What to try next, as far as a run's own results show it."""

from collections.abc import Iterator, Sequence

from lingtext.core.names import some_of
from lingtext.core.settings import Settings, Task
from lingtext.core.wording import counted, quoted
from lingtext.evaluation.metrics import format_score, higher_is_better
from lingtext.evaluation.results import RunResults
from lingtext.report.analysis import Analysis
from lingtext.report.mistakes import Confusion

_FEW_TO_SCORE, _FEW_TO_LEARN = 300, 20  # rows


def advice_for(
    settings: Settings,
    results: RunResults,
    split: str | None,
    confusions: Sequence[Confusion],
    analysis: Analysis | None,
) -> Iterator[tuple[str, str]]:
    """Yields pairs of a reason and the command or flag that it calls for, which may be empty."""
    check, metric, scores = results["check"], results["metric"], results["splits"].get(split or "", {})
    has_labels = settings.task != Task.REGRESSION
    if not scores:
        yield "Score the model on rows that it has not learnt:", "--test=FILE"
    elif scores["examples"] < _FEW_TO_SCORE and "cross_validation" not in results:
        yield f"The scores rest on {counted(scores['examples'], 'row')}. Cross-validation scores them all:", "--folds=5"
    if check["conflicts"] and has_labels:
        yield f"Train has {counted(check['conflicts'], 'text')} with conflicting labels. List them:", "lingtext audit"
    if rare := [quoted(name) for name, rows in check["classes"].items() if rows < _FEW_TO_LEARN]:
        yield f"Train has under {_FEW_TO_LEARN} rows of {some_of(rare, 3)}. Label more, or merge rare classes.", ""
    if has_labels and confusions and len(confusions[0].rows) > 2:
        mistake = f"The commonest mistake is {confusions[0].title}."
        yield f"{mistake} If its examples look right to you, some training labels may be wrong too:", "lingtext audit"
    if len(curve := results.get("learning_curve", [])) > 1:
        (fewer, before), (rows, after) = curve[-2:]
        ends = results["splits"]["dev"]["intervals"].get(metric, [0, 0])
        steps = " to ".join(format_score(score, metric) for score in (before, after))
        change = f"From {fewer:,.0f} to {rows:,.0f} rows, {metric} on dev went from {steps}"
        if higher_is_better(after, metric) - higher_is_better(before, metric) > (ends[1] - ends[0]) / 2:
            yield f"{change}, so more labelled rows should help.", "lingtext suggest" * has_labels
        else:
            yield f"{change}, which is no clear gain. Other features or better labels may do more than more rows.", ""
    if analysis and len(analysis["without"]) > 1:
        whole = higher_is_better(analysis["score"], metric)
        if idle := [block for block, score in analysis["without"].items() if higher_is_better(score, metric) >= whole]:
            yield (
                f"These rows score no worse without {some_of(list(map(quoted, idle)))}. Try dropping that, on dev.",
                "",
            )
    if has_labels and confusions and not settings.train.precision:
        yield "If a wrong label costs more than none, let the model answer only where it is sure:", "--precision=0.95"
    if confusions:
        yield "Let lingtext try other features and models for a few minutes:", "--config=auto"
    elif scores:
        yield (
            "No mistake at all may mean that these rows are too like the training rows. Try new ones:",
            "lingtext eval",
        )
