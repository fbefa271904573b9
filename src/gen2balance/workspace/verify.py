"""Checks the store against its records."""

import os
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from gen2balance.errors import UserError
from gen2balance.files import file_hash, names_in, read_json
from gen2balance.hardware import prefetch_map
from gen2balance.store import ClipDir
from gen2balance.training import checkpoint
from gen2balance.workspace import ledger, links
from gen2balance.workspace.folder import Workspace


def _readable(path: Path) -> bool:
    try:
        checkpoint.read(path) if path.suffix == ".safetensors" else read_json(path)
    except UserError:
        return False
    return True


def _clips(clip_dir: ClipDir) -> Iterator[tuple[Path, set[str]]]:
    """Each clip that should be in a folder, and the hashes recorded for it."""
    records = clip_dir.records()
    forgotten = set(names_in(clip_dir.store.root / "forgotten" / str(clip_dir)))
    for clip in sorted(clip_dir.made() | set(clip_dir.listed()) | (records.keys() - forgotten)):
        yield clip_dir.path(clip), {record["sha256"] for record in records.get(clip, ())}


def _fault(clip: tuple[Path, set[str]]) -> str:
    path, hashes = clip
    if not path.exists():
        return "missing"
    return "unrecorded" if not hashes else "" if file_hash(path) in hashes else "damaged"


def verify_store(workspace: Workspace, *, repair: bool = False, forget: bool = False) -> tuple[int, list[str]]:
    store = workspace.store
    files = [
        path
        for part in links.TRACKED
        for path in sorted((store.root / part).rglob("[!.]*.*"))
        if path.suffix in (".json", ".safetensors")
    ]
    faults = {path: "damaged" for path in files if path.is_file() and not _readable(path)}
    unreadable = {path.parent for path in faults}
    clips = [clip for clip_dir in store.clip_dirs() if clip_dir.folder not in unreadable for clip in _clips(clip_dir)]
    found = tqdm(prefetch_map(_fault, clips), "Checking clips", len(clips), delay=2, unit="clip")
    faults |= {path: fault for (path, _), fault in zip(clips, found, strict=True) if fault}
    messages = [f"{path.relative_to(store.root)} is {fault}" for path, fault in faults.items()]
    if repair or forget:
        _set_aside(workspace, [path for path, fault in faults.items() if fault == "damaged"])
    messages += ledger.shortfall(ledger.read(workspace), ledger.held(store))
    if forget:
        _forget(workspace, [path for path in faults if path.suffix == ".mp4" and not path.exists()])
    if messages:
        done = "The next run makes them again." if forget else ledger.PULL
        first = (
            "`gen2balance verify --repair` sets damaged files aside. "
            if "damaged" in faults.values() and not repair and not forget
            else ""
        )
        messages.append(first + done)
    return len(files) + len(clips), messages


def _set_aside(workspace: Workspace, damaged: list[Path]) -> None:
    """Moves files to the store's `damaged` folder, and drops their links, or `dvc pull` would trust its cache's."""
    store = workspace.store
    inodes = {(path.stat().st_dev, path.stat().st_ino) for path in damaged}
    for path in damaged:
        part, *rest = path.relative_to(store.root).parts
        workspace.root.joinpath(links.TRACKED[part], *rest).unlink(missing_ok=True)
        kept = store.root.joinpath("damaged", part, *rest)
        kept.parent.mkdir(parents=True, exist_ok=True)
        path.replace(kept)
    for folder, _, names in os.walk(workspace.home / ".dvc" / "cache") if damaged else ():
        for path in (Path(folder, name) for name in names):
            if (path.stat().st_dev, path.stat().st_ino) in inodes:
                path.unlink()


def _forget(workspace: Workspace, lost: list[Path]) -> None:
    store = workspace.store
    for path in lost:
        clip_dir = ClipDir(store, path.parent.parent.name, path.parent.name)
        store.put(store.root / "forgotten" / str(clip_dir) / path.stem, b"")
        if not path.stem.isdecimal() and path.stem in (
            listed := clip_dir.listed()
        ):  # An imported clip cannot be remade.
            clip_dir.relist([clip for clip in listed if clip != path.stem])
    ledger.write(workspace, ledger.held(store))
