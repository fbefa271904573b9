"""Times a command as a user would type it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(command: str, folder: Path, expect: str = "") -> dict[str, float]:
    """Seconds, and the peak memory of the largest process."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as scratch:
        # A child starts with its parent's peak, so a small process stands between this one and the command.
        peak, log = Path(scratch, "peak"), Path(scratch, "log")
        with open(log, "w") as output:
            started = time.perf_counter()
            words = [sys.executable, "-S", "-c", _WATCH, command, peak]
            status = subprocess.call(words, cwd=folder, stdout=output, stderr=output, env=environment)
            seconds = time.perf_counter() - started
        if status or expect not in log.read_text():
            sys.exit(f"{command}: unexpected result\n{log.read_text()[-3000:]}")
        found = {"seconds": round(seconds, 2), "gb": round(int(peak.read_text()) * 1024 / 1e9, 2)}
    print(command, found, file=sys.stderr, flush=True)
    return found


_WATCH = """
import os, resource, sys
status = os.system(sys.argv[1])
open(sys.argv[2], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(bool(status))
"""
