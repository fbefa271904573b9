"""The folders that DVC tracks are disposable hard links to the store. This keeps the two in step."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gen2balance.errors import UserError, bullets, note
from gen2balance.files import check_format, file_hash, link, names_in, read_json, update
from gen2balance.pipeline.workspace import Workspace
from gen2balance.prompts.book import Book, offer
from gen2balance.report.card import dataset_card
from gen2balance.store import Store

VIEWS = {"prompts": "data/prompts", "synthetic": "data/synthetic", "checkpoints": "results/checkpoints"}
LEDGER = "data/ledger.json"
PROFILES = "data/profiles"
FORMAT = 1
PULL = "Run `dvc pull`. If they are lost for good, `gen2balance verify --forget` lets them be made again."

Counts = dict[str, dict[str, int]]


def _entries(folder: Path | str) -> dict[str, os.DirEntry[str]]:
    try:
        return {entry.name: entry for entry in os.scandir(folder) if not entry.name.startswith(".")}
    except FileNotFoundError:
        return {}


def _mirror(source: Path, target: Path, *, replace: bool = False) -> Iterator[Path]:
    """Links what `target` lacks. Gives the files of `source` whose namesakes there differ in size."""
    there = _entries(target)
    if not there and source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    for name, entry in _entries(source).items():
        if entry.is_dir():
            yield from _mirror(source / name, target / name, replace=replace)
        elif name not in there:
            link(os.path.realpath(entry) if entry.is_symlink() else entry.path, f"{target}/{name}")
        elif entry.inode() != there[name].inode() and entry.stat().st_size != there[name].stat().st_size:
            yield source / name
            if replace:
                os.unlink(there[name])
                link(entry.path, there[name].path)


def adopt(workspace: Workspace) -> None:
    """Takes what `dvc pull` brought into the store, so that it counts as made."""
    store = workspace.store
    for part, view in VIEWS.items():
        for file in _mirror(workspace.root / view, store.root / part):
            kept = store.root / "rivals" / part / file.relative_to(workspace.root / view)
            kept = kept.with_name(f"{file_hash(file)[:8]}-{kept.name}")
            if not kept.exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                link(file, kept)
                note(f"{file} was also made in this store, whose own stays in use. The other is kept as {kept}.")


def books(store: Store) -> Iterator[Book]:
    for prompt_set in names_in(store.root / "prompts"):
        for name in names_in(store.root / "prompts" / prompt_set):
            if (book := Book(store, prompt_set, name)).folder.is_dir():
                yield book


def held(store: Store) -> Counts:
    return {
        "prompts": {str(book): count for book in books(store) if (count := len(book))},
        "clips": {str(shelf): count for shelf in store.shelves() if (count := len(shelf.made()))},
    }


def read_ledger(workspace: Workspace) -> Counts:
    """How many prompts and clips were ever made. It is in git, so a clone knows what it has not pulled."""
    path = workspace.root / LEDGER
    saved: dict[str, Any] = read_json(path) if path.exists() else {"format": FORMAT}
    check_format(saved.get("format"), FORMAT, path)
    return {kind: saved.get(kind, {}) for kind in ("prompts", "clips")}


def write_ledger(workspace: Workspace, counts: Counts) -> None:
    update(workspace.root / LEDGER, json.dumps({"format": FORMAT, **counts}, indent=1, sort_keys=True) + "\n")


def shortfall(ledger: Counts, here: Counts) -> list[str]:
    return [
        f"{name}: {here[kind].get(name, 0)} of {count} {kind}"
        for kind, counts in ledger.items()
        for name, count in counts.items()
        if here[kind].get(name, 0) < count
    ]


def offer_profiles(workspace: Workspace) -> None:
    for book in books(workspace.store):
        path = workspace.root / PROFILES / f"{book}.yaml"
        if "." not in book.name and not path.exists() and (profile := book.profile()):
            offer(profile, path)


def publish(workspace: Workspace, *, whole: bool = False) -> None:
    """Links everything made into the tracked folders. `whole` refuses to let DVC version a part of it."""
    store = workspace.store
    adopt(workspace)
    for shelf in store.shelves():
        shelf.pack()
    for part, view in VIEWS.items():
        (workspace.root / view).mkdir(parents=True, exist_ok=True)
        list(_mirror(store.root / part, workspace.root / view, replace=True))
    offer_profiles(workspace)
    ledger, here = read_ledger(workspace), held(store)
    write_ledger(
        workspace,
        {kind: ledger[kind] | {k: max(n, ledger[kind].get(k, 0)) for k, n in here[kind].items()} for kind in here},
    )
    if short := shortfall(ledger, here):
        if whole:
            raise UserError(bullets(f"{LEDGER} lists more than is here. {PULL}", short[:20]))
    else:
        update(workspace.root / "data" / "CARD.md", dataset_card(store, here["clips"]))
