"""The jobs of a run, and the order among them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gen2balance import hub
from gen2balance.jobs.base import Job, JobId
from gen2balance.jobs.fetch import Fetch


@dataclass(frozen=True)
class JobGraph:
    """Jobs in an order in which they can run: each is added after those that it needs."""

    jobs: dict[JobId, Job] = field(default_factory=dict)
    needs: dict[JobId, list[JobId]] = field(default_factory=dict)
    canaries: list[JobId] = field(default_factory=list)
    """Every job that takes a GPU waits for those that were added before it."""

    def add(self, job: Job, needs: Iterable[JobId] = ()) -> JobId:
        identity = job.id
        if identity not in self.jobs:
            self.needs[identity] = list(dict.fromkeys([*needs, *(self.canaries if job.gpu else ())]))
            self.jobs[identity] = job
            if job.is_canary:
                self.canaries.append(identity)
        return identity

    def fetch(self, *models: str | None) -> list[JobId]:
        """Adds a download for each model that is on the hub."""
        return [self.add(Fetch(model)) for model in models if model and not hub.is_local(model)]
