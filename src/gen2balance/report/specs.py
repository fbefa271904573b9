"""What each result file shows. With the store, a spec decides its file, so the file's key is a hash of the spec."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gen2balance.clipdir import ClipDir
from gen2balance.config import Filter
from gen2balance.names import clip_uid
from gen2balance.store import Store
from gen2balance.synthesis.sharing import Dealing

FROZEN = "frozen"
"""The mode of a row that fits a head on frozen encoders."""
SHOWN = 3
"""Real clips, and generated ones, that the report shows of each class."""


class ClipIds(NamedTuple):
    collection: str
    name: str
    ids: list[str]
    paths: dict[str, str]
    """Where each clip is, if they are a pool's videos and so not in the store."""

    def folder(self, store: Store) -> ClipDir:
        return ClipDir(store, self.collection, self.name)

    def uid(self, clip: str) -> str:
        return clip_uid(f"{self.collection}/{self.name}", clip)

    def path(self, store: Store, clip: str) -> str:
        return self.paths.get(clip) or str(self.folder(store).path(clip))


class DistanceSpec(NamedTuple):
    key: str
    distance_column: str
    alignment_column: str


@dataclass(frozen=True)
class RowSpec:
    table: str
    name: str
    method: str
    B: int
    mode: str
    seeds: list[int]
    info: dict[str, Any]
    """Columns that describe the row."""
    focus: list[str]
    """Classes that are also scored apart."""
    classes: list[str]
    counts: list[int]
    groups: dict[str, str]
    tests: list[str]
    """The key of each seed's predictions."""
    test_set: str
    costed: list[ClipIds] | None
    """The clips whose number and GPU time the row reports."""
    distance: DistanceSpec | None
    sources: dict[str, str]
    """By uid, the source of each test clip that shares it with another."""
    test_paths: dict[str, str]
    """By uid, each real test clip's path within the data set."""
    is_free: bool
    """Whether it learns from the real training clips at most."""
    further_folds: list[list[str]] = field(default_factory=list)
    """Like `tests`, for each fold after the first."""
    final_fit: str | None = None
    """The key of the result that names the model trained on all clips, if there is one."""
    validation: list[str] = field(default_factory=list)
    """The key of each stage's validation curve, for the first seed. A stage that was trained earlier may have none."""

    def is_paired_with(self, other: "RowSpec") -> bool:
        return (self.test_set, self.seeds) == (other.test_set, other.seeds)


@dataclass(frozen=True)
class TableSpec:
    name: str
    title: str
    reference: str
    notes: list[str]
    rows: list[RowSpec]
    varied: dict[str, dict[str, str]]
    """By row, the value of each setting that the user's own rows vary."""


class ShownClip(NamedTuple):
    uid: str
    path: str
    name: str
    class_name: str


@dataclass(frozen=True)
class LeaksSpec:
    score: str
    test: list[ShownClip]
    generated: dict[str, ClipIds]
    """By class."""


@dataclass(frozen=True)
class AdviceSpec:
    model: str
    """The key of the head on real clips, whose checkpoint holds its held-out answers."""
    classes: list[str]
    counts: list[int]
    lacking: list[int]
    dealings: dict[str, Dealing]
    """By preset, what its clips cost."""
    paths: dict[str, str]
    """Of the training clips, by uid."""


@dataclass(frozen=True)
class ClassSpec:
    name: str
    group: str
    real: int
    needed: int
    clips: ClipIds
    prompt_set: str
    real_clips: list[ShownClip]
    rejected: list[str] = field(default_factory=list)
    """The ids of the clips that are kept from training, whatever the filter says."""


@dataclass(frozen=True)
class FillSpec:
    """The row whose added clips the report counts, and how its training chose among them."""

    row: tuple[str, str]
    """Its table and its name."""
    filter: Filter
    quality: str | None
    accepted: list[str]


@dataclass(frozen=True)
class ReportSpec:
    name: str
    tables: list[TableSpec]
    stale: list[str]
    """Result files that exist but are out of date."""
    lead: str | None
    """The table that the answer is taken from."""
    fill: FillSpec | None
    tests: list[ShownClip]
    classes: list[ClassSpec]
    quality: str
    """The key of the clips' scores, which may not have been made."""
    leaks: LeaksSpec | None
    advice: AdviceSpec | None
