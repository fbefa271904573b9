"""Brings a store of an earlier format up to date. No clip is changed, and it can be run again after a kill."""

import tempfile
from pathlib import Path

from gen2balance.clipdir import clip_dirs, id_of
from gen2balance.files import link, names_in
from gen2balance.store import FORMAT, Store
from gen2balance.workspace.adoption import Adoption


def migrate(store: Store) -> None:
    if store.format() == FORMAT:
        return
    with store.claim("migration"):
        _take_rivals(store)
        for clip_dir in clip_dirs(store):
            clip_dir.separate_rivals()
            made = clip_dir.made()
            given_up = {*names_in(store.root / "forgotten" / str(clip_dir)), *map(id_of, made)}
            for name in clip_dir.records().keys() - made:
                if id_of(name) in given_up:  # It was lost, and perhaps made again.
                    clip_dir.give_up(name)
        store.mark_format()


def _take_rivals(store: Store) -> None:
    """Format 1 set another clone's version of a file aside, as `rivals/FOLDER/HASH-NAME`."""
    rivals = store.root / "rivals"
    with Adoption(store) as adoption:
        for file in sorted(path for path in rivals.rglob("*-*") if path.is_file()):
            (store.root / "tmp").mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=store.root / "tmp") as folder:
                link(file, Path(folder, file.name.partition("-")[2]))
                adoption.take(Path(folder), str(file.parent.relative_to(rivals)))
