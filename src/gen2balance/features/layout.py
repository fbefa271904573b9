"""Which views the token cache holds, and where. Planning reads this without torch."""

import math
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gen2balance.config import Cache
from gen2balance.features.backbones import BackboneConfig
from gen2balance.files import names_in
from gen2balance.store import Store

CHECKSUM_BYTES = 4


class Example(NamedTuple):
    """One clip, as training, testing and scoring take it."""

    uid: str
    """Sixteen hex digits that name the clip's content."""
    path: str
    label: int
    views: int = 0
    generated: bool = False


def views_for(clips: int, cache: Cache) -> int:
    """Cached views of each clip, in a class that has this many."""
    return max(cache.min_views, min(cache.max_views, math.ceil(cache.class_views / max(1, clips))))


def view_bytes(config: BackboneConfig, cache: Cache) -> int:
    """A float32 centre, scale and correction for each channel; an int32 position and int8 values for each token."""
    return 12 * config.width + config.groups * config.share(cache.tokens) * (4 + config.width)


@dataclass(frozen=True)
class Layout:
    """One file for each view, so that the cache only grows and any part of it can be deleted."""

    folder: Path

    def path(self, uid: str, view: int) -> str:
        return f"{self.folder}/{uid[:2]}/{uid}.{view}"

    def present(self) -> set[str]:
        return {name for part in names_in(self.folder) for name in names_in(self.folder / part)}

    def missing(self, example: Example) -> list[int]:
        """The clip's views that are not on disk."""
        return [view for view in range(example.views) if not os.path.exists(self.path(example.uid, view))]

    @staticmethod
    def is_whole(uid: str, views: int, present: set[str]) -> bool:
        """The same question, answered from one listing of the whole cache."""
        return all(f"{uid}.{view}" in present for view in range(views))


def make_room(store: Store, needed: Mapping[str, float], disk_gb: float) -> None:
    """Removes idle token caches, least recently used first, until those `needed`, in gigabytes by key, will fit."""
    if not needed:
        return
    for key in needed:
        store.token_cache(key).mkdir(parents=True, exist_ok=True)
        store.token_cache(key).touch()
    live = {key for keys in store.live_runs().values() for key in keys}
    room = 1e9 * (disk_gb - sum(needed.values()))
    others = [
        store.token_cache(key) for key in names_in(store.token_cache("")) if key not in needed and key not in live
    ]
    for other in sorted(others, key=lambda path: path.stat().st_mtime, reverse=True):
        one_view = next(other.glob("*/[!.]*"), None)
        room -= len(Layout(other).present()) * one_view.stat().st_size if one_view else 0
        if room < 0:
            shutil.rmtree(other, ignore_errors=True)
