"""The command line, in a process group that kills itself at the moment that $MOMENT describes. See test_kills.py."""

import json
import os
import re
import signal
import sys
import threading

from lingtext import main
from lingtext.data import resources, tool_files
from lingtext.training.in_flight import InFlightLimit

# What the events of each stage mention.
STAGES = {
    "download": r"/cache/(data|downloads)/",
    "extraction": r"/cache/(stores|lexicons)/",
    "training": r"^step",
    "saving": r"/run/(checkpoints|heads|pipeline|gold|re)",
    "sweep": r"/run/(trials|best|shards|sweep|ranking)",
}
MOMENT = json.loads(os.environ["MOMENT"])


def count(event, arguments):
    """Counts steps and changes to files, in files that a sweep's workers share."""
    is_change = event in ("os.mkdir", "os.rename", "os.remove") or (event == "open" and arguments[2] & 3)
    for stage, pattern in STAGES.items() if is_change or event == "step" else ():
        if re.search(pattern, str(arguments[0])):
            os.write(tallies[stage], b".")
            if stage == MOMENT["stage"] and os.fstat(tallies[stage]).st_size > MOMENT["after"]:
                if not MOMENT["delay"]:
                    os.killpg(0, signal.SIGKILL)
                threading.Timer(MOMENT["delay"], os.killpg, (0, signal.SIGKILL)).start()


def counted_step(*arguments, make_room=InFlightLimit.make_room):
    sys.audit("step", "step")
    make_room(*arguments)


tallies = {stage: os.open(f"{MOMENT['tallies']}/{stage}", os.O_WRONLY | os.O_APPEND | os.O_CREAT) for stage in STAGES}
resources.catalogue()["lexicons/served/words.txt"] = resources.Resource("lexicons/served/words.txt", *MOMENT["lexicon"])
tool_files.LEXICONS["served"] = ("scores", ["served"])
InFlightLimit.make_room = counted_step
sys.addaudithook(count)

if __name__ == "__main__":
    main.main()
