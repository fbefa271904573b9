"""How long a collection's clips take, from their own records."""

import statistics
from pathlib import Path
from typing import NamedTuple

from gen2balance.clipdir import Record, clip_dirs
from gen2balance.files import names_in, read_json
from gen2balance.store import Store

TIMED_CLIPS = 200


class Speed(NamedTuple):
    seconds: float
    """For one clip."""
    loading: float
    """Seconds before a job's first clip."""
    source: str
    """Where those figures come from."""


def canary_path(store: Store, collection: str, setup: str) -> Path:
    """Holds the record of the first clip that a collection's recipe made on some hardware."""
    return store.root / "canaries" / collection / f"{setup}.json"


def measured(store: Store, collection: str) -> Speed | None:
    """On the hardware that was used last, and since its canary. None if no clip has been timed."""
    folder = canary_path(store, collection, "").parent
    canaries: list[Record] = [read_json(folder / name) for name in names_in(folder)]
    since = max((record["time"] for record in canaries), default=0.0)
    timed = {record["time"]: record for record in canaries if record["time"] == since}
    seen = 0
    for clip_dir in clip_dirs(store, collection):
        if any(clip.isdecimal() for clip in clip_dir.made()):
            records = [own[-1] for own in clip_dir.records().values() if "seconds" in own[-1]]
            timed |= {record["time"]: record for record in records if record["time"] > since}
            seen += len(records)
        if seen >= TIMED_CLIPS:
            break
    if not timed:
        return None
    hardware = timed[max(timed)]["hardware"]
    alike = [record for record in timed.values() if record["hardware"] == hardware]
    loading = [record["loading"] for record in alike if "loading" in record]
    return Speed(
        statistics.median(record["seconds"] for record in alike),
        statistics.median(loading or [0.0]),
        f"measured here on {len(alike)} clips ({hardware})",
    )
