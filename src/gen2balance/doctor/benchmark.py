"""Runs each group of trials in a process of its own, so that a crash or a hang costs only that group."""

import multiprocessing
import os
import platform
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path

from gen2balance import hardware
from gen2balance.errors import first_line
from gen2balance.pipeline import gpus

TOTAL_SECONDS = 520
GROUPS = {"training": 130, "scoring": 40, "turbo": 100, "paper": 200, "fast": 150, "offload": 150, "loading": 40}
"""The most seconds that each may take, if as many are left. They name functions of `trials`."""
LIBRARIES = ("gen2balance", "torch", "diffusers", "transformers")


@dataclass(frozen=True)
class Timing:
    path: str
    seconds: float | None
    """None if it failed."""
    detail: str = ""
    gpu_gb: float | None = None
    """The most that its group has held so far."""


def machine() -> dict[str, str]:
    return {
        "GPU": ", ".join(dict.fromkeys(gpus.query("name,memory.total"))) or "none",
        "driver": "".join(gpus.query("driver_version")[:1]) or "none",
        "cores": str(hardware.cores()),
        "Python": platform.python_version(),
        **{name: version(name) for name in LIBRARIES},
    }


def _run_group(group: str, folder: Path, given_gpu: bool, results: Connection) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    hardware.share_compile_cache(folder / "compiled")
    try:
        import torch

        from gen2balance.doctor import trials

        if given_gpu:
            hardware.require_gpu()
        for path, seconds, detail in getattr(trials, group)(folder / group, hardware.best_device()):
            peak = round(torch.cuda.max_memory_allocated() / 1e9, 1) if torch.cuda.is_available() else None
            results.send(Timing(path, None if seconds is None else float(f"{seconds:.3g}"), detail, peak))
    except Exception as error:  # It is a result.
        results.send(Timing(group, None, f"{type(error).__name__}: {first_line(error)}"))


def timings(*, given_gpu: bool) -> Iterator[Timing]:
    deadline = time.monotonic() + TOTAL_SECONDS
    processes = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(prefix="gen2balance-") as folder:
        for group, seconds in GROUPS.items():
            end = min(deadline, time.monotonic() + seconds)
            Path(folder, group).mkdir()
            received, sent = processes.Pipe(duplex=False)
            process = processes.Process(target=_run_group, args=(group, Path(folder), given_gpu, sent))
            process.start()
            sent.close()
            try:
                while received.poll(max(0.0, end - time.monotonic())):
                    yield received.recv()
                yield Timing(group, None, "the rest of it ran out of time")
            except EOFError:
                process.join(5)
                if process.exitcode:
                    yield Timing(group, None, f"its process died with status {process.exitcode}")
            finally:
                process.kill()
                process.join()
