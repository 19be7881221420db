"""Runs Python with the given arguments, and then prints its seconds and its peak gigabytes. It needs Linux.

It is a program of its own because a child starts with its parent's peak memory, and this parent's is small.
"""

import contextlib
import re
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

_SECONDS_BETWEEN_SAMPLES = 0.1


def _sample_family(parent: int, kilobytes: list[int]) -> None:
    """Appends the memory of a process and its children together, while it has any. A shared page counts once."""
    while True:
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
        with contextlib.suppress(OSError):  # a process has just ended
            if children := Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
                summaries = "".join(Path(f"/proc/{each}/smaps_rollup").read_text() for each in (parent, *children))
                kilobytes.append(sum(map(int, re.findall(r"^Pss: +(\d+)", summaries, re.MULTILINE))))


def main() -> None:
    start, together = time.perf_counter(), list[int]()
    with subprocess.Popen([sys.executable, *sys.argv[1:]]) as process:
        threading.Thread(target=_sample_family, args=(process.pid, together), daemon=True).start()
        if status := process.wait():
            sys.exit(status)
    seconds, largest_process = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(seconds, max([largest_process, *together]) * 1024 / 1e9)


if __name__ == "__main__":
    main()
