"""The tracked description of the real clips. Every count and key comes from it."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gen2balance.config import Settings
from gen2balance.data import benchmarks
from gen2balance.data.entries import TRAIN
from gen2balance.data.groups import fill, groups
from gen2balance.data.public import public_id
from gen2balance.files import check_format, native_path, path_text, read_json, update

FORMAT = 2


class Clip(NamedTuple):
    split: str
    """How a run uses it: train, test (whatever is scored), full, pool or unused."""
    label: str
    path: str
    sha256: str
    """Of its file. For a segment, or a file that is not shown as it is stored, it also covers how it is read."""
    problem: str = ""
    source: str = ""
    """Clips with one source stay on one side of every split."""
    part: str = ""
    """For a clip of dataset.train: train, validation, test, or the number of its fold."""
    seconds: float = 0.0
    """0 if it is one frame, or if format 1 recorded it."""

    @property
    def uid(self) -> str:
        """Its name in keys, caches and results."""
        return self.sha256[:16]


def shared_sources(clips: list[Clip]) -> dict[str, str]:
    """By uid, the source of each clip that shares it with another of these."""
    sizes = Counter(clip.source for clip in clips)
    return {clip.uid: clip.source for clip in clips if sizes[clip.source] > 1}


@dataclass
class Manifest:
    clips: list[Clip]
    """Sorted by split, class and hash, so that neither a list's order nor a file's name matters."""
    origins: dict[str, str] = field(default_factory=dict)
    """Hashes of the settings and the list that each split was read with, and of those that drew the parts."""
    benchmark: str = "none"
    reordered: bool = False
    descriptions: dict[str, str] = field(default_factory=dict)
    """By class. They are read from their own file each time, and are not saved."""

    def __post_init__(self) -> None:
        self.clips = sorted(self.clips, key=lambda clip: (clip.split, clip.label, clip.sha256, clip.path))

    def split(self, name: str) -> list[Clip]:
        return [clip for clip in self.clips if clip.split == name and not clip.problem]

    @cached_property
    def folds(self) -> list[str]:
        """Their names, if there are any. The test split is one of them, and the train split holds the others."""
        return sorted({clip.part for clip in self.clips if clip.part.isdecimal()}, key=int)

    @cached_property
    def scored(self) -> list[Clip]:
        """The test clips, or those of every fold."""
        return self.split("test") + [clip for clip in self.split("train") if clip.part.isdecimal()]

    @cached_property
    def barred(self) -> set[str]:
        """The ids of the clips of the pool or the full set that share a source with the fold that is tested."""
        tested = {clip.source for clip in self.split("test")} if self.folds else set()
        return {clip.uid for clip in self.split("pool") + self.split("full") if clip.source in tested}

    def testing(self, fold: str) -> "Manifest":
        """The same clips, with that fold as the test split."""
        clips = [
            clip._replace(split="test" if clip.part == fold else "train") if clip.part.isdecimal() else clip
            for clip in self.clips
        ]
        return replace(self, clips=clips)

    @cached_property
    def counts(self) -> dict[str, int]:
        """Real training clips by class. A benchmark with no videos has its published counts."""
        counts = Counter(clip.label for clip in self.split("train"))
        if not counts and self.benchmark != "none":
            return dict(sorted((row.name, row.clips) for row in benchmarks.classes(self.benchmark)))
        return dict(sorted(counts.items()))

    @cached_property
    def all_counts(self) -> dict[str, int]:
        """With the classes that have a description and no real clip."""
        return dict(sorted((dict.fromkeys(self.descriptions, 0) | self.counts).items()))

    def lacking(self, settings: Settings) -> dict[str, int]:
        """The clips that would bring each class up to its target."""
        return fill(self.all_counts, settings.B, settings.fill.classes)

    @cached_property
    def groups(self) -> dict[str, str]:
        if self.benchmark == "none" or self.reordered:
            return groups(self.counts)
        return {row.name: row.group for row in benchmarks.classes(self.benchmark) if row.name in self.counts}

    def save(self, path: Path) -> None:
        head = {"format": FORMAT, "origins": self.origins, "benchmark": self.benchmark, "reordered": self.reordered}
        lines = ",\n".join(json.dumps(clip) for clip in self.clips)
        update(path, f'{json.dumps(head | {"columns": Clip._fields}, sort_keys=True)[:-1]}, "clips": [\n{lines}\n]}}\n')

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        if not path.exists():
            return cls([])
        saved = read_json(path)
        check_format(saved.get("format"), FORMAT, path)
        clips = [Clip(*clip) for clip in saved["clips"]]
        if saved["format"] == 1:
            clips = [clip._replace(source=public_id(clip.path) or clip.uid or clip.path) for clip in clips]
        return cls(clips, saved["origins"], saved["benchmark"], saved["reordered"])


@dataclass
class Survey:
    """The manifest, where its videos are on this machine, and what the user should know of them."""

    manifest: Manifest
    roots: dict[str, Path] = field(default_factory=dict)
    """Where each split's paths start."""
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)
    """Splits whose videos are not on this machine, and what to say to a job that needs them."""

    def path(self, clip: Clip) -> str:
        """What `video.scan` takes."""
        return os.path.join(self.roots.get(clip.split, ""), native_path(clip.path))

    def for_final_fit(self) -> Manifest:
        """With every validation and test clip among the training clips. What a long tail left out stays out."""
        clips = [
            clip._replace(split="train", path=path_text(self.path(clip)))
            if clip.split == "test" or (clip.split == "unused" and clip.part != TRAIN)
            else clip
            for clip in self.manifest.clips
        ]
        return replace(self.manifest, clips=clips)
