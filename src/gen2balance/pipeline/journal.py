"""What a run set out to do, and how each attempt at a job went. Workers write it, on any node."""

import json
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gen2balance import files
from gen2balance.errors import explained, may_pass
from gen2balance.hardware import GpuError
from gen2balance.jobs.base import Job, JobId
from gen2balance.store import LEASE_SECONDS

HEARTBEAT_SECONDS = LEASE_SECONDS / 4
KILLED = "It was killed, and left no message."


@dataclass(frozen=True)
class Attempt:
    """One try at a job."""

    kind: str
    name: str
    started: float
    seen: float
    """When it ended, or last said that it was alive. So the time of a killed job is known too."""
    state: Literal["running", "done", "failed"]
    gpu: bool = False
    """Whether it held a GPU."""
    error: str = ""
    final: bool = False
    """Whether another attempt would fail in the same way."""
    bad_node: str = ""
    """The SLURM node whose GPU did not work."""

    @property
    def job(self) -> JobId:
        return JobId(self.kind, self.name)

    @property
    def seconds(self) -> float:
        return self.seen - self.started


@dataclass(frozen=True)
class Journal:
    """The folder logs/RUN. A write that fails is dropped, since a full disk must not hide the fault being recorded."""

    folder: Path

    @staticmethod
    def of_runs(logs: Path) -> list["Journal"]:
        """Oldest first."""
        outlines = sorted(logs.glob("*/run.json"), key=lambda file: file.stat().st_mtime_ns)
        return [Journal(file.parent) for file in outlines]

    def write_outline(self, outline: dict[str, Any]) -> None:
        files.replace(self.folder / "run.json", json.dumps(outline))

    def outline(self) -> dict[str, Any]:
        """The run's `targets`, its `jobs`, and its `allowance` of GPU time."""
        return files.read_json(self.folder / "run.json")

    def log(self, job: JobId) -> Path:
        return self.folder / job.kind / f"{job.name}.log"

    def attempts(self, job: JobId | None = None) -> list[Attempt]:
        """Those of one job or of all, oldest first."""
        folder = self.folder / "attempts"
        names = files.names_in(folder, f"{job.kind}.{job.name}@" if job else "")
        found = []
        for name in names:
            try:
                attempt = Attempt(**files.read_json(folder / name))
            except OSError:  # On NFS, a file that another node is replacing may be stale for a moment.
                continue
            if attempt.state == "running" and time.time() - attempt.seen > LEASE_SECONDS:
                attempt = replace(attempt, state="failed", error=KILLED)
            found.append(attempt)
        return sorted(found, key=lambda attempt: attempt.started)

    def latest(self) -> dict[JobId, Attempt]:
        return {attempt.job: attempt for attempt in self.attempts()}

    def record(self, attempt: Attempt) -> None:
        name = f"{attempt.kind}.{attempt.name}@{attempt.started:.6f}.json"
        with suppress(OSError):
            files.replace(self.folder / "attempts" / name, json.dumps(asdict(attempt)))

    @contextmanager
    def attempting(self, job: Job, *, gpu: bool) -> Iterator[None]:
        """Records the block's time as it passes, and then how it ended."""
        now = time.time()
        attempt = Attempt(job.kind, job.name, now, now, "running", gpu)
        earlier_errors = [earlier.error for earlier in self.attempts(job.id)]
        self.record(attempt)
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(HEARTBEAT_SECONDS):
                self.record(replace(attempt, seen=time.time()))

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        outcome = replace(attempt, state="done")
        try:
            yield
        except BaseException as error:
            outcome = _failed(attempt, job, error)
            if job.is_canary and outcome.error != KILLED and outcome.error in earlier_errors:
                outcome = replace(outcome, final=True)  # The whole run is waiting for it.
            raise
        finally:
            ended.set()
            heart.join()
            self.record(replace(outcome, seen=time.time()))


def _failed(attempt: Attempt, job: Job, error: BaseException) -> Attempt:
    if not isinstance(error, Exception):
        return replace(attempt, state="failed", error=KILLED)
    message = explained(error) or traceback.format_exception_only(error)[-1].strip()
    if isinstance(error, GpuError):  # A canary speaks for the whole cluster. Any later job has met one bad node.
        node = os.environ.get("SLURMD_NODENAME", "")
        return replace(attempt, state="failed", error=message, final=job.is_canary, bad_node=node)
    return replace(attempt, state="failed", error=message, final=not may_pass(error))
