"""Pushing to a DVC remote so that it ends complete, and reading it back."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from gen2balance.clipdir import ClipDir, clip_dirs, id_of
from gen2balance.errors import UserError, bullets
from gen2balance.files import file_hash, read_text
from gen2balance.hardware import prefetch_map
from gen2balance.pipeline.dvc_adapter import Objects, has_default_remote, open_objects, versioned_folders
from gen2balance.workspace import links
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.tracked import TRACKED, is_pool


def _versioned(workspace: Workspace) -> dict[str, str]:
    lock = workspace.root / "dvc.lock"
    folders = versioned_folders(read_text(lock)) if lock.exists() else {}
    if not folders:
        raise UserError("DVC has versioned nothing yet. Run `dvc repro`, then `gen2balance push`.")
    return folders


def _unversioned(workspace: Workspace, listings: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The prompts, clips and judgements that are tracked, but that dvc.lock does not have."""
    found = []
    for tracked in (TRACKED["prompts"], TRACKED["synthetic"]):
        folder = workspace.root / tracked
        files = (str(path.relative_to(folder)) for path in folder.rglob("[!.]*.*") if path.suffix in (".mp4", ".json"))
        found += [f"{tracked}/{file}" for file in files if file not in listings.get(tracked, {})]
    return sorted(found)


def push(workspace: Workspace, remote: str | None) -> int:
    """Gives the number of files that the remote now holds for dvc.lock."""
    links.publish(workspace, whole=True)
    folders = _versioned(workspace)
    with open_objects(workspace.root, remote) as objects:
        listings = {folder: objects.listing(oid) or {} for folder, oid in folders.items()}
        if unversioned := _unversioned(workspace, listings):
            title = f"{len(unversioned):,} files are not versioned yet. Run `dvc repro` or `dvc repro clips` first:"
            raise UserError(bullets(title, unversioned[:5]))
        files = {f"{folder}/{path}": oid for folder, listing in listings.items() for path, oid in listing.items()}
        lacking = objects.send(files.values())
        if lacking:
            title = (
                "These files are not on the remote, and could not be sent from DVC's cache. Run `dvc repro --force`:"
            )
            raise UserError(bullets(title, [path for path, oid in files.items() if oid in lacking][:20]))
        objects.push()
    return len(files)


def unpushed_clips(workspace: Workspace) -> int:
    """How many of this project's generated clips the default remote lacks, whether or not DVC has versioned them."""
    folders = [own for own in clip_dirs(workspace.store) if workspace.owns(own.collection)]
    clips = [f"{own}/{name}.mp4" for own in folders if not is_pool(own.collection) for name in own.made()]
    lock = workspace.root / "dvc.lock"
    index = versioned_folders(read_text(lock)).get(TRACKED["synthetic"]) if lock.exists() else None
    if not clips or not index or not has_default_remote(workspace.root):
        return len(clips)
    with open_objects(workspace.root, None) as objects:
        listing = objects.listing(index) or {}
        unsent = objects.unsent(listing[clip] for clip in clips if clip in listing)
    return sum(clip not in listing or listing[clip] in unsent for clip in clips)


def _fault(objects: Objects, oid: str, recorded: set[str] | None) -> str:
    data = objects.read_remote(oid)
    if data is None:
        return "missing"
    if hashlib.md5(data, usedforsecurity=False).hexdigest() != oid:
        return "damaged"
    return "not the clip that was recorded" if recorded and hashlib.sha256(data).hexdigest() not in recorded else ""


def _recorded_hashes(folders: list[ClipDir]) -> dict[str, set[str]]:
    hashes: dict[str, set[str]] = {}
    for clip_dir in folders:
        for name, records in clip_dir.records().items():
            for path in {f"{clip_dir}/{name}.mp4", f"{clip_dir}/{id_of(name)}.mp4"}:
                hashes.setdefault(path, set()).add(records[0]["sha256"])
    return hashes


def _is_whole(path: Path, oid: str) -> bool:
    return path.exists() and file_hash(path, "md5") == oid


def verify_remote(workspace: Workspace, remote: str | None, *, repair: bool = False) -> tuple[int, list[str]]:
    """Reads back every file that dvc.lock names. `repair` deletes a damaged copy if DVC's cache has a sound one."""
    recorded = _recorded_hashes(clip_dirs(workspace.store))
    faults = []
    listings = {}
    with open_objects(workspace.root, remote) as objects:
        for folder, index in _versioned(workspace).items():
            listing = listings[folder] = objects.listing(index) or {}
            checks = prefetch_map(lambda file: _fault(objects, file[1], recorded.get(file[0])), listing.items(), 16)
            states = dict(zip(listing, tqdm(checks, folder, len(listing), delay=2), strict=True))
            found = [f"{folder}/{path} is {state} on the remote" for path, state in states.items() if state]
            faults += found if objects.read_remote(index) else [f"{folder} has not been pushed", *found[:20]]
            for path, oid in listing.items():
                if repair and states[path] == "damaged" and _is_whole(objects.cached(oid), oid):
                    objects.delete_remote(oid)
            if repair and found:
                objects.delete_remote(index)
                objects.distrust_index()
    if any("was recorded" in fault for fault in faults):
        faults.append("Run `gen2balance verify --repair` and `dvc repro`, so that the sound clips are versioned.")
    if faults:
        first = (
            ""
            if repair or not any("damaged" in fault for fault in faults)
            else "`gen2balance verify --remote --repair` and "
        )
        faults.append(f"Run {first}`gen2balance push`.")
    faults += [f"{path} is not in dvc.lock; run `dvc repro`" for path in _unversioned(workspace, listings)[:20]]
    return sum(map(len, listings.values())), faults
