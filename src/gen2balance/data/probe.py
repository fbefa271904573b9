"""Hashes and checks each file once, and remembers the answer until the file changes."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gen2balance.files import file_hash, replace

MISSING = "the file is missing"


class Facts(NamedTuple):
    sha256: str = ""
    problem: str = ""


class Prober:
    def __init__(self, memory: Path, readable: Iterable[str] = ()) -> None:
        """`readable` holds the hashes of videos that are known to be sound."""
        self.memory = memory
        self.readable = set(readable)
        self.known: dict[str, list[str]] = {}
        self.facts: dict[str, Facts] = {}
        with suppress(OSError, ValueError):
            self.known = json.loads(memory.read_bytes())

    @staticmethod
    def _signature(path: str) -> str:
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def hash(self, path: str) -> str:
        """The hash of any file, such as a model's weights."""
        if self.known.get(path, [""])[0] != (signature := self._signature(path)):
            self.known[path] = [signature, file_hash(path)]
            self._save()
        return self.known[path][1]

    def videos(self, paths: Iterable[str]) -> dict[str, Facts]:
        new = []
        for path in set(paths) - self.facts.keys():
            try:
                known = self.known.get(path, [""])
                if known[0] == self._signature(path):
                    self.facts[path] = Facts(known[1])
                else:
                    new.append(path)
            except OSError as error:
                missing = isinstance(error, FileNotFoundError | NotADirectoryError)
                self.facts[path] = Facts(problem=MISSING if missing else str(error.strerror))
        if new:
            from tqdm import tqdm

            from gen2balance.hardware import prefetch_map

            try:
                found = tqdm(prefetch_map(self._examine, new), "Checking videos", len(new), delay=2, unit="video")
                self.facts.update(zip(new, found, strict=True))
            finally:
                self._save()
        return self.facts

    def _examine(self, path: str) -> Facts:
        from gen2balance import video

        try:
            signature = self._signature(path)
            if not os.path.isfile(path):
                return Facts(problem="it is not a file")
            sha256 = file_hash(path) if os.path.getsize(path) <= video.MAX_BYTES else ""
            if sha256 not in self.readable:
                video.scan(path).read([0], side=16)
        except video.Unreadable as error:
            return Facts(problem=error.reason)
        except OSError as error:
            return Facts(problem=str(error.strerror))
        self.known[path] = [signature, sha256]
        return Facts(sha256)

    def _save(self) -> None:
        replace(self.memory, json.dumps(dict(self.known)))
