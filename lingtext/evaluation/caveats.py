"""The sentences that go with a run's scores, on the terminal and in the report, to say how far they can be trusted."""

from lingtext.evaluation.metrics import Scores, format_score, metrics_in
from lingtext.evaluation.results import RunResults
from lingtext.evaluation.scored import too_few

# Sets of short texts have a few in common by chance. Below this share, the copies are left to results.json.
_NOTABLE_SHARE = 0.005


def caveats(results: RunResults, dev_source: str = "", is_selected: bool = False) -> list[str]:
    """Returns the caveats of the best head's scores. `dev_source` is data.dev, and a run `is_selected` by a search."""
    splits = results["splits"]
    lines = [line for split, scores in splits.items() for line in caveats_of(scores, split)]
    if refitted := [
        name for name, head in results["heads"].items() if head["splits"].get("dev", {}).get("before_refit")
    ]:
        who = "the saved model" if len(refitted) == len(results["heads"]) else f"the saved {' and '.join(refitted)}"
        lines.append(f"After it was scored on dev, {who} learnt from {dev_source or 'those rows'} too.")
    had_a_choice = is_selected or len(results.get("history", ())) > 1 or len(results["heads"]) > 1
    if had_a_choice and set(splits) == {"dev"} and "cross_validation" not in results:
        remedy = "--test" if is_selected else "--test or --folds"  # a search chooses by folds too
        lines.append(f"Dev chose this model, so its scores run high. {remedy} gives fair ones.")
    return lines


def caveats_of(scores: Scores, name: str) -> list[str]:
    """Returns the caveats of one set of rows, which the sentences call `name`."""
    lines, copies = [], scores.get("copies", 0)
    if size := too_few(scores):
        lines.append(f"There {'is' if size.startswith('1 ') else 'are'} only {size} in {name}: too few to judge by.")
    rows, learnt = scores["examples"], "that the model was trained or selected on"
    if copies == rows:
        return [*lines, f"Every row of {name} repeats one {learnt}, so these are not held-out scores."]
    if copies >= _NOTABLE_SHARE * rows:
        rest = _figures(scores["without_copies"])
        lines.append(f"{copies:,} of the {rows:,} rows of {name} repeat one {learnt}. Without them: {rest}.")
    if (known := scores.get("in_known_groups", 0)) > copies:
        related = f"{known:,} of the {rows:,} rows of {name} are in a group {learnt}"
        if "in_new_groups" in scores:
            lines.append(f"{related}. In new groups: {_figures(scores['in_new_groups'])}.")
        else:
            lines.append(f"{related}, so these scores say nothing of new groups.")
    return lines


def _figures(scores: Scores) -> str:
    return ", ".join(f"{metric} {format_score(scores[metric], metric)}" for metric in metrics_in([scores]))
