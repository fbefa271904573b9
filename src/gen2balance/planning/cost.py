"""What making some clips will cost."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from gen2balance import hub
from gen2balance.planning.machine import Machine
from gen2balance.planning.selection import ClassClips, Collection
from gen2balance.prompts.registry import writer_info
from gen2balance.prompts.writer import has_profile
from gen2balance.store import Store
from gen2balance.synthesis import sharing
from gen2balance.synthesis.generators import backend_of
from gen2balance.synthesis.recipe import DOWNLOAD_GB
from gen2balance.synthesis.speed import Speed, measured

BYTES_PER_PIXEL = 0.05


@dataclass(frozen=True)
class Bill:
    clips_missing: int
    gpu_hours: float
    loading_hours: float
    """The part of those in which jobs load the model."""
    speed: str
    gemini_dollars: float
    clips_gb: float
    download_gb: float
    """Of the generator's weights, as far as their size is known beforehand."""

    def __str__(self) -> str:
        speed = f" ({self.speed})" if self.speed else ""
        loading = f", {self.loading_hours:,.1f} of them loading" if self.loading_hours >= 0.05 else ""
        gemini = f", about ${self.gemini_dollars:,.0f} of Gemini" if self.gemini_dollars else ""
        download = f", after a download of about {self.download_gb:,.0f} GB" if self.download_gb else ""
        return (
            f"{self.clips_missing:,} clips to make: {self.gpu_hours:,.1f} GPU hours{speed}{loading}{gemini}, "
            f"about {self.clips_gb:,.1f} GB{download}"
        )


class Prices:
    """Times come from the records of a collection's own clips, and from its back end until it has any."""

    def __init__(self, store: Store, machine: Machine) -> None:
        self.store = store
        self.machine = machine
        self.speed = cache(self._speed)

    def _speed(self, collection: Collection) -> Speed:
        if collection.is_pool:
            return Speed(0.0, 0.0, "no GPU needed")
        backend = backend_of(collection.settings.generator, collection.own_generator)
        projected = Speed(backend.seconds(collection.recipe), backend.loading_seconds, backend.seconds_source)
        return measured(self.store, collection.name) or projected

    def dealing(self, collection: Collection) -> sharing.Dealing:
        speed = self.speed(collection)
        if collection.is_pool or backend_of(collection.settings.generator, collection.own_generator).is_free:
            # It is opened for one class, and has nothing to load.
            return sharing.Dealing(speed._replace(loading=0.0), self.machine.job_minutes)
        return sharing.Dealing(speed, self.machine.job_minutes, self.machine.local_gpus)

    def jobs(self, collection: Collection, counts: Sequence[int]) -> list[sharing.Share]:
        """The jobs that make so many clips of each of some classes."""
        if collection.is_pool:
            return []
        return self.dealing(collection).jobs(counts)

    def bill(self, missing: Mapping[ClassClips, Sequence[str]]) -> Bill:
        seconds = 0.0
        loading = 0.0
        for collection, sources in by_collection(missing).items():
            counts = [len(missing[source]) for source in sources]
            dealing = self.dealing(collection)
            seconds += dealing.seconds(counts)
            loading += dealing.loading_seconds(counts)
        pixels = 0
        dollars: dict[str, float] = {}
        for source, ids in missing.items():
            recipe = source.collection.recipe
            pixels += len(ids) * recipe.width * recipe.height * recipe.frames
            log = str(source.prompt_log)  # Collections may share a log, which is written once.
            dollars[log] = max(_writing_price(source, ids), dollars.get(log, 0))
        recipes = {source.collection.recipe for source in missing}
        models = {model for recipe in recipes for model in recipe.files if model in DOWNLOAD_GB}
        return Bill(
            clips_missing=sum(map(len, missing.values())),
            gpu_hours=round(seconds / 3600, 4),
            loading_hours=round(loading / 3600, 4),
            speed="; ".join(sorted({self.speed(source.collection).source for source in missing})),
            gemini_dollars=round(sum(dollars.values()), 2),
            clips_gb=round(pixels * BYTES_PER_PIXEL / 1e9, 3),
            download_gb=sum(DOWNLOAD_GB[model] for model in models if not hub.is_pinned(model, self.store)),
        )


def by_collection(sources: Iterable[ClassClips]) -> dict[Collection, list[ClassClips]]:
    """Each collection's classes by name, which is the order in which they are dealt out to jobs."""
    found: dict[Collection, list[ClassClips]] = {}
    for source in sources:
        found.setdefault(source.collection, []).append(source)
    return {collection: sorted(own, key=lambda source: source.name) for collection, own in found.items()}


def prompts_for(ids: Sequence[str]) -> int:
    """How long a prompt log must be for these sorted ids. An imported clip, whose id is no number, needs no prompt."""
    return next((int(clip) + 1 for clip in reversed(ids) if clip.isdecimal()), 0)


def _writing_price(source: ClassClips, ids: Sequence[str]) -> float:
    settings = source.collection.settings.prompts
    writer = writer_info(settings, source.collection.own_writer)
    if source.collection.is_pool or not writer.dollars_per_prompt:
        return 0.0
    unwritten = max(0, prompts_for(ids) - len(source.prompt_log))
    unprofiled = has_profile(settings) and not source.prompt_log.profile_path.exists()
    return unwritten * writer.dollars_per_prompt + unprofiled * writer.dollars_per_profile
