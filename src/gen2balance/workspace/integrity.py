"""Finds clips that were overwritten in place, without reading any clip twice."""

import json
import os

from gen2balance.clipdir import ClipDir, clip_dirs
from gen2balance.files import file_hash, read_json, update
from gen2balance.hardware import prefetch_map
from gen2balance.workspace.folder import Workspace


def changed_clips(workspace: Workspace) -> list[str]:
    folders = [clip_dir for clip_dir in clip_dirs(workspace.store) if workspace.owns(clip_dir.collection)]
    return [f"{clip_dir}/{name}.mp4" for clip_dir in folders for name in _changed(clip_dir)]


def _changed(clip_dir: ClipDir) -> list[str]:
    """Reads only the clips whose size or time is not what it was when they last matched their records."""
    memory = clip_dir.store.cache / "intact" / f"{clip_dir}.json"
    known = read_json(memory) if memory.exists() else {}
    entries = ((entry.name[:-4], entry.stat()) for entry in os.scandir(clip_dir.folder) if entry.name.endswith(".mp4"))
    signatures = {name: f"{status.st_size} {status.st_mtime_ns}" for name, status in entries}
    unsure = sorted(name for name, signature in signatures.items() if known.get(name) != signature)
    if not unsure:
        return []
    records = clip_dir.records()
    hashes = prefetch_map(lambda some: [file_hash(clip_dir.path(name)) for name in some], _batches(unsure))
    found = (sha256 for batch in hashes for sha256 in batch)
    changed = [
        n for n, sha256 in zip(unsure, found, strict=True) if n not in records or records[n][0]["sha256"] != sha256
    ]
    update(memory, json.dumps({name: signature for name, signature in signatures.items() if name not in changed}))
    return changed


def _batches(names: list[str], size: int = 32) -> list[list[str]]:
    return [names[start : start + size] for start in range(0, len(names), size)]
