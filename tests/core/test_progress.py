import subprocess
import sys


def test_a_progress_bar_leaves_the_lock_of_other_programs_bars_alone():
    code = (
        "from tqdm import tqdm; lock = tqdm.get_lock();"
        "from lingtext.core.progress import progress;"
        "assert list(progress('Counting', range(3))) == [0, 1, 2];"
        "assert tqdm.get_lock() is lock"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
