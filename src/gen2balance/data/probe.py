"""Hashes and checks each file once, and remembers the answer until the file changes."""

import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gen2balance.data.sources import colours
from gen2balance.files import file_hash, frame_files, replace
from gen2balance.names import digest

MISSING = "the file is missing"


class Facts(NamedTuple):
    sha256: str = ""
    problem: str = ""
    seconds: float = 0.0
    colours: str = ""
    """Those of the first frame."""
    damaged: tuple[float, float] | None = None
    """The seconds between which packets do not decode."""


def as_shown(sha256: str) -> str:
    """The hash of a file that is not shown as it is stored. Nothing that format 1 made from it is then used."""
    return digest([sha256, "as shown"], 64)


def _signature(path: str) -> str:
    """Changes when the file does. Of a folder's frames, only the first and the last are looked at."""
    statuses = [os.stat(path)]
    if stat.S_ISDIR(statuses[0].st_mode):
        frames = frame_files(path)
        statuses += [os.stat(os.path.join(path, name)) for name in frames[:1] + frames[-1:]]
    return " ".join(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" for status in statuses)


class Prober:
    def __init__(self, memory: Path) -> None:
        self.memory = memory
        self.known: dict[str, list[Any]] = {}
        """By path: its signature, and then its hash alone or all its facts."""
        self.facts: dict[str, Facts] = {}
        with suppress(OSError, ValueError):
            self.known = json.loads(memory.read_bytes())

    def hash(self, path: str) -> str:
        """The hash of any file, such as a model's weights."""
        if self.known.get(path, [""])[0] != (signature := _signature(path)):
            self.known[path] = [signature, file_hash(path)]
            self._save()
        return self.known[path][1]

    def videos(self, paths: Iterable[str]) -> dict[str, Facts]:
        new = []
        for path in set(paths) - self.facts.keys():
            try:
                signature, *facts = self.known.get(path, [""])
                if signature == _signature(path) and len(facts) == len(Facts._fields):
                    self.facts[path] = Facts(*facts)
                else:
                    new.append(path)
            except OSError as error:
                missing = isinstance(error, FileNotFoundError | NotADirectoryError)
                self.facts[path] = Facts(problem=MISSING if missing else str(error.strerror))
            except ValueError:  # A null byte.
                self.facts[path] = Facts(problem=MISSING)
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
            signature = _signature(path)
            if not (os.path.isfile(path) or os.path.isdir(path)):
                return Facts(problem="it is not a file")
            seen = video.inspect(path)
            if os.path.isdir(path):
                sha256 = digest([file_hash(os.path.join(path, name)) for name in frame_files(path)], 64)
            else:
                sha256 = file_hash(path) if seen.is_plain else as_shown(file_hash(path))
        except video.Unreadable as error:
            return Facts(problem=error.reason)
        except OSError as error:
            return Facts(problem=str(error.strerror))
        facts = Facts(sha256, "", round(seen.seconds, 4), colours(seen.thumbnail), seen.damaged)
        self.known[path] = [signature, *facts]
        return facts

    def _save(self) -> None:
        replace(self.memory, json.dumps(dict(self.known)))
