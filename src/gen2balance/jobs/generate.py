from dataclasses import dataclass

from gen2balance.clipdir import ClipDir, id_of
from gen2balance.config import Generator
from gen2balance.errors import UserError
from gen2balance.files import names_in
from gen2balance.jobs.base import Job
from gen2balance.names import digest
from gen2balance.plugins import Plugin
from gen2balance.prompts.log import PromptLog
from gen2balance.store import Store
from gen2balance.synthesis.generators import backend_of, recipe_of
from gen2balance.synthesis.speed import canary_path

TURBO_THREADS = 8


@dataclass(frozen=True)
class Part:
    """Some clips of one class."""

    class_name: str
    folder: str
    """The class's folder, both in the prompt set and in the collection."""
    ids: list[str]


@dataclass(frozen=True, eq=False)
class Generate(Job):
    """Makes some clips of one class, or of several that share the loading of the model.

    As a canary, it makes just one clip, before any other job is given a GPU. That is the same rule with the same
    resources, so whatever would fail in the others fails here.
    """

    kind = "generate"
    gpu = True
    threads = 4

    prompt_set: str
    collection: str
    parts: list[Part]
    """A canary has a clip of each class to choose from, since the writer may refuse some classes."""
    generator: Generator
    own_generator: Plugin | None
    setup: str | None = None
    """For a canary: names the hardware that it tries."""

    @property
    def name(self) -> str:
        if self.is_canary:
            return f"canary.{digest([self.collection, self.setup], 8)}"
        first, *others = self.parts
        content = digest([self.collection, first.ids, *([part.folder, part.ids] for part in others)], 8)
        return f"{first.folder}.and-{len(others)}-more.{content}" if others else f"{first.folder}.{content}"

    @property
    def is_canary(self) -> bool:
        return self.setup is not None

    @property
    def uses_all_cores(self) -> bool:
        return False

    @property
    def cluster_threads(self) -> int:
        """`turbo` renders several clips in the time that a core takes to encode one."""
        return TURBO_THREADS if recipe_of(self.generator).is_turbo else self.threads

    def _clip_dir(self, part: Part, store: Store) -> ClipDir:
        return ClipDir(store, self.collection, part.folder)

    def _unmade(self, store: Store) -> list[Part]:
        return [part for part in self.parts if set(part.ids) - set(map(id_of, self._clip_dir(part, store).made()))]

    def _obstacle(self, part: Part, store: Store) -> str | None:
        log = PromptLog(store, self.prompt_set, part.folder)
        if len(log) > int(max(part.ids)):
            return None
        return log.failure() or f"{part.class_name} lacks some of its prompts. Run again."

    def done(self, store: Store) -> bool:
        return not self._unmade(store)

    def obstacles(self, store: Store) -> list[str]:
        """None while any of its classes can be made."""
        found = []
        for part in self._unmade(store):
            if not (obstacle := self._obstacle(part, store)):
                return []
            found.append(obstacle)
        return found[:1] if self.is_canary else list(dict.fromkeys(found))

    def run(self, store: Store) -> None:
        obstacles = [(part, self._obstacle(part, store)) for part in self._unmade(store)]
        ready = [part for part, obstacle in obstacles if not obstacle]
        if self.setup:
            self._run_canary(ready, store, self.setup)
            return
        self._make(ready, store)
        if faults := dict.fromkeys(obstacle for _, obstacle in obstacles if obstacle):
            raise UserError("\n".join(faults))

    def _make(self, parts: list[Part], store: Store) -> None:
        from gen2balance.synthesis.produce import Wanted, produce

        classes = []
        for part in parts:
            prompts = PromptLog(store, self.prompt_set, part.folder).prompts()
            entries = {clip: prompts[int(clip)] for clip in part.ids}
            classes.append(Wanted(self._clip_dir(part, store), part.class_name, entries))
        backend = backend_of(self.generator, self.own_generator)
        produce(classes, recipe_of(self.generator), self.generator.seed, backend)

    def _run_canary(self, ready: list[Part], store: Store, setup: str) -> None:
        if not ready or canary_path(store, self.collection, setup).exists():  # An earlier attempt may have been killed.
            return

        def bad_seeds(part: Part) -> int:
            return len(names_in(store.rejected(f"{self.collection}/{part.folder}", part.ids[0])))

        part = min(ready, key=bad_seeds)  # One prompt that gives bad clips must not stop every run.
        self._make([part], store)
        records = self._clip_dir(part, store).records()
        record = next(own[-1] for name, own in records.items() if id_of(name) == part.ids[0])
        if "seconds" in record:
            store.put_json(canary_path(store, self.collection, setup), record)
