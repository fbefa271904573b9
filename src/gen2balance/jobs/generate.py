from dataclasses import dataclass, field, replace

from gen2balance.clipdir import ClipDir, id_of
from gen2balance.config import Generator
from gen2balance.files import names_in
from gen2balance.jobs.base import Job
from gen2balance.names import digest
from gen2balance.plugins import Plugin
from gen2balance.prompts.log import PromptLog
from gen2balance.store import Store
from gen2balance.synthesis.generators import backend_of, recipe_of
from gen2balance.synthesis.speed import canary_path


@dataclass(frozen=True)
class Candidate:
    """A clip that a canary may make."""

    class_name: str
    folder: str
    clip: str


@dataclass(frozen=True, eq=False)
class Generate(Job):
    """Makes some clips of one class.

    As a canary, it makes just one clip, before any other job is given a GPU. That is the same rule with the same
    resources, so whatever would fail in the others fails here.
    """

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
    setup: str | None = None
    """For a canary: names the hardware that it tries."""
    candidates: list[Candidate] = field(default_factory=list)
    """For a canary: a clip of each class, since the writer may refuse some classes."""

    @property
    def name(self) -> str:
        if self.is_canary:
            return f"canary.{digest([self.collection, self.setup], 8)}"
        return f"{self.folder}.{digest([self.collection, self.ids], 8)}"

    @property
    def is_canary(self) -> bool:
        return self.setup is not None

    @property
    def uses_all_cores(self) -> bool:
        return False

    def _clip_dir(self, store: Store) -> ClipDir:
        return ClipDir(store, self.collection, self.folder)

    def _unmade_candidates(self, store: Store) -> list["Generate"]:
        jobs = (
            replace(self, class_name=own.class_name, folder=own.folder, ids=[own.clip], setup=None, candidates=[])
            for own in self.candidates
        )
        return [job for job in jobs if not job.done(store)]

    def done(self, store: Store) -> bool:
        if self.is_canary:
            return not self._unmade_candidates(store)
        return set(map(id_of, self._clip_dir(store).made())).issuperset(self.ids)

    def obstacles(self, store: Store) -> list[str]:
        if self.is_canary:
            found = [job.obstacles(store) for job in self._unmade_candidates(store)]
            return found[0] if found and all(found) else []
        log = PromptLog(store, self.prompt_set, self.folder)
        if len(log) > int(max(self.ids)):
            return []
        return [log.failure() or f"{self.class_name} lacks some of its prompts. Run again."]

    def run(self, store: Store) -> None:
        from gen2balance.synthesis.produce import produce

        if self.setup:
            self._run_canary(store, self.setup)
            return
        prompts = PromptLog(store, self.prompt_set, self.folder).prompts()
        produce(
            self._clip_dir(store),
            self.class_name,
            recipe_of(self.generator),
            self.generator.seed,
            {clip: prompts[int(clip)] for clip in self.ids},
            backend_of(self.generator, self.own_generator),
        )

    def _run_canary(self, store: Store, setup: str) -> None:
        if canary_path(store, self.collection, setup).exists():  # An earlier attempt was killed after its clip.
            return
        ready = [job for job in self._unmade_candidates(store) if not job.obstacles(store)]
        if not ready:
            return

        def bad_seeds(job: Generate) -> int:
            return len(names_in(store.rejected(f"{job.collection}/{job.folder}", job.ids[0])))

        job = min(ready, key=bad_seeds)  # One prompt that gives bad clips must not stop every run.
        job.run(store)
        records = ClipDir(store, self.collection, job.folder).records()
        record = next(own[-1] for name, own in records.items() if id_of(name) == job.ids[0])
        if "seconds" in record:
            store.put_json(canary_path(store, self.collection, setup), record)
