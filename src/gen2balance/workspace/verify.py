"""Checks the store against its records."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from gen2balance.clipdir import ClipDir, clip_dirs, id_of
from gen2balance.files import file_hash
from gen2balance.hardware import prefetch_map
from gen2balance.workspace import ledger
from gen2balance.workspace.adoption import is_intact
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.tracked import TRACKED, is_ours, is_pool


def _clips(clip_dir: ClipDir) -> Iterator[tuple[Path, str | None]]:
    """Each clip that should be in a folder, and the hash recorded for it. A pool's copies need not be there."""
    records = clip_dir.records()
    lost = clip_dir.lost()
    recorded = {*clip_dir.listed(), *records} - {id_of(name) for name in records if name != id_of(name)}
    expected = set() if is_pool(clip_dir.collection) else {name for name in recorded if not {name, id_of(name)} & lost}
    for name in sorted(clip_dir.made() | expected):
        yield clip_dir.path(name), records[name][0]["sha256"] if name in records else None


def _fault(clip: tuple[Path, str | None]) -> str:
    path, sha256 = clip
    if not path.exists():
        return "missing"
    if not sha256:
        return "unrecorded"
    return "" if file_hash(path) == sha256 else "damaged"


def verify_store(workspace: Workspace, *, repair: bool = False, forget: bool = False) -> tuple[int, list[str]]:
    store = workspace.store
    files = [
        path
        for part in TRACKED
        for path in sorted((store.root / part).rglob("[!.]*.*"))
        if path.suffix != ".mp4" and is_ours(str(path.relative_to(store.root)))
    ]
    faults = {path: "damaged" for path in files if path.is_file() and not is_intact(path)}
    unreadable = {path.parent for path in faults}
    clips = [clip for clip_dir in clip_dirs(store) if clip_dir.folder not in unreadable for clip in _clips(clip_dir)]
    found = tqdm(prefetch_map(_fault, clips), "Checking clips", len(clips), delay=2, unit="clip")
    faults |= {path: fault for (path, _), fault in zip(clips, found, strict=True) if fault}
    messages = [f"{path.relative_to(store.root)} is {fault}" for path, fault in faults.items()]
    if repair or forget:
        _set_aside(workspace, [path for path, fault in faults.items() if fault == "damaged"])
    messages += workspace.ledger.only(workspace.owns).shortfall(ledger.held(store))
    if forget:
        _forget(workspace, [path for path in faults if path.suffix == ".mp4" and not path.exists()])
    if messages:
        done = "The next run makes others in their place." if forget else ledger.PULL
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
        workspace.root.joinpath(TRACKED[part], *rest).unlink(missing_ok=True)
        kept = store.root.joinpath("damaged", part, *rest)
        kept.parent.mkdir(parents=True, exist_ok=True)
        path.replace(kept)
    for folder, _, names in os.walk(workspace.home / ".dvc" / "cache") if damaged else ():
        for path in (Path(folder, name) for name in names):
            if (path.stat().st_dev, path.stat().st_ino) in inodes:
                path.unlink()


def _forget(workspace: Workspace, lost: list[Path]) -> None:
    """Retires the ids of lost clips, so that nothing made from one is taken for what is made in its place."""
    store = workspace.store
    for path in lost:
        ClipDir(store, path.parent.parent.name, path.parent.name).give_up(path.stem)
    here = ledger.held(store)
    for folder, count in workspace.ledger.only(workspace.owns).clips.items():  # Those that were never pulled.
        clip_dir = ClipDir(store, *folder.split("/"))
        made = clip_dir.made()
        unmade = [clip for clip in clip_dir.first(count + len(made)) if clip not in made]
        for clip in unmade[: max(0, count - here.clips.get(folder, 0))]:
            clip_dir.give_up(clip)
    replace(ledger.held(store).only(workspace.owns), renames=workspace.ledger.renames).write(workspace.root)
