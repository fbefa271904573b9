"""The write-once store. It belongs to neither Snakemake nor DVC, since both delete their outputs."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gen2balance.errors import note
from gen2balance.files import check_format, file_hash, link, names_in, read_json, temporary_path
from gen2balance.names import digest

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 1
LEASE_SECONDS = 120.0


@dataclass(frozen=True)
class Store:
    """A folder of prompts, clips, checkpoints and results, laid out as docs/formats.md says.

    A file appears whole or not at all, and is never overwritten. Any number of jobs may use one store, on any nodes.
    """

    root: Path

    def open(self) -> "Store":
        """Refuses a store of a later format. Writes nothing."""
        marker = self.root / "format.json"
        if marker.exists():
            check_format(read_json(marker).get("format"), FORMAT, marker)
        return self

    def create(self) -> None:
        """Marks a new store with its format."""
        marker = self.root / "format.json"
        if not marker.exists():
            self.put_json(marker, {"format": FORMAT})

    @property
    def cache(self) -> Path:
        """What can be deleted at any time."""
        return self.root / "cache"

    def token_cache(self, key: str) -> Path:
        return self.cache / "tokens" / key

    def checkpoint(self, key: str) -> Path:
        return self.root / "checkpoints" / "models" / f"{key}.safetensors"

    def result(self, key: str) -> Path:
        """Predictions or scores."""
        return self.root / "checkpoints" / "results" / f"{key}.json"

    def scratch(self) -> AbstractContextManager[Path]:
        return temporary_path(self.root / "tmp" / "file")

    def put(self, path: Path, data: bytes) -> None:
        """If the name is taken, the first file stays."""
        with self.scratch() as temporary:
            temporary.write_bytes(data)
            _seal(temporary, path)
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

    def clip_dirs(self, only: str | None = None) -> Iterator["ClipDir"]:
        for collection in [only] if only else names_in(self.root / "synthetic"):
            for name in names_in(self.root / "synthetic" / collection):
                if (clip_dir := ClipDir(self, collection, name)).folder.is_dir():
                    yield clip_dir


def _seal(finished: Path, path: Path) -> None:
    with open(finished, "rb") as file:
        os.fsync(file.fileno())
    finished.chmod(0o444)
    path.parent.mkdir(parents=True, exist_ok=True)


def own_id(index: int) -> str:
    """The id of the clip made from a class's prompt number `index`."""
    return f"{index:06d}"


@cache
def _own_ids(count: int) -> list[str]:
    return [own_id(index) for index in range(count)]


@dataclass(frozen=True)
class ClipDir:
    """The folder of one class in one collection: its clips, their records and their order.

    The order only grows at its end, so the clips for a smaller B are the start of those for a larger one.
    """

    store: Store
    collection: str
    name: str

    def __str__(self) -> str:
        return f"{self.collection}/{self.name}"

    @property
    def folder(self) -> Path:
        return self.store.root / "synthetic" / self.collection / self.name

    @property
    def _loose(self) -> Path:
        return self.store.root / "records" / self.collection / self.name

    def path(self, clip: str) -> Path:
        return self.folder / f"{clip}.mp4"

    def made(self) -> set[str]:
        return {name[:-4] for name in names_in(self.folder) if name.endswith(".mp4")}

    def listed(self) -> list[str]:
        """The start of the class's list, where an import has fixed it."""
        lists = self._lists()
        return read_json(self.folder / lists[-1]) if lists else []

    def _lists(self) -> list[str]:
        return names_in(self.folder, "list-")

    def relist(self, clips: list[str]) -> None:
        if clips != self.listed():
            self.store.put_json(self.folder / f"list-{len(self._lists()):04d}.json", clips)

    def first(self, count: int) -> list[str]:
        """The start of the append-only list of ids, made or not: those listed, and then our own by number."""
        listed = self.listed()
        own = _own_ids(1 << (count + len(listed)).bit_length())  # One list of each size serves all classes.
        if not listed:
            return own[:count]
        taken = set(listed)
        return (listed + [clip for clip in own if clip not in taken])[:count]

    def add(self, clip: str, finished: Path, record: dict[str, Any]) -> None:
        """Records a clip and then commits it, so that no clip is ever without a record."""
        record = {"id": clip, "sha256": file_hash(finished), "time": time.time(), **record}
        _seal(finished, self.path(clip))
        self.store.put_json(self._loose / f"{clip}.{digest(record, 8)}.json", record)
        link(finished, self.path(clip))

    def records(self) -> dict[str, list[dict[str, Any]]]:
        """Each id's records, oldest first. An id has several if it was lost and remade, or made in two clones."""
        found = list(self._loose_records().values())  # First, since `pack` moves records from here to there.
        for name in names_in(self.folder, "records-"):
            found += read_json(self.folder / name)
        records: dict[str, list[dict[str, Any]]] = {}
        for record in sorted(found, key=lambda record: record["time"]):
            if record not in (own := records.setdefault(record["id"], [])):  # Two runs may pack the same record.
                own.append(record)
        return records

    def _loose_records(self) -> dict[str, dict[str, Any]]:
        found = {}
        for name in names_in(self._loose):
            with suppress(FileNotFoundError):
                found[name] = read_json(self._loose / name)
        return found

    def put_records(self, records: Iterable[dict[str, Any]]) -> None:
        if lines := [json.dumps(record, ensure_ascii=False) for record in records]:
            self.store.put(
                self.folder / f"records-{digest(lines, 12)}.json", ("[\n" + ",\n".join(lines) + "\n]\n").encode()
            )

    def pack(self) -> None:
        """Gathers new records into one file beside the clips, which halves the files that DVC tracks."""
        made = self.made() if names_in(self._loose) else set()
        loose = {name: record for name, record in self._loose_records().items() if record["id"] in made}
        self.put_records(loose.values())
        for name in loose:
            (self._loose / name).unlink(missing_ok=True)
