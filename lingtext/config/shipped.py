"""The config files that come with lingtext."""

import ast
from pathlib import Path

from lingtext.core.parallel import PARSING


def shipped_paths() -> dict[str, Path]:
    """Returns each shipped config's file, by name, in alphabetical order."""
    # The configs lie inside the package in a wheel, and beside it in a checkout.
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def shipped_configs() -> dict[str, str]:
    """Lists the configs that `load` and `--config` know by name, without running any of them.

    Returns:
        The first line of each config's docstring, by the config's name, in alphabetical order.
    """
    with PARSING:
        modules = {name: ast.parse(path.read_bytes()) for name, path in shipped_paths().items()}
    return {name: (ast.get_docstring(module) or "").partition("\n")[0] for name, module in modules.items()}
