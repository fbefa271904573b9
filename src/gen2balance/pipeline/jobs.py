"""The work that one run still has to do. What the store already holds never becomes a job."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gen2balance import hub
from gen2balance.files import digest, slug
from gen2balance.store import Store


@dataclass(eq=False)
class Job:
    kind: str
    name: str
    recipe: Callable[[], dict[str, Any]]
    """Called once, when the run starts. The job reads the result, and never params.yaml."""
    needs: list["Job"] = field(default_factory=list)


@dataclass
class Board:
    store: Store
    jobs: dict[tuple[str, str], Job] = field(default_factory=dict)
    obstacles: dict[str, None] = field(default_factory=dict)
    """Why the jobs cannot start, in order and without repeats."""
    permissions: dict[str, None] = field(default_factory=dict)
    """The same, for what is no fault of the workspace: a key, or leave to send videos."""

    def add(self, kind: str, name: str, recipe: Callable[[], dict[str, Any]], needs: Iterable[Job] = ()) -> Job:
        return self.jobs.setdefault((kind, name), Job(kind, name, recipe, list(dict.fromkeys(needs))))

    def count(self, kind: str) -> int:
        return sum(job_kind == kind for job_kind, _ in self.jobs)

    def block(self, *reasons: str) -> None:
        self.obstacles |= dict.fromkeys(reasons)

    def fetch(self, *models: str | None) -> list[Job]:
        """Downloads happen where the run was started, since compute nodes may have no internet."""
        wanted = [model for model in models if model and not hub.is_local(model)]
        return [self.add("fetch", f"{slug(m)}-{digest(m, 4)}", {"model": m}.copy) for m in wanted]
