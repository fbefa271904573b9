"""Decides, in Snakemake's own process, whether a job is worth queueing, and says why one failed."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from gen2balance.errors import explained
from gen2balance.jobs.base import Job, JobId
from gen2balance.jobs.generate import Generate
from gen2balance.pipeline import allowance
from gen2balance.pipeline.journal import KILLED, Attempt, Journal
from gen2balance.store import Store

PROBE_BYTES = 2**16


@dataclass
class Supervisor:
    """Knows the jobs of one run. A job that it does not know is a user's own rule, and is left to Snakemake."""

    store: Store
    journal: Journal
    jobs: Mapping[JobId, Job]
    on_cpu: bool
    failures: dict[JobId, Attempt] = field(default_factory=dict)
    """The last failed attempt of each job. It is kept here too, since the journal's disk may be full."""
    _counted: set[tuple[JobId, float]] = field(default_factory=set)
    _priced: tuple[object, str | None] = (None, None)

    def is_done(self, identity: JobId) -> bool:
        """Whether another job has done its work meanwhile, so that it need not wait for a GPU to find that out."""
        if identity not in self.jobs or not self.jobs[identity].done(self.store):
            return False
        now = time.time()
        self.journal.record(Attempt(*identity, now, now, "done"))
        return True

    def refusal(self, identity: JobId) -> str | None:
        """Why a job should not be queued."""
        job = self.jobs.get(identity)
        if job and (obstacles := job.obstacles(self.store)):
            return "\n".join(obstacles)
        return self._overrun() if isinstance(job, Generate) else None

    def _overrun(self) -> str | None:
        """Hundreds of jobs are queued at once, so the answer is kept for a minute, or until one fails."""
        moment = (int(time.monotonic() / 60), len(self._counted))
        if moment != self._priced[0]:
            self._priced = (moment, allowance.overrun(self.journal, self.store))
        return self._priced[1]

    def bad_nodes(self, identity: JobId) -> set[str]:
        return {attempt.bad_node for attempt in self.journal.attempts(identity) if attempt.bad_node}

    def failed(self, identity: JobId, said: str | None, *, final: bool = False) -> Attempt | None:
        """Closes the attempt that has just failed. `said` is the executor's reason, for a job that left none."""
        if identity not in self.jobs:
            return None
        now = time.time()
        attempts = self.journal.attempts(identity)
        is_new = attempts and (identity, attempts[-1].started) not in self._counted
        attempt = attempts[-1] if is_new else Attempt(*identity, now, now, "failed")
        if attempt.error in ("", KILLED):
            error = " ".join(filter(None, [said, self._disk_fault()])) or KILLED
            attempt = replace(attempt, state="failed", error=error, final=final)
            self.journal.record(attempt)
            self._append_to_log(identity, error)
        self._counted.add((identity, attempt.started))
        self.failures[identity] = attempt
        return attempt

    def _disk_fault(self) -> str | None:
        """A job on a full disk can leave no message, so the disks are tried from here."""
        for folder in (self.journal.folder, self.store.root / "tmp"):
            probe = folder / f".probe-{self.journal.folder.name}"
            try:
                folder.mkdir(exist_ok=True)
                probe.write_bytes(bytes(PROBE_BYTES))
            except OSError as error:
                return explained(error)
            finally:
                probe.unlink(missing_ok=True)
        return None

    def _append_to_log(self, identity: JobId, error: str) -> None:
        log = self.journal.log(identity)
        with suppress(OSError):
            log.parent.mkdir(exist_ok=True)
            with open(log, "a") as file:
                print(f"gen2balance: {error}", file=file)

    def complaints(self) -> list[str]:
        """The faults of the jobs that never succeeded, each once."""
        done = {identity for identity, attempt in self.journal.latest().items() if attempt.state == "done"}
        return sorted({attempt.error for identity, attempt in self.failures.items() if identity not in done})
