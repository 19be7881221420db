"""Text for a person at a terminal: aligned tables, and users' words made safe to print."""

import heapq
import re
from collections.abc import Sequence

from lingtext.core.errors import writing
from lingtext.evaluation.groups import GroupedScores
from lingtext.evaluation.metrics import format_score, metrics_in

_CONFUSIONS_SHOWN = 10
# Wide spaces, and the invisible characters that are part of spelling. Those that override the direction are not.
_HARMLESS = re.compile("[\xa0\xad\u2000-\u200f\u202f\u3000\U000e0020-\U000e007f]")


def show(text: str, end: str = "\n") -> None:
    """Prints a result at once, so that a failure to write it can name standard output."""
    with writing("standard output"):
        print(text, end=end, flush=True)


def printable(text: str) -> str:
    """Escapes control characters, so that a text cannot send commands to the terminal."""
    return "".join(c if c.isprintable() or _HARMLESS.match(c) else repr(c)[1:-1] for c in text)


def aligned(rows: Sequence[Sequence[str]], sides: str = "l") -> str:
    """Returns a table. `sides` has `l` or `r` for each of the first columns, and the rest are aligned to the right."""
    from tabulate import tabulate  # takes a tenth of a second, which the verbs that print no table are spared

    alignments = [{"l": "left", "r": "right"}[side] for side in sides.ljust(len(rows[0]), "r")]
    cells = [list(map(printable, row)) for row in rows]
    return tabulate(cells, tablefmt="plain", colalign=alignments, disable_numparse=True, preserve_whitespace=True)


def score_tables(scores: GroupedScores) -> str:
    """Returns the overall scores with their intervals, those of each group and class, and the commonest confusions."""
    overall = [[f"{scores['examples']:,} examples", "score", "95% interval"]]
    for metric in metrics_in([scores]):
        ends = scores["intervals"].get(metric, ())
        # Resampling rows that are all right gives an interval of no width, however few they are.
        interval = " to ".join(format_score(end, metric) for end in ends) if len(set(ends)) > 1 else ""
        overall.append([metric, format_score(scores[metric], metric), interval])
    tables = [aligned(overall)]
    if sure := scores.get("at_threshold"):
        shown = map(format_score, (sure["precision"], sure["recall"], sure["coverage"]))
        tables.append(aligned([["threshold", "precision", "recall", "coverage"], [f"{sure['threshold']:.4g}", *shown]]))
    if "by_group" in scores:
        metrics = metrics_in([scores["group_mean"]])
        rows = [
            [name, *(format_score(own.get(metric), metric) for metric in metrics), f"{own['examples']:,}"]
            for name, own in [*scores["by_group"].items(), ("mean over groups", scores["group_mean"])]
        ]
        tables.append(aligned([["group", *metrics, "examples"], *rows]))
    if "classes" in scores:
        rows = [
            [label, *map(format_score, (own["precision"], own["recall"], own["f1"])), f"{own['examples']:,}"]
            for label, own in scores["classes"].items()
        ]
        tables.append(aligned([["class", "precision", "recall", "f1", "examples"], *rows]))
    if "confusion" in scores:
        labels, counts = scores["confusion"]["labels"], scores["confusion"]["counts"]
        mistakes = [(i, j) for i, row in enumerate(counts) for j, count in enumerate(row) if count and i != j]
        rows = [
            [labels[i], labels[j], f"{counts[i][j]:,}", f"{counts[i][j] / sum(counts[i]):.0%}"]
            for i, j in heapq.nlargest(_CONFUSIONS_SHOWN, mistakes, key=lambda pair: counts[pair[0]][pair[1]])
        ]
        if rows:
            tables.append(aligned([["true class", "predicted as", "examples", "of the class"], *rows], "ll"))
    return "\n\n".join(tables)
