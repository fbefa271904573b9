"""Which views the token cache holds, and how much room they take. Planning reads this without torch."""

import math
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from gen2balance.config import Cache
from gen2balance.features.backbones import BackboneConfig
from gen2balance.files import names_in, size_of
from gen2balance.store import Store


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


def views_of_fill(counts: Mapping[str, int], added: Mapping[str, int], cache: Cache) -> tuple[int, int]:
    """The cached views of all real clips, and of all added ones."""
    real = sum(count * views_for(count, cache) for count in counts.values())
    return real, sum(more * views_for(counts[name] + more, cache) for name, more in added.items())


def view_bytes(config: BackboneConfig, cache: Cache) -> int:
    """A float32 centre, scale and correction for each channel; an int32 position and int8 values for each token."""
    return 12 * config.width + config.groups * config.share(cache.tokens) * (4 + config.width)


def make_room(store: Store, needed: Mapping[str, float], disk_gb: float) -> None:
    """Removes idle token caches, least recently used first, until those `needed`, in gigabytes by key, will fit."""
    if not needed:
        return
    for key in needed:
        store.token_cache(key).mkdir(parents=True, exist_ok=True)
        store.token_cache(key).touch()
        for unpacked in store.token_cache(key).glob("*/"):  # Earlier releases kept a file for each view.
            shutil.rmtree(unpacked, ignore_errors=True)
    live = {key for keys in store.live_runs().values() for key in keys}
    room = 1e9 * (disk_gb - sum(needed.values()))
    others = [
        store.token_cache(key) for key in names_in(store.token_cache("")) if key not in needed and key not in live
    ]
    for other in sorted(others, key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(FileNotFoundError):  # Another run is removing it.
            room -= size_of(other)
        if room < 0:
            shutil.rmtree(other, ignore_errors=True)
