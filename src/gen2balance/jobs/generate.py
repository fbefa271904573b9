from dataclasses import dataclass

from gen2balance.clipdir import ClipDir, id_of
from gen2balance.config import Generator
from gen2balance.jobs.base import Job
from gen2balance.names import digest
from gen2balance.plugins import Plugin
from gen2balance.prompts.log import PromptLog
from gen2balance.store import Store
from gen2balance.synthesis.generators import backend_of, recipe_of


@dataclass(frozen=True, eq=False)
class Generate(Job):
    """Makes some clips of one class."""

    kind = "generate"
    gpu = True
    threads = 4

    class_name: str
    prompt_set: str
    collection: str
    folder: str
    """The class's folder, both in the prompt set and in the collection."""
    ids: list[str]
    generator: Generator
    own_generator: Plugin | None

    @property
    def name(self) -> str:
        return f"{self.folder}.{digest([self.collection, self.ids], 8)}"

    @property
    def uses_all_cores(self) -> bool:
        return False

    def done(self, store: Store) -> bool:
        return set(map(id_of, ClipDir(store, self.collection, self.folder).made())).issuperset(self.ids)

    def run(self, store: Store) -> None:
        from gen2balance.synthesis.produce import produce

        prompts = PromptLog(store, self.prompt_set, self.folder).prompts()
        produce(
            ClipDir(store, self.collection, self.folder),
            self.class_name,
            recipe_of(self.generator),
            self.generator.seed,
            {clip: prompts[int(clip)] for clip in self.ids},
            backend_of(self.generator, self.own_generator),
        )
