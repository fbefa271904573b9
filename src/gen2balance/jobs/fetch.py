from dataclasses import dataclass

from gen2balance import hub
from gen2balance.jobs.base import Job
from gen2balance.names import digest, slug
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class Fetch(Job):
    """Downloads a model here, since compute nodes may have no internet."""

    kind = "fetch"

    model: str

    @property
    def name(self) -> str:
        return f"{slug(self.model)}-{digest(self.model, 4)}"

    def done(self, store: Store) -> bool:
        """Only the hub's library knows what it holds, and planning does not import that."""
        return hub.is_local(self.model)

    def run(self, store: Store) -> None:
        hub.obtain(self.model, store)
