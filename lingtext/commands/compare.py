"""lingtext compare: a paired bootstrap test between two finished runs, or two heads."""

import json

from lingtext.commands.flags import CompareFlags, listed
from lingtext.commands.terminal import show
from lingtext.core.errors import UserError
from lingtext.evaluation.metrics import format_score
from lingtext.report.comparing import Scored, compare, finished
from lingtext.report.tables import SUFFIXES, render
from lingtext.workdir.folder import FOLDS, Workdir


def run(flags: CompareFlags) -> None:
    files, heads = flags.files, listed(flags.head) or [""]
    if len(files) != 2 or len(heads) > 2:
        raise UserError("compare takes two work folders, and --head one name for both or one for each.")
    if flags.format not in (None, "json", *SUFFIXES):
        raise UserError(f"--format is {flags.format!r}, but must be json or one of {', '.join(SUFFIXES)}.")
    shared = set.intersection(*(set(finished(path)["splits"]) for path in files))
    split = flags.split or next((name for name in ("test", FOLDS) if name in shared), "dev")
    sides = list(zip(files, (heads[0], heads[-1]), strict=True))
    first, second = (Scored.of(path, split, head) for path, head in sides)
    differences = compare([first], [second])
    if not (first.kinship or second.kinship) and any(
        Workdir(path).saved()["config"]["data"]["group"] for path in files
    ):
        raise UserError("These runs kept no record of their groups, which the test must resample. Train one again.")
    names = [f"{path} ({head})" if head else path for path, head in sides]
    if flags.format == "json":
        metrics = {name: row._asdict() | {"difference": row.second - row.first} for name, row in differences.items()}
        show(json.dumps({"runs": names, "split": split, "examples": len(first.gold), "metrics": metrics}, indent=1))
        return
    rows = [
        [name, *(format_score(value, name) for value in (a, b, b - a, low, high)), f"{p:.4f}"]
        for name, (a, b, low, high, p) in differences.items()
    ]
    header = [f"{split}, {len(first.gold)} rows", *names, "difference", "95% from", "to", "p"]
    show(render(header, rows, flags.format or "markdown"), end="")
