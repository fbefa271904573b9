"""The clips of one class in one collection."""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gen2balance.files import file_hash, link, names_in, read_json
from gen2balance.names import digest
from gen2balance.store import RIVAL, Store, seal

Record = dict[str, Any]


def own_id(index: int) -> str:
    """The id of the clip made from a class's prompt number `index`."""
    return f"{index:06d}"


@cache
def _own_ids(count: int) -> list[str]:
    return [own_id(index) for index in range(count)]


def id_of(name: str) -> str:
    return name.partition(RIVAL)[0]


def rival_name(clip: str, sha256: str) -> str:
    return f"{clip}{RIVAL}{sha256[:8]}"


def clip_dirs(store: Store, collection: str | None = None) -> list["ClipDir"]:
    collections = [collection] if collection else names_in(store.root / "synthetic")
    found = (ClipDir(store, own, name) for own in collections for name in names_in(store.root / "synthetic" / own))
    return [clip_dir for clip_dir in found if clip_dir.folder.is_dir()]


@dataclass(frozen=True)
class ClipDir:
    """The folder of one class in one collection: its clips, their records and their order.

    A clip's name stands for one content for good, so keys, caches and verdicts can go by it without reading the clip.
    It is the clip's id, unless two clones made that id: then each is named `ID~HASH`, and the bare id is not used
    again. Nor is the id of a clip that was given up. The order depends only on the files that are here, so clones with
    the same files agree on it, and the clips for a smaller B are the start of those for a larger one.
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

    def lost(self) -> set[str]:
        """The clips that were given up. One that turns up again counts as made all the same."""
        return {name.removeprefix("lost-").removesuffix(".json") for name in names_in(self.folder, "lost-")}

    def give_up(self, clip: str) -> None:
        self.store.put_json(self.folder / f"lost-{clip}.json", {})

    def is_taken(self, clip: str) -> bool:
        """Whether an id has been made, under any name."""
        return any(id_of(name[:-4]) == clip for name in names_in(self.folder, clip) if name.endswith(".mp4"))

    def name_of(self, clip: str, sha256: str) -> str:
        """What the clip with this id and content is called now."""
        return rival_name(clip, sha256) if names_in(self.folder, clip + RIVAL) else clip

    # The order.

    def listed(self) -> list[str]:
        """The start of the class's list, where an import has fixed it."""
        lists = [name for name in names_in(self.folder, "list-") if RIVAL not in name]
        return read_json(self.folder / lists[-1]) if lists else []

    def relist(self, clips: list[str]) -> None:
        if clips != self.listed():
            self.store.put_json(self.folder / f"list-{len(names_in(self.folder, 'list-')):04d}.json", clips)

    def first(self, count: int, weights: str | None = None) -> list[str]:
        """The names of the first clips, made or not: those that an import listed, and then our own by number.

        If `weights` is given, clips that other weights made are passed over.
        """
        listing = "/".join(names_in(self.folder))
        if not weights and not any(mark in listing for mark in (RIVAL, "list-", "lost-")):
            return _own_ids(1 << count.bit_length())[:count]  # One list of each size serves all classes.
        made = self.made()
        replaced: dict[str, list[str]] = {clip: [] for clip in map(id_of, self.lost()) if clip not in made}
        if weights or RIVAL in listing:
            replaced |= self._usable(made, weights)
        listed = self.listed()
        listed += sorted({clip for clip in map(id_of, made) if not clip.isdecimal()} - set(listed))
        own = _own_ids(1 << (count + len(listed) + len(replaced)).bit_length())
        return [name for clip in dict.fromkeys(listed + own) for name in replaced.get(clip, [clip])][:count]

    def _usable(self, made: set[str], weights: str | None) -> dict[str, list[str]]:
        """The clips to use for each recorded id. Two with one prompt and seed look alike, so one is used."""
        lost = self.lost()
        usable: dict[str, dict[object, str]] = {}
        for name, (record, *_) in sorted(self.records().items()):
            own = usable.setdefault(id_of(name), {})
            is_lost = name not in made and (name in lost or id_of(name) in lost)
            if not is_lost and (not weights or record.get("weights") in (None, weights)):
                own.setdefault((record.get("prompt"), record.get("seed")), name)
        return {clip: list(names.values()) for clip, names in usable.items()}

    # Adding clips.

    def add(self, clip: str, finished: Path, record: Record) -> None:
        """Records a clip and then commits it, so that no clip is ever without a record. Hold the id's lease."""
        record = {"id": clip, "sha256": file_hash(finished), "time": time.time(), **record}
        seal(finished, self.path(clip))
        taken = self.is_taken(clip)  # A pull may have brought this id while it was being rendered.
        for unfinished in () if taken else names_in(self._loose, f"{clip}."):
            (self._loose / unfinished).unlink()  # A job was killed between this record and its clip.
        self.store.put_json(self._loose / f"{clip}.{digest(record, 8)}.json", record)
        if not taken:
            link(finished, self.path(clip))
        if taken or file_hash(self.path(clip)) != record["sha256"]:
            self.separate_rivals()
            link(finished, self.path(self.name_of(clip, record["sha256"])))

    def separate_rivals(self, arriving: Iterable[Record] = ()) -> None:
        """Renames each clip whose id has, or is about to have, a record of another content."""
        for name in self.records(arriving):
            plain = self.path(id_of(name))
            if RIVAL in name and plain.exists():
                link(plain, self.path(rival_name(id_of(name), file_hash(plain))))
                plain.unlink(missing_ok=True)

    # Records.

    def records(self, arriving: Iterable[Record] = ()) -> dict[str, list[Record]]:
        """Each clip's records by its name, oldest first. It has several if two clones made the very same bytes."""
        found = [*self._loose_records().values(), *arriving]  # First, since `pack` moves records from here to there.
        names = names_in(self.folder)
        for name in names:
            if name.startswith("records-"):
                found += read_json(self.folder / name)
        contents: dict[str, dict[str, list[Record]]] = {}
        for record in sorted(found, key=lambda record: record["time"]):
            own = contents.setdefault(record["id"], {}).setdefault(record["sha256"], [])
            if record not in own:  # Two runs may pack the same record.
                own.append(record)
        renamed = {id_of(name) for name in names if RIVAL in name}
        return {
            rival_name(clip, sha256) if len(versions) > 1 or clip in renamed else clip: own
            for clip, versions in contents.items()
            for sha256, own in versions.items()
        }

    def _loose_records(self) -> dict[str, Record]:
        found = {}
        for name in names_in(self._loose):
            with suppress(FileNotFoundError):
                found[name] = read_json(self._loose / name)
        return found

    def put_records(self, records: Iterable[Record]) -> None:
        lines = [json.dumps(record, ensure_ascii=False) for record in records]
        if lines:
            text = "[\n" + ",\n".join(lines) + "\n]\n"
            self.store.put(self.folder / f"records-{digest(lines, 12)}.json", text.encode())

    def pack(self) -> None:
        """Gathers new records into one file beside the clips, which halves the files that DVC tracks."""
        if not names_in(self._loose):
            return
        made = self.made()
        loose = {
            name: record
            for name, record in self._loose_records().items()
            if record["id"] in made or rival_name(record["id"], record["sha256"]) in made
        }
        self.put_records(loose.values())
        for name in loose:
            with suppress(FileNotFoundError):
                os.unlink(self._loose / name)
