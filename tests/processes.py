"""Runs the command line in a process of its own."""

import os
import subprocess
import sys


def in_a_process(*arguments, without=(), stdin=""):
    """The real program on one device, with some packages made impossible to import."""
    code = f"import sys; sys.modules.update(dict.fromkeys({without})); from lingtext.main import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    return subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)
