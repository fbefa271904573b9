"""The write-once store. It belongs to neither Snakemake nor DVC, since both delete their outputs."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gen2balance.errors import note
from gen2balance.files import check_format, link, names_in, read_json, replace, temporary_path
from gen2balance.names import digest

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 2
LEASE_SECONDS = 120.0
RIVAL = "~"
"""Joins a name to the start of a hash, where clones have made different files under that name."""


@dataclass(frozen=True)
class Store:
    """A folder of prompts, clips, checkpoints and results, laid out as docs/formats.md says.

    A file appears whole or not at all, and its content is never overwritten. Any number of jobs may use one store, on
    any nodes.
    """

    root: Path

    def open(self) -> "Store":
        """Refuses a store of a later format. Writes nothing."""
        check_format(self.format(), FORMAT, self.root / "format.json")
        if self.root.exists() and self.root.stat().st_mode & stat.S_IWGRP:
            os.umask(os.umask(0o077) & ~stat.S_IRWXG)  # A store that its group may write to stays so.
        return self

    def format(self) -> int:
        marker = self.root / "format.json"
        return read_json(marker).get("format") if marker.exists() else FORMAT

    def mark_format(self) -> None:
        """For a new store, or one that has just been migrated."""
        marker = self.root / "format.json"
        if not marker.exists() or self.format() != FORMAT:
            replace(marker, json.dumps({"format": FORMAT}))

    @property
    def cache(self) -> Path:
        """What can be deleted at any time."""
        return self.root / "cache"

    def token_cache(self, key: str) -> Path:
        return self.cache / "tokens" / key

    @property
    def compiled(self) -> Path:
        """torch.compile's cache, which all jobs share."""
        return self.cache / "compiled"

    @property
    def model_copies(self) -> Path:
        """Generators' weights in bf16, which jobs load in place of larger originals."""
        return self.cache / "models"

    def checkpoint(self, key: str) -> Path:
        return self.root / "checkpoints" / "models" / f"{key}.safetensors"

    def result(self, key: str) -> Path:
        """Predictions or scores."""
        return self.root / "checkpoints" / "results" / f"{key}.json"

    def rejected(self, folder: str, clip: str) -> Path:
        """The seeds that gave a bad clip, for a clip of COLLECTION/CLASS."""
        return self.root / "rejected" / folder / clip

    def scratch(self) -> AbstractContextManager[Path]:
        return temporary_path(self.root / "tmp" / "file")

    def put(self, path: Path, data: bytes) -> None:
        """If the name is taken, the first file stays."""
        with self.scratch() as temporary:
            temporary.write_bytes(data)
            seal(temporary, path)
            link(temporary, path)

    def put_json(self, path: Path, value: object) -> None:
        self.put(path, json.dumps(value, indent=1, ensure_ascii=False).encode())

    def lease(self, *names: str) -> "BaseFileLock":
        """A claim on some work that holds across nodes, and lapses when its holder dies."""
        from filelock import SoftFileLease

        return SoftFileLease(self.root / "claims" / digest(names), lease_duration=LEASE_SECONDS, thread_local=False)

    @contextmanager
    def claim(self, *names: str) -> Iterator[None]:
        from filelock import Timeout

        lease = self.lease(*names)
        try:
            lease.acquire(timeout=2)
        except Timeout:
            note(f"Waiting for another job that is working on {' '.join(names)}.")
            lease.acquire(poll_interval=0.5)
        try:
            yield
        finally:
            lease.release()

    @contextmanager
    def running(self, run: str, token_caches: list[str]) -> Iterator[None]:
        """Tells other processes that a run is under way, and which token caches they must leave to it."""
        with self.lease("run", run):
            self.put_json(self.root / "runs" / run, token_caches)
            try:
                yield
            finally:
                (self.root / "runs" / run).unlink(missing_ok=True)

    def live_runs(self) -> dict[str, list[str]]:
        """Each run that is under way, with its token caches."""
        from filelock import Timeout

        live = {}
        for run in names_in(self.root / "runs"):
            try:
                with self.lease("run", run).acquire(blocking=False):
                    (self.root / "runs" / run).unlink(missing_ok=True)  # It was killed.
            except Timeout:
                if (self.root / "runs" / run).exists():
                    live[run] = read_json(self.root / "runs" / run)
        return live


class Space(NamedTuple):
    bytes: int
    files: int | None
    """None where the file system has no fixed number of inodes."""


def free_space(folder: Path) -> Space:
    """On the disk where a folder is, or would be made. A quota may allow less."""
    found = os.statvfs(next(path for path in (folder, *folder.absolute().parents) if path.exists()))
    return Space(found.f_bavail * found.f_frsize, found.f_favail if found.f_files else None)


def seal(finished: Path, path: Path) -> None:
    """Readies a file to be linked to `path`."""
    with open(finished, "rb") as file:
        os.fsync(file.fileno())
    finished.chmod(0o444)
    path.parent.mkdir(parents=True, exist_ok=True)
