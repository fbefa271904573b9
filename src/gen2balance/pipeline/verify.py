"""`gen2balance verify`: the store, or a DVC remote, against the records."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gen2balance.device import ahead
from gen2balance.errors import UserError
from gen2balance.files import file_hash, names_in, read_json, read_yaml
from gen2balance.pipeline import sharing
from gen2balance.pipeline.workspace import Workspace
from gen2balance.store import Shelf
from gen2balance.training import checkpoint


def _readable(path: Path) -> bool:
    try:
        checkpoint.read(path) if path.suffix == ".safetensors" else read_json(path)
    except UserError:
        return False
    return True


def _clips(shelf: Shelf) -> Iterator[tuple[Path, set[str]]]:
    """Each clip that should be on a shelf, and the hashes recorded for it."""
    records = shelf.records()
    forgotten = set(names_in(shelf.store.root / "forgotten" / str(shelf)))
    for clip in sorted(shelf.made() | set(shelf.listed()) | (records.keys() - forgotten)):
        yield shelf.path(clip), {record["sha256"] for record in records.get(clip, ())}


def _fault(clip: tuple[Path, set[str]]) -> str:
    path, hashes = clip
    if not path.exists():
        return "missing"
    return "unrecorded" if not hashes else "" if file_hash(path) in hashes else "damaged"


def local(workspace: Workspace, *, repair: bool = False, forget: bool = False) -> tuple[int, list[str]]:
    sharing.adopt(workspace)
    store = workspace.store
    files = [
        path
        for part in sharing.VIEWS
        for path in sorted((store.root / part).rglob("[!.]*.*"))
        if path.suffix in (".json", ".safetensors")
    ]
    faults = {path: "damaged" for path in files if path.is_file() and not _readable(path)}
    unreadable = {path.parent for path in faults}
    clips = [clip for shelf in store.shelves() if shelf.folder not in unreadable for clip in _clips(shelf)]
    found = tqdm(ahead(_fault, clips), "Checking clips", len(clips), delay=2, unit="clip")
    faults |= {path: fault for (path, _), fault in zip(clips, found, strict=True) if fault}
    messages = [f"{path.relative_to(store.root)} is {fault}" for path, fault in faults.items()]
    if repair or forget:
        _set_aside(workspace, [path for path, fault in faults.items() if fault == "damaged"])
    messages += sharing.shortfall(sharing.read_ledger(workspace), sharing.held(store))
    if forget:
        _forget(workspace, [path for path in faults if path.suffix == ".mp4" and not path.exists()])
    if messages:
        done = "The next run makes them again." if forget else sharing.PULL
        first = (
            "`gen2balance verify --repair` sets damaged files aside. "
            if "damaged" in faults.values() and not repair and not forget
            else ""
        )
        messages.append(first + done)
    return len(files) + len(clips), messages


def _set_aside(workspace: Workspace, damaged: list[Path]) -> None:
    """Moves files to the store's `damaged` folder, and drops their links, or `dvc pull` would trust its cache's."""
    store, inodes = workspace.store, {(path.stat().st_dev, path.stat().st_ino) for path in damaged}
    for path in damaged:
        part, *rest = path.relative_to(store.root).parts
        workspace.root.joinpath(sharing.VIEWS[part], *rest).unlink(missing_ok=True)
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
        shelf = Shelf(store, path.parent.parent.name, path.parent.name)
        store.put(store.root / "forgotten" / str(shelf) / path.stem, b"")
        if not path.stem.isdecimal() and path.stem in (listed := shelf.listed()):  # An imported clip cannot be remade.
            shelf.relist([clip for clip in listed if clip != path.stem])
    sharing.write_ledger(workspace, sharing.held(store))


def remote(workspace: Workspace, name: str | None, *, repair: bool = False) -> tuple[int, list[str]]:
    """Reads back every file that dvc.lock names. DVC itself trusts a remote's index, which a partial push falsifies."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc_data.hashfile.db import get_index

    lock = workspace.root / "dvc.lock"
    stages = read_yaml(lock)["stages"].values() if lock.exists() else ()
    outs = {
        out["path"]: out["md5"]
        for stage in stages
        for out in stage.get("outs", ())
        if out["path"] in sharing.VIEWS.values()
    }
    if not outs:
        raise UserError("DVC has versioned nothing yet. Run `dvc repro`, then `dvc push`.")
    checked, faults, clips = 0, [], Counter[str]()
    try:
        with Repo(str(workspace.root)) as repo:
            there, here = repo.cloud.get_remote_odb(name), repo.cache.local
            for out, index in outs.items():
                listing = _read(there, index)
                files = {entry["relpath"]: entry["md5"] for entry in json.loads(listing or _read(here, index) or "[]")}
                oids = sorted(set(files.values()))
                states = dict(
                    zip(
                        oids,
                        tqdm(ahead(lambda oid: _state(there, oid), oids, 16), out, len(oids), delay=2),
                        strict=True,
                    )
                )
                found = [f"{out}/{path} is {states[oid]} on the remote" for path, oid in files.items() if states[oid]]
                if repair and found:
                    for oid in [*(oid for oid in oids if states[oid] == "damaged" and not _state(here, oid)), index]:
                        if there.exists(oid) and here.exists(oid):
                            there.delete(oid)
                    with closing(get_index(there)) as remembered:
                        remembered.clear()
                faults += found if listing else [f"{out} has not been pushed", *found[:20]]
                checked += len(files)
                clips.update(path.rpartition("/")[0] for path in files if path.endswith(".mp4"))
    except DvcException as error:
        raise UserError(f"DVC: {error}") from None
    unversioned = sharing.shortfall({"clips": sharing.read_ledger(workspace)["clips"]}, {"clips": clips})
    if faults:
        faults.append(
            "Now run `dvc push`." if repair else "Run `gen2balance verify --remote --repair`, then `dvc push`."
        )
    return checked, faults + [f"dvc.lock has only {line}; run `dvc repro`" for line in unversioned]


def _read(objects: Any, oid: str) -> bytes | None:
    try:
        return objects.fs.cat_file(objects.oid_to_path(oid))
    except FileNotFoundError:
        return None


def _state(objects: Any, oid: str) -> str:
    data = _read(objects, oid)
    return (
        "missing" if data is None else "" if hashlib.md5(data, usedforsecurity=False).hexdigest() == oid else "damaged"
    )
