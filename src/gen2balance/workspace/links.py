"""The folders that DVC tracks are disposable hard links to the store. This keeps the two in step."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from gen2balance.clipdir import clip_dirs
from gen2balance.errors import UserError, bullets
from gen2balance.files import link, names_in, update
from gen2balance.names import tag
from gen2balance.report.card import dataset_card
from gen2balance.workspace import ledger, upgrade, video_folder
from gen2balance.workspace.adoption import Adoption
from gen2balance.workspace.collected import collected
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.integrity import changed_clips
from gen2balance.workspace.judgements import Judgements
from gen2balance.workspace.migration import migrate
from gen2balance.workspace.tracked import DERIVED, TRACKED, inodes, is_ours, is_pool, looks_same


def open_workspace() -> Workspace:
    """The workspace around the current folder, with whatever has been pulled or judged counted."""
    workspace = Workspace.around(Path.cwd())
    upgrade.require_current(workspace)
    adopt(workspace)
    return workspace


def adopt(workspace: Workspace, root: Path | None = None) -> None:
    """Takes people's judgements into the store, and the tracked folders of the workspace or of a copy in `root`."""
    store = workspace.store
    if store.root.exists() and not os.access(store.root, os.W_OK):
        raise UserError(
            f"You may not write to the store {store.root}. Its owner can share it with a group of yours: "
            f"`chgrp -R GROUP {store.root} && chmod -R g+rwX {store.root} && chmod g+s {store.root}`."
        )
    judgements = Judgements(workspace)
    judgements.save()  # First, while a bare id still means the clip that the person saw.
    migrate(store)
    with Adoption(store, collected(workspace)) as adoption:
        for part, tracked in TRACKED.items():
            adoption.take((root or workspace.root) / tracked, part)
    if judgements.unstored_verdicts():
        judgements.save()
    arrived = (root or workspace.root) / TRACKED["checkpoints"]
    mark_used(
        workspace, (name.partition(".")[0] for kind in ("models", "results") for name in names_in(arrived / kind))
    )


def _users(workspace: Workspace) -> Path:
    return workspace.store.root / "used" / tag(workspace.settings.dataset.name)


def mark_used(workspace: Workspace, keys: Iterable[str]) -> None:
    """In a store that several projects share, notes the checkpoints and results that are this one's."""
    if workspace.shares_store:
        for key in set(keys) - set(names_in(_users(workspace))):
            workspace.store.put(_users(workspace) / key, b"")


def own_keys(workspace: Workspace) -> set[str] | None:
    """None means all that the store has."""
    return set(names_in(_users(workspace))) if workspace.shares_store else None


def others_keys(workspace: Workspace) -> set[str]:
    own = _users(workspace)
    return {key for name in names_in(own.parent) if name != own.name for key in names_in(own.parent / name)}


def _publishes(workspace: Workspace) -> Callable[[str], bool]:
    """Whether a file or folder, given from the store's root, is this workspace's to share."""
    keys = own_keys(workspace)
    pool = workspace.published_pool()

    def publishes(path: str) -> bool:
        part, top, *rest = path.split("/")
        if part == "checkpoints":
            return keys is None or top == "revisions" or not rest or rest[0].partition(".")[0] in keys
        if part == "synthetic" and is_pool(top) and len(rest) == 2 and not rest[1].startswith("verdicts-"):
            is_shared = rest[1][:-4] in pool if rest[1].endswith(".mp4") else bool(pool)
            return is_shared and workspace.owns(top)
        return workspace.owns(top)

    return publishes


def _link_out(source: Path, target: Path, path: str, publishes: Callable[[str], bool]) -> None:
    """Makes `target` hold exactly what is published of `source`. Adoption has kept whatever else is there."""
    here = inodes(source) if path in TRACKED or publishes(path) else {}
    there = inodes(target)
    if here == there and not (path.count("/") == 2 and is_pool(path.split("/")[1])):
        return
    for name in here.keys() | there.keys():
        inner = f"{path}/{name}"
        if (source / name).is_dir() or (target / name).is_dir():
            _link_out(source / name, target / name, inner, publishes)
            if (target / name).is_dir() and not os.listdir(target / name):
                (target / name).rmdir()
            continue
        wanted = name in here and is_ours(inner) and publishes(inner)
        current = wanted and name in there and (here[name] == there[name] or looks_same(source / name, target / name))
        if name in there and not current and inner not in DERIVED:
            (target / name).unlink(missing_ok=True)
        if wanted and not current:
            target.mkdir(parents=True, exist_ok=True)
            link(source / name, target / name)


def link_out(workspace: Workspace) -> None:
    """Fills the tracked folders from the store. Call `adopt` first."""
    publishes = _publishes(workspace)
    for part, tracked in TRACKED.items():
        (workspace.root / tracked).mkdir(parents=True, exist_ok=True)
        _link_out(workspace.store.root / part, workspace.root / tracked, part, publishes)


def restore_outputs(workspace: Workspace) -> None:
    """Puts back what DVC removed before a stage that was then refused."""
    link_out(workspace)
    held = ledger.held(workspace.store).only(workspace.owns)
    video_folder.describe(workspace, dataset_card(workspace.store, held.clips))


def publish(workspace: Workspace, *, whole: bool = False) -> None:
    """Brings the tracked folders, the views, the ledger and the card up to date.

    `whole` refuses to let DVC version only a part of what was made, or a clip that is not as it was made.
    """
    store = workspace.store
    adopt(workspace)
    store.mark_format()
    for clip_dir in clip_dirs(store):
        clip_dir.pack()
    link_out(workspace)
    Judgements(workspace).show()
    recorded = ledger.Ledger.read(workspace.root).only(lambda _: True)
    here = ledger.held(store).only(workspace.owns)
    (recorded | here).write(workspace.root)
    short = recorded.shortfall(here)
    if not short:
        update(workspace.root / "data" / "CARD.md", dataset_card(store, here.clips))
    if whole and short:
        raise UserError(bullets(f"{ledger.LEDGER} lists more than is here. {ledger.PULL}", short[:20]))
    if whole and (changed := changed_clips(workspace)):
        advice = "`gen2balance verify --repair` sets them aside, and `dvc pull` brings back any that were pushed."
        raise UserError(
            bullets(f"These clips are not as they were made, so nothing is versioned. {advice}", changed[:20])
        )
    if whole:
        video_folder.describe(workspace, dataset_card(store, here.clips))
