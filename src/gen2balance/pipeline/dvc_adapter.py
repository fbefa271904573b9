"""All that is used of DVC beyond its command line. pyproject.toml bounds its version for this file's sake."""

import hashlib
import json
from collections import Counter
from contextlib import closing
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.hashfile.db import get_index
from tqdm import tqdm

from gen2balance.errors import UserError
from gen2balance.files import read_yaml
from gen2balance.hardware import prefetch_map
from gen2balance.workspace import ledger, links
from gen2balance.workspace.folder import Workspace


def verify_remote(workspace: Workspace, name: str | None, *, repair: bool = False) -> tuple[int, list[str]]:
    """Reads back every file that dvc.lock names. DVC itself trusts a remote's index, which a partial push falsifies."""

    lock = workspace.root / "dvc.lock"
    stages = read_yaml(lock)["stages"].values() if lock.exists() else ()
    outs = {
        out["path"]: out["md5"]
        for stage in stages
        for out in stage.get("outs", ())
        if out["path"] in links.TRACKED.values()
    }
    if not outs:
        raise UserError("DVC has versioned nothing yet. Run `dvc repro`, then `dvc push`.")
    checked = 0
    faults = []
    clips = Counter[str]()
    try:
        with Repo(str(workspace.root)) as repo:
            there = repo.cloud.get_remote_odb(name)
            here = repo.cache.local
            for out, index in outs.items():
                listing = _read(there, index)
                files = {entry["relpath"]: entry["md5"] for entry in json.loads(listing or _read(here, index) or "[]")}
                oids = sorted(set(files.values()))
                checks = tqdm(prefetch_map(lambda oid: _state(there, oid), oids, 16), out, len(oids), delay=2)
                states = dict(zip(oids, checks, strict=True))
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
    unversioned = ledger.shortfall({"clips": ledger.read(workspace)["clips"]}, {"clips": clips})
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
