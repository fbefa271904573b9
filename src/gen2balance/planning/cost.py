"""What making some clips will cost."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from gen2balance.clipdir import clip_dirs
from gen2balance.planning.selection import ClassClips, Collection
from gen2balance.prompts.registry import writer_info
from gen2balance.prompts.writer import has_profile
from gen2balance.store import Store
from gen2balance.synthesis.generators import backend_of

BYTES_PER_PIXEL = 0.05
TIMED_CLIPS = 200


class Speed(NamedTuple):
    seconds: float
    """For one clip."""
    source: str
    """Where that figure comes from."""


@dataclass(frozen=True)
class Bill:
    clips_missing: int
    gpu_hours: float
    speed: str
    gemini_dollars: float
    clips_gb: float

    def __str__(self) -> str:
        speed = f" ({self.speed})" if self.speed else ""
        gemini = f", about ${self.gemini_dollars:,.0f} of Gemini" if self.gemini_dollars else ""
        return (
            f"{self.clips_missing:,} clips to make: {self.gpu_hours:,.1f} GPU hours{speed}{gemini}, "
            f"about {self.clips_gb:,.1f} GB"
        )


class Prices:
    """Times come from the records of a collection's own clips, and from its back end until it has any."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.speed = cache(self._speed)

    def _speed(self, collection: Collection) -> Speed:
        if collection.is_pool:
            return Speed(0.0, "no GPU needed")
        timed: list[dict[str, Any]] = []
        for clip_dir in clip_dirs(self.store, collection.name):
            if any(clip.isdecimal() for clip in clip_dir.made()):
                timed += [records[-1] for records in clip_dir.records().values() if "seconds" in records[-1]]
            if len(timed) >= TIMED_CLIPS:
                break
        if not timed:
            backend = backend_of(collection.settings.generator, collection.own_generator)
            return Speed(backend.seconds(collection.recipe), backend.seconds_source)
        hardware = max(timed, key=lambda record: record["time"])["hardware"]
        seconds = [record["seconds"] for record in timed if record["hardware"] == hardware]
        return Speed(statistics.median(seconds), f"measured here on {len(seconds)} clips ({hardware})")

    def bill(self, missing: Mapping[ClassClips, Sequence[str]]) -> Bill:
        seconds = 0.0
        pixels = 0
        dollars: dict[str, float] = {}
        for source, ids in missing.items():
            recipe = source.collection.recipe
            seconds += len(ids) * self.speed(source.collection).seconds
            pixels += len(ids) * recipe.width * recipe.height * recipe.frames
            log = str(source.prompt_log)  # Collections may share a log, which is written once.
            dollars[log] = max(_writing_price(source, ids), dollars.get(log, 0))
        return Bill(
            clips_missing=sum(map(len, missing.values())),
            gpu_hours=round(seconds / 3600, 4),
            speed="; ".join(sorted({self.speed(source.collection).source for source in missing})),
            gemini_dollars=round(sum(dollars.values()), 2),
            clips_gb=round(pixels * BYTES_PER_PIXEL / 1e9, 3),
        )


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
