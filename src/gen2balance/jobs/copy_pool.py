from dataclasses import dataclass

from gen2balance.clipdir import ClipDir
from gen2balance.jobs.base import Job
from gen2balance.names import digest
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class CopyPool(Job):
    """Copies one class's pool videos into the store, to be published."""

    kind = "copy_pool"

    class_name: str
    collection: str
    folder: str
    paths: dict[str, str]
    """Each clip's id, and the video to copy."""

    @property
    def name(self) -> str:
        return f"{self.folder}.{digest([self.collection, list(self.paths)], 8)}"

    def done(self, store: Store) -> bool:
        return ClipDir(store, self.collection, self.folder).made().issuperset(self.paths)

    def run(self, store: Store) -> None:
        from gen2balance.synthesis.produce import take_from_pool

        take_from_pool(ClipDir(store, self.collection, self.folder), self.class_name, self.paths)
