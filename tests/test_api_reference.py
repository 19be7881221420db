import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.slow
def test_the_committed_page_is_what_the_script_writes(tmp_path):
    subprocess.run([sys.executable, DOCS / "make_api.py", tmp_path / "api.md"], check=True)
    written, committed = ((folder / "api.md").read_text("utf-8") for folder in (tmp_path, DOCS))
    assert written.splitlines() == committed.splitlines(), "Run: python docs/make_api.py"


def test_google_sections_become_markdown():
    docstring = """Looks words up.

    Args:
        words: The words. One that is unknown
            becomes <unk>, as in `<unk>`.
        size: A limit: 0 is none.

    Returns:
        int32 [words], the ids.

    Raises:
        UserError: If there are no words.

    Several threads may call it at once.
    """
    render_docstring = runpy.run_path(str(DOCS / "make_api.py"))["render_docstring"]
    assert list(render_docstring(inspect.cleandoc(docstring))) == [
        "Looks words up.",
        "**Args**",
        "- `words`: The words. One that is unknown becomes \\<unk>, as in `<unk>`.\n- `size`: A limit: 0 is none.",
        "**Returns:** int32 [words], the ids.",
        "**Raises**",
        "- `UserError`: If there are no words.",
        "Several threads may call it at once.",
    ]
