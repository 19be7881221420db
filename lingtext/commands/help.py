"""The text of `lingtext --help` and `lingtext VERB --help`."""

import textwrap
from collections.abc import Mapping

from lingtext.commands.flags import FLAGS

_WIDTH = 100


def overview() -> str:
    """Returns the list of verbs."""
    verbs = {f"lingtext {verb}": declaration.__doc__ or "" for verb, declaration in FLAGS.items()}
    return (
        "Trains text classifiers on learned and engineered features together, and predicts with them.\n\n"
        f"{_two_columns(verbs)}\n\n"
        "`lingtext VERB --help` shows a verb's flags and an example. To begin: lingtext --config=demo"
    )


def verb_help(verb: str) -> str:
    """Returns a verb's summary, its flags and an example. That of `train` also lists the configs."""
    declaration, rows = FLAGS[verb], {}
    for name, field in declaration.declared().items():
        placeholder = field.metadata["placeholder"]
        switch = f"--no{name}" if name in ("quotes", "escape_formulas") else f"--{name}"  # these two are on by default
        rows[f"--{name}={placeholder}" if placeholder else switch] = field.metadata["meaning"]
    if declaration.OVERRIDES:
        rows[f"--config.{declaration.OVERRIDES}KEY=N"] = "Changes a limit on the input, such as text_characters."
    elif declaration.OVERRIDES is not None:
        rows["--config.KEY=VALUE"] = "Changes one key of the config, as in --config.text.lowercase=false."
    sections = [
        " ".join(filter(None, ["Usage: lingtext", verb, declaration.FILES, "[FLAGS]"])),
        textwrap.fill(declaration.__doc__ or "", _WIDTH),
        f"Example:\n  {declaration.EXAMPLE}",
        f"Flags:\n{_two_columns(rows)}",
    ]
    if verb == "train":
        from lingtext.config import shipped_configs  # imports NumPy and Numba, which the other pages do without

        sections.append(f"Configs:\n{_two_columns(shipped_configs())}")
    return "\n\n".join(sections)


def _two_columns(rows: Mapping[str, str]) -> str:
    indent = max(map(len, rows)) + 4
    return "\n".join(
        textwrap.fill(
            meaning,
            _WIDTH,
            initial_indent=f"  {name}".ljust(indent),
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
        )
        for name, meaning in rows.items()
    )
