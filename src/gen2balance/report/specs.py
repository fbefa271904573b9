"""What each result file shows. With the store, a spec decides its file, so the file's key is a hash of the spec."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
    further_folds: list[list[str]] = field(default_factory=list)
    """Like `tests`, for each fold after the first."""
    final_fit: str | None = None
    """The key of the result that names the model trained on all clips, if there is one."""


@dataclass(frozen=True)
class TableSpec:
    name: str
    title: str
    reference: str
    notes: list[str]
    rows: list[RowSpec]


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
    speeds: dict[str, tuple[float, float]]
    """By preset, the seconds for a clip and for loading the generator."""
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


@dataclass(frozen=True)
class ReportSpec:
    name: str
    tables: list[TableSpec]
    stale: list[str]
    """Result files that exist but are out of date."""
    classes: list[ClassSpec]
    quality: str
    """The key of the clips' scores, which may not have been made."""
    leaks: LeaksSpec | None
    advice: AdviceSpec | None
