"""A renamed class keeps the folders of its old name. The ledger says which, so no file has to move."""

import shlex
from collections import Counter
from dataclasses import replace

from gen2balance.errors import UserError, bullets
from gen2balance.files import names_in
from gen2balance.names import identity, slug
from gen2balance.workspace.folder import MANIFEST, Workspace


def folder_of(workspace: Workspace, name: str) -> str:
    """The folder of a class, in every prompt set and collection."""
    return workspace.ledger.renames.get(identity(name)) or slug(name)


def _folders_with_work(workspace: Workspace) -> set[str]:
    recorded = [name.partition("/")[2] for name in workspace.ledger.prompts | workspace.ledger.clips]
    for part in ("prompts", "synthetic"):
        root = workspace.store.root / part
        recorded += [name for top in names_in(root) if workspace.owns(top) for name in names_in(root / top)]
    return {name.partition(".")[0] for name in recorded}


def check_renames(workspace: Workspace) -> None:
    """Refuses a new class that holds most of the videos of one that has gone, if anything was made for the old one."""
    folders = {name: folder_of(workspace, name) for name in workspace.manifest.counts}
    for folder, count in Counter(folders.values()).items():
        if count > 1:
            first, second, *_ = (name for name in folders if folders[name] == folder)
            raise UserError(
                f"`{first}` and `{second}` would share their clips, since one was renamed from the other. "
                "To give the renamed one clips of its own, delete its line under `renames` in data/ledger.json."
            )
    before = workspace.saved_manifest.counts
    old_folders = {folder_of(workspace, name) for name in before}
    gone = {name for name in before if folder_of(workspace, name) not in folders.values()}
    new = {name for name in folders if folders[name] not in old_folders}
    if not (gone and new):
        return
    old_class = {clip.sha256: clip.label for clip in workspace.saved_manifest.split("train") if clip.label in gone}
    moved = Counter(
        (old_class[clip.sha256], clip.label)
        for clip in workspace.manifest.split("train")
        if clip.label in new and clip.sha256 in old_class
    )
    worked_on = _folders_with_work(workspace)
    commands = [
        shlex.join(["gen2balance", "rename", *(["--"] if "-" in (old[:1], name[:1]) else []), old, name])
        for (old, name), count in moved.items()
        if 2 * count > before[old] and folder_of(workspace, old) in worked_on
    ]
    if commands:
        advice = f"To make new ones instead, delete {MANIFEST}."
        title = (
            f"A class seems to have been renamed, and its prompts and clips would be made again. {advice} To keep them:"
        )
        raise UserError(bullets(title, commands))


def rename(workspace: Workspace, old: str, new: str) -> None:
    classes = {identity(name) for name in workspace.manifest.counts}
    worked_on = _folders_with_work(workspace)
    folder = folder_of(workspace, old)
    if identity(new) not in classes:
        raise UserError(f"The data set has no class `{new}`. Rename the class in your data first.")
    if folder_of(workspace, new) == folder:
        return
    if identity(old) in classes:
        raise UserError(f"The data set still has the class `{old}`, which needs its prompts and clips.")
    if folder not in worked_on:
        raise UserError(f"Nothing was made for a class `{old}`.")
    if folder_of(workspace, new) in worked_on:
        raise UserError(f"`{new}` has prompts or clips of its own already, which would be left unused.")
    replace(workspace.ledger, renames=workspace.ledger.renames | {identity(new): folder}).write(workspace.root)
