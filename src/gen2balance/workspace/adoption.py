"""Takes files that came from elsewhere into the store, so that they count as made. Each is checked first, once."""

import json
import os
from contextlib import suppress
from pathlib import Path

from gen2balance.clipdir import ClipDir, Record, id_of
from gen2balance.errors import UserError, bullets, note
from gen2balance.files import file_hash, link, read_json, replace
from gen2balance.hardware import prefetch_map
from gen2balance.store import RIVAL, Store
from gen2balance.workspace.tracked import DERIVED, inodes, is_ours, looks_same

NAMED = 10


def is_intact(path: Path) -> bool:
    """For any file but a clip, which only its record can vouch for."""
    try:
        if path.suffix == ".safetensors":
            from gen2balance.training import checkpoint

            checkpoint.read(path)
        else:
            read_json(path)
    except UserError:
        return False
    return True


class Adoption:
    """Gives the store the union of its files and those of some folders. Use it as a context manager.

    Whatever order they arrive in, the same files give the same store. Nothing is deleted: a file that is not taken is
    named, and kept in the store's `refused` folder, since DVC empties its folders without asking.
    """

    def __init__(self, store: Store, skipped: frozenset[str] = frozenset()) -> None:
        """`skipped` are paths from the store's root that are not to be taken."""
        self.store = store
        self.skipped = skipped
        self.refused: list[str] = []
        self._memory = store.cache / "hashes.json"
        self._hashes: dict[str, str] | None = None
        self._learned = False

    def __enter__(self) -> "Adoption":
        return self

    def __exit__(self, *_: object) -> None:
        if self._learned:
            replace(self._memory, json.dumps(self._hashes))
        if self.refused:
            more = [f"and {len(self.refused) - NAMED:,} more"] if len(self.refused) > NAMED else []
            title = f"These files are not used. Each is kept under {self.store.root / 'refused'}:"
            note(bullets(title, self.refused[:NAMED] + more))

    def _hash(self, file: Path) -> str:
        """For a file that stays where it is without being a link to the store's, and so is met by every command."""
        if self._hashes is None:
            self._hashes = {}
            with suppress(OSError, ValueError):
                self._hashes = json.loads(self._memory.read_bytes())
        status = file.stat()
        signature = f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
        if signature not in self._hashes:
            self._hashes[signature] = file_hash(file)
            self._learned = True
        return self._hashes[signature]

    def take(self, folder: Path, path: str) -> None:
        """`path` is where the folder's content belongs, from the store's root."""
        there = inodes(folder)
        here = inodes(self.store.root / path)
        if there == here:
            return
        files = []
        for name in sorted(name for name, inode in there.items() if here.get(name) != inode):
            if (folder / name).is_dir():
                self.take(folder / name, f"{path}/{name}")
            elif f"{path}/{name}" in self.skipped or f"{path}/{name}" in DERIVED or not (folder / name).exists():
                continue
            elif not is_ours(f"{path}/{name}"):
                self._refuse(folder / name, path, "is no file of the store")
            elif name not in here or not looks_same(folder / name, self.store.root / path / name):
                files.append(folder / name)
        clips = [file for file in files if file.suffix == ".mp4"]
        others = [file for file in files if file.suffix != ".mp4" and self._is_new(file, path)]
        if clips or any(file.name.startswith("records-") for file in others):
            self._take_clips(ClipDir(self.store, *path.split("/")[1:]), clips, others)
        else:
            for file in others:
                self._take_file(file, path)

    def _is_new(self, file: Path, path: str) -> bool:
        held = self.store.root / path / file.name
        if held.exists() and self._hash(held) == self._hash(file):
            return False
        if not is_intact(file):
            self._refuse(file, path, "is damaged")
            return False
        return True

    def _take_clips(self, clip_dir: ClipDir, clips: list[Path], others: list[Path]) -> None:
        """Rivals get their names before their records are taken, so that a kill leaves no bare id with two contents."""
        path = f"synthetic/{clip_dir}"
        arriving: list[Record] = [r for file in others if file.name.startswith("records-") for r in read_json(file)]
        clip_dir.separate_rivals(arriving)
        for file in others:
            self._take_file(file, path)
        names = {(id_of(name), records[0]["sha256"]): name for name, records in clip_dir.records().items()}
        taken = set(map(id_of, clip_dir.made()))
        new = [file for file in clips if id_of(file.stem) not in taken]
        hashes = dict(zip(new, prefetch_map(file_hash, new), strict=True))
        for file in clips:
            name = names.get((id_of(file.stem), hashes.get(file) or self._hash(file)))
            if name:
                self._link(file, clip_dir.path(name))
            else:
                self._refuse(file, path, "does not match a record, so it is damaged or only partly copied")

    def _take_file(self, file: Path, path: str) -> None:
        """Of two files with one name, the one with the lower hash keeps the name, and the other gets its hash added."""
        held = self.store.root / path / file.name
        if not held.exists():
            self._link(file, held)
            return
        loser = max(file, held, key=self._hash)
        kept = held.with_stem(f"{held.stem}{RIVAL}{self._hash(loser)[:8]}")
        if held.parent.name == "revisions" and not kept.exists():
            model = read_json(held)["model"]
            note(f"Two clones pinned {model} to different commits. All now use one, and retrain what used the model.")
        self._link(loser, kept)
        if loser == held:
            with self.store.scratch() as temporary:
                self._link(file, temporary)
                temporary.replace(held)

    def _refuse(self, file: Path, path: str, reason: str) -> None:
        self.refused.append(f"{file} {reason}")
        self._link(file, self.store.root / "refused" / path / f"{self._hash(file)[:8]}-{file.name}")

    @staticmethod
    def _link(file: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        link(os.path.realpath(file), target)
