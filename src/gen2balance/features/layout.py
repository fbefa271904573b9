"""Which views the token cache holds, and where. Planning reads this without torch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gen2balance.config import Cache
from gen2balance.features.shape import Shape
from gen2balance.files import names_in

CHECKSUM_BYTES = 4


class Example(NamedTuple):
    uid: str
    """Sixteen hex digits that name the clip's content."""
    path: str
    label: int
    views: int = 0
    generated: bool = False


def views_for(clips: int, cache: Cache) -> int:
    """Cached views of each clip, in a class that has this many."""
    return max(cache.min_views, min(cache.max_views, math.ceil(cache.class_views / max(1, clips))))


def view_bytes(shape: Shape, cache: Cache) -> int:
    """A float32 centre, scale and correction for each channel; an int32 position and int8 values for each token."""
    return 12 * shape.width + shape.groups * shape.share(cache.tokens) * (4 + shape.width)


@dataclass(frozen=True)
class Layout:
    """One file for each view, so that the cache only grows and any part of it can be deleted."""

    folder: Path

    def path(self, uid: str, view: int) -> str:
        return f"{self.folder}/{uid[:2]}/{uid}.{view}"

    def present(self) -> set[str]:
        return {name for part in names_in(self.folder) for name in names_in(self.folder / part)}

    @staticmethod
    def lacking(example: Example, present: set[str]) -> list[int]:
        return [view for view in range(example.views) if f"{example.uid}.{view}" not in present]
