"""The folders that DVC tracks are disposable hard links to the store. This keeps the two in step."""

import os
from collections.abc import Iterator
from pathlib import Path

from gen2balance.errors import UserError, bullets, note
from gen2balance.files import file_hash, link, update
from gen2balance.prompts.corrections import offer
from gen2balance.prompts.log import prompt_logs
from gen2balance.report.card import dataset_card
from gen2balance.workspace import ledger
from gen2balance.workspace.folder import Workspace

TRACKED = {"prompts": "data/prompts", "synthetic": "data/synthetic", "checkpoints": "results/checkpoints"}
PROFILES = "data/profiles"


def _inodes(folder: Path) -> dict[str, int]:
    try:
        return {entry.name: entry.inode() for entry in os.scandir(folder)}
    except FileNotFoundError:
        return {}


def _mirror(source: Path, target: Path, *, replace: bool = False) -> Iterator[Path]:
    """Links what `target` lacks. Gives the files of `source` whose namesakes there differ in size."""
    here = _inodes(source)
    there = _inodes(target)
    if here == there:  # Every file is linked already. Two folders never have one inode, so there are none.
        return
    target.mkdir(parents=True, exist_ok=True)
    for entry in os.scandir(source) if here else ():
        name = entry.name
        if name.startswith(".") or there.get(name) == entry.inode():
            continue
        if entry.is_dir():
            yield from _mirror(source / name, target / name, replace=replace)
        elif name not in there:
            link(os.path.realpath(entry) if entry.is_symlink() else entry.path, f"{target}/{name}")
        elif entry.stat().st_size != os.stat(f"{target}/{name}").st_size:
            yield source / name
            if replace:
                os.unlink(target / name)
                link(entry.path, target / name)


def adopt(workspace: Workspace) -> None:
    """Takes what `dvc pull` brought into the store, so that it counts as made."""
    store = workspace.store
    for part, tracked in TRACKED.items():
        for file in _mirror(workspace.root / tracked, store.root / part):
            kept = store.root / "rivals" / part / file.relative_to(workspace.root / tracked)
            kept = kept.with_name(f"{file_hash(file)[:8]}-{kept.name}")
            if not kept.exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                link(file, kept)
                note(f"{file} was also made in this store, whose own stays in use. The other is kept as {kept}.")


def open_workspace() -> Workspace:
    """The workspace around the current folder, with whatever has been pulled counted as made."""
    workspace = Workspace.around(Path.cwd())
    adopt(workspace)
    return workspace


def offer_profiles(workspace: Workspace) -> None:
    for prompt_log in prompt_logs(workspace.store):
        path = workspace.root / PROFILES / f"{prompt_log}.yaml"
        if "." not in prompt_log.name and not path.exists() and (profile := prompt_log.profile()):
            offer(profile, path)


def link_out(workspace: Workspace) -> None:
    """Fills the tracked folders from the store."""
    for part, tracked in TRACKED.items():
        (workspace.root / tracked).mkdir(parents=True, exist_ok=True)
        list(_mirror(workspace.store.root / part, workspace.root / tracked, replace=True))


def publish(workspace: Workspace, *, whole: bool = False) -> None:
    """Brings the tracked folders, ledger and card up to date. `whole` refuses to let DVC version only a part."""
    store = workspace.store
    store.create()
    adopt(workspace)
    for clip_dir in store.clip_dirs():
        clip_dir.pack()
    link_out(workspace)
    offer_profiles(workspace)
    recorded = ledger.read(workspace)
    here = ledger.held(store)
    ledger.write(workspace, ledger.merged(recorded, here))
    short = ledger.shortfall(recorded, here)
    if not short:
        update(workspace.root / "data" / "CARD.md", dataset_card(store, here["clips"]))
    elif whole:
        raise UserError(bullets(f"{ledger.LEDGER} lists more than is here. {ledger.PULL}", short[:20]))
