"""The token cache's files. A pack holds a few hundred views, appears whole or not at all, and never changes.

Its first line names its views. Then come the views, all of one size, each followed by a checksum of its name and its
bytes. Planning reads the names without torch.
"""

import errno
import os
import resource
import weakref
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gen2balance.errors import note
from gen2balance.files import names_in, replace
from gen2balance.names import digest

VIEWS_PER_PACK = 256
CHECKSUM_BYTES = 4
MAX_HEADER_BYTES = 2**20
OPEN_FILES = 8192
SUFFIX = ".pack"


def view_name(uid: str, view: int) -> str:
    return f"{uid}.{view}"


def _checksum(name: str, data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(CHECKSUM_BYTES)


class _OpenFile:
    """Closes once no thread is reading it."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


def _most_open_files() -> int:
    """Half of what the process may open, once its limit is raised as far as is allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted // 2


class Packs:
    """The views in one folder, as of the last `refresh`. Any number of jobs may add packs, and any may be deleted.

    Files stay open between reads, since on a network file system each opening is a trip to a server.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._listed: set[str] = set()
        self._places: dict[str, tuple[str, int, int]] = {}
        """For each view: its pack, the length of that pack's first line, and its place in the pack."""
        self._open = lru_cache(_most_open_files())(_OpenFile)
        self.refresh()

    def refresh(self) -> None:
        """Takes in the packs that have come, and forgets those that have gone."""
        packs = {name for name in names_in(self.folder) if name.endswith(SUFFIX)}
        is_growth = self._listed <= packs
        places = self._places if is_growth else {}
        for pack in sorted(packs - self._listed if is_growth else packs):
            with suppress(FileNotFoundError), open(self.folder / pack, "rb") as file:
                header = file.readline(MAX_HEADER_BYTES)
                for place, name in enumerate(header.decode(errors="replace").split()):
                    places[name] = (pack, len(header), place)
        self._places = places
        self._listed = packs

    @property
    def is_empty(self) -> bool:
        return not self._places

    def missing(self, uid: str, views: int) -> list[int]:
        """Those of a clip's first views that no pack holds."""
        return [view for view in range(views) if view_name(uid, view) not in self._places]

    def add(self, views: Mapping[str, bytes]) -> None:
        header = " ".join(views) + "\n"
        parts = [part for name, data in views.items() for part in (data, _checksum(name, data))]
        pack = digest(header) + SUFFIX
        replace(self.folder / pack, b"".join([header.encode(), *parts]))
        self._listed.discard(pack)  # It may replace one whose first line was damaged.
        self.refresh()

    def read(self, name: str, into: memoryview) -> bool:
        """Fills `into` with a view, if it is there and sound. Safe to call from several threads."""
        if not (found := self._places.get(name)):
            return False
        pack, start, place = found
        checksum = bytearray(CHECKSUM_BYTES)
        try:
            file = self._open(self.folder / pack)
            os.preadv(file.descriptor, [into, checksum], start + place * (len(into) + CHECKSUM_BYTES))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            return False
        return checksum == _checksum(name, into)

    def discard(self, name: str) -> None:
        """Gives up the pack of a view that could not be read."""
        found = self._places.get(name)
        if found and (self.folder / found[0]).exists():
            note(f"The cached pack {self.folder / found[0]} is damaged, and its views are being made again.")
            (self.folder / found[0]).unlink(missing_ok=True)
        self._open.cache_clear()
        self.refresh()
