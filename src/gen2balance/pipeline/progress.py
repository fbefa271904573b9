"""How far the runs of a workspace have come, from their journals."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from gen2balance.jobs.base import JobId
from gen2balance.jobs.generate import Generate
from gen2balance.jobs.kinds import kinds
from gen2balance.pipeline.journal import Attempt, Journal


@dataclass
class Step:
    """The jobs of one rule."""

    done: int = 0
    running: int = 0
    failed: int = 0
    """Those whose last attempt failed. A run that is under way may try them again."""
    left: int = 0


@dataclass(frozen=True)
class Failure:
    job: str
    error: str
    log: str


class Progress:
    """Follows the runs that are under way, or else the last one."""

    def __init__(self, logs: Path, live_runs: Collection[str]) -> None:
        journals = Journal.of_runs(logs)
        self.attempts = {journal: journal.attempts() for journal in journals}
        self.live = [journal for journal in journals if journal.folder.name in live_runs]
        self.latest: dict[JobId, tuple[Attempt, Journal]] = {
            attempt.job: (attempt, journal)
            for journal in self.live or journals[-1:]
            for attempt in self.attempts[journal]
        }

    def targets(self) -> list[str]:
        """Those of the runs that are under way."""
        return [target for journal in self.live for target in journal.outline()["targets"]]

    def steps(self, missing: Iterable[JobId]) -> dict[str, Step]:
        """`missing` are the jobs that a new run would have. They count only if none is under way."""
        steps: dict[str, Step] = defaultdict(Step)
        handed_out = dict.fromkeys(JobId(*job) for journal in self.live for job in journal.outline()["jobs"])
        for job in handed_out:
            steps[job.kind].left += job not in self.latest
        for attempt, _ in self.latest.values():
            step = steps[attempt.kind]
            setattr(step, attempt.state, getattr(step, attempt.state) + 1)
        for kind, count in Counter(() if self.live else (job.kind for job in missing)).items():
            steps[kind].left = max(0, count - steps[kind].running - steps[kind].failed)
        return dict(steps)

    def failures(self) -> list[Failure]:
        return [
            Failure(" ".join(job), attempt.error, str(journal.log(job)))
            for job, (attempt, journal) in self.latest.items()
            if attempt.state == "failed"
        ]

    def gpu_hours(self, *states: str) -> float:
        """Spent by attempts in these states, in all the runs whose logs are kept."""
        attempts = (attempt for own in self.attempts.values() for attempt in own)
        return sum(attempt.seconds for attempt in attempts if attempt.gpu and attempt.state in states) / 3600

    def hours_left(self, steps: dict[str, Step], generating_hours: float) -> float | None:
        """A projection, for as many GPUs as are at work now. Other steps count once one of their jobs has ended."""
        busy = sum(attempt.state == "running" and kinds()[job.kind].gpu for job, (attempt, _) in self.latest.items())
        if not busy:
            return None
        hours = generating_hours
        done = [attempt for own in self.attempts.values() for attempt in own if attempt.state == "done"]
        for kind, step in steps.items():
            seconds = [attempt.seconds for attempt in done if attempt.kind == kind]
            if seconds and kind != Generate.kind and kinds()[kind].gpu:
                hours += statistics.mean(seconds) * (step.left + step.running / 2) / 3600
        return hours / busy
