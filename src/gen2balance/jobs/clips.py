"""The clips that a job reads, class by class. Planning handles these groups, and only the job lists each clip."""

from dataclasses import dataclass, field

from gen2balance.clipdir import ClipDir
from gen2balance.config import Filter
from gen2balance.features.layout import Example
from gen2balance.files import read_json
from gen2balance.names import clip_uid
from gen2balance.scoring.selection import select
from gen2balance.store import Store


@dataclass(frozen=True)
class RealClips:
    label: int
    uids: list[str]
    paths: list[str]
    views: int
    """Cached views of each clip."""

    def examples(self) -> list[Example]:
        return [Example(uid, path, self.label, self.views) for uid, path in zip(self.uids, self.paths, strict=True)]


@dataclass(frozen=True)
class GeneratedClips:
    label: int
    collection: str
    name: str
    ids: list[str]
    views: int
    needed: int
    """How many the class takes. Any further ids stand in for those that the filter drops."""
    paths: dict[str, str] = field(default_factory=dict)
    """Where each clip is, if they are a pool's videos and so not in the store."""

    @property
    def folder(self) -> str:
        return f"{self.collection}/{self.name}"

    def examples(self, store: Store) -> list[Example]:
        folder = self.folder
        stored = str(ClipDir(store, self.collection, self.name).folder)
        return [
            Example(
                clip_uid(folder, clip), self.paths.get(clip) or f"{stored}/{clip}.mp4", self.label, self.views, True
            )
            for clip in self.ids
        ]


@dataclass(frozen=True, eq=False)
class ClipSet:
    """Clips in a fixed order, real before generated. Sets with one key hold the same clips, with the same labels."""

    key: str
    real: list[RealClips] = field(default_factory=list)
    generated: list[GeneratedClips] = field(default_factory=list)
    splits: tuple[str, ...] = ()
    """The splits of real videos that it draws on, even if this machine has none of them."""

    def examples(self, store: Store) -> list[Example]:
        real = [example for clips in self.real for example in clips.examples()]
        return real + [example for clips in self.generated for example in clips.examples(store)]

    def passing(
        self, store: Store, settings: Filter, quality: str | None, accepted: list[str]
    ) -> tuple[list[Example], list[float]]:
        """The clips that pass the filter, and their weights. `quality` is the key of their scores."""
        needed = {clips.label: clips.needed for clips in self.generated}
        scores = read_json(store.result(quality)) if quality else {}
        return select(self.examples(store), needed, scores, set(accepted), settings)
