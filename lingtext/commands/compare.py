"""lingtext compare: a paired bootstrap test between two finished runs, or two heads."""

import json

from lingtext.commands.flags import listed
from lingtext.core.errors import UserError
from lingtext.evaluation.metrics import format_score
from lingtext.report.comparing import Scored, compare, finished
from lingtext.report.tables import SUFFIXES, render


def run(files: list[str], split: str | None, head: str | None, format: str | None) -> None:
    heads = listed(head) or [""]
    if len(files) != 2 or len(heads) > 2:
        raise UserError("compare takes two work folders, and --head one name for both or one for each.")
    if format not in (None, "json", *SUFFIXES):
        raise UserError(f"--format is {format!r}, but must be json or one of {', '.join(SUFFIXES)}.")
    split = split or ("test" if all("test" in finished(path)["splits"] for path in files) else "dev")
    sides = list(zip(files, (heads[0], heads[-1]), strict=True))
    first, second = (Scored.of(path, split, own) for path, own in sides)
    found, names = compare([first], [second]), [f"{path} ({own})" if own else path for path, own in sides]
    if format == "json":
        metrics = {name: each._asdict() | {"difference": each.second - each.first} for name, each in found.items()}
        print(json.dumps({"runs": names, "split": split, "examples": len(first.gold), "metrics": metrics}, indent=1))
        return
    rows = [
        [name, *(format_score(value, name) for value in (a, b, b - a, low, high)), f"{p:.4f}"]
        for name, (a, b, low, high, p) in found.items()
    ]
    header = [f"{split}, {len(first.gold)} rows", *names, "difference", "95% from", "to", "p"]
    print(render(header, rows, format or "markdown"), end="")
