"""Checks and times lingtext on this machine's accelerator. It needs no TensorFlow, no download and no data.

    python -m experiments.accelerator [--parts=agreement,resuming,speed] [--output=runs/accelerator.md]

Without an accelerator it runs small, through the same code. The speed part compares with PyTorch if that is installed.
The exit status is 1 if a check fails.
"""

import os
import sys
import tempfile
from pathlib import Path

from absl import app, flags, logging

from lingtext.core import hardware
from lingtext.report.tables import render

_ALL = ["agreement", "resuming", "speed"]
PARTS = flags.DEFINE_list("parts", _ALL, "What to run.")
OUTPUT = flags.DEFINE_string("output", "runs/accelerator.md", "Where the tables are written.")
flags.register_validator("parts", lambda parts: set(parts) <= set(_ALL), f"The parts are {', '.join(_ALL)}.")


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    # PyTorch and the run that is killed share the card with this process. JAX reads these when it starts.
    os.environ.update(hardware.SHARING_A_GPU, LINGTEXT_KERNELS="0", TQDM_DISABLE="1")
    output, failed = Path(OUTPUT.value), False
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("", "utf-8")

    def say(text: str) -> None:
        print(text, flush=True)
        with output.open("a", encoding="utf-8") as file:
            print(text, file=file)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["LINGTEXT_CACHE_DIR"] = f"{folder}/cache"
        import jax

        from experiments.accelerator import agreement, resuming, speed

        # These come first, since no other process can use a TPU once this one has.
        on_cpu = agreement.start_on_cpu(Path(folder)) if "agreement" in PARTS.value else None
        resumed = resuming.run(Path(folder)) if "resuming" in PARTS.value else None
        say(f"# {jax.local_device_count()} x {jax.local_devices()[0].device_kind}, JAX {jax.__version__}\n")
        for checks in filter(None, [resumed, on_cpu and agreement.run(on_cpu)]):
            say(render(["check", "difference", "allowed", "result"], [check.row() for check in checks]))
            failed |= not all(check.passes for check in checks)
        for table in speed.run(is_small=jax.default_backend() == "cpu") if "speed" in PARTS.value else ():
            say(render(*table))
    sys.exit(int(failed))


if __name__ == "__main__":
    app.run(main)
