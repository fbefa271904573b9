"""Finds the file that a row of a list means."""

import os
import unicodedata
from functools import cache, cached_property
from pathlib import Path

from gen2balance.data import public
from gen2balance.data.entries import Entry
from gen2balance.data.listing import VIDEO, contents
from gen2balance.errors import UserError, some
from gen2balance.files import frame_files, names_in, native_path, path_text
from gen2balance.names import Span


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


class Finder:
    """A path that ends like a video is taken as it is, unless it is a public data set's. Nothing else stands in."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._names = cache(self._list)

    def _list(self, folder: str) -> dict[str, str]:
        try:
            names = map(path_text, names_in(self.root / native_path(folder)))
            return {_composed(name): name for name in names}
        except (OSError, ValueError):
            return {}

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """The clips below the root, by name with no ending and by YouTube id."""
        found = contents(self.root)
        index: dict[str, list[str]] = {}
        for path in found.videos + found.frame_folders:
            name = _composed(public.stem(path) if VIDEO.search(path) else path.rpartition("/")[2])
            keys = {name, name.lower() if public.ucf_class(path) else name}
            for key in keys | ({name[:11]} if public.kinetics_cut(path) else set()):
                index.setdefault(key, []).append(path)
        return index

    def __call__(self, entry: Entry) -> Entry:
        """The entry with its path as it is on disk. One that is not found is given back as it came."""
        path = os.path.join(self.root, native_path(entry.path))
        if os.path.isfile(path) or (os.path.isdir(path) and frame_files(path)):
            return entry
        is_public = bool(entry.public_id) or entry.path.startswith("RareAct/")
        if not VIDEO.search(entry.path) and not is_public and (named := self._by_name(entry)):
            return entry._replace(path=named)
        if os.path.exists(path):
            return entry
        if respelt := self._respelt(entry.path):
            return entry._replace(path=respelt)
        return self._public(entry) if is_public else entry

    def _respelt(self, path: str) -> str | None:
        """macOS writes é as two characters, and spreadsheets as one."""
        if path.isascii():
            return None
        found = "/" if path.startswith("/") else ""
        for name in filter(None, path.split("/")):
            on_disk = name if name in (".", "..") else self._names(found).get(_composed(name))
            if on_disk is None:
                return None
            found = os.path.join(found, on_disk)
        return found

    def _by_name(self, entry: Entry) -> str | None:
        """The one video or folder of frames whose path, less any ending, ends like the entry's."""
        wanted = _composed(entry.path.rstrip("/"))
        candidates = self._index.get(wanted.rpartition("/")[2], [])
        bare = {path: _composed(VIDEO.sub("", path)) for path in candidates}
        found = [path for path in candidates if bare[path] == wanted]
        found = found or [path for path in candidates if bare[path].endswith(f"/{wanted}")]
        found = [path for path in found if VIDEO.search(path)] or found
        if len(found) > 1:
            raise UserError(f"In {self.root}, `{entry.path}` may be {some(found)}. Give its path, or set dataset.root.")
        return found[0] if found else None

    def _public(self, entry: Entry) -> Entry:
        """A public clip is found whatever its folder, ending or time stamp. Of two cuts, the listed one is taken."""
        name = public.stem(entry.path)
        if public.ucf_class(entry.path):
            return entry._replace(path=self._index.get(name.lower(), [entry.path])[0])
        if not entry.public_id:
            ending = "/".join(entry.path.split("/")[-2:])
            return entry._replace(path=next((p for p in self._index.get(name, []) if p.endswith(ending)), entry.path))
        wanted = entry.span or public.kinetics_cut(entry.path)
        cuts = {path: public.kinetics_cut(path) for path in self._index.get(entry.public_id, [])}
        if wanted is None:
            if len(set(filter(None, cuts.values()))) > 1:
                raise UserError(f"In {self.root}, `{entry.path}` may be {some(cuts)}. Give its `start` and `end`.")
            return entry._replace(path=next(iter(cuts), entry.path))
        for path, cut in cuts.items():
            if cut == wanted:
                return entry._replace(path=path, span=None)
        for path, cut in cuts.items():
            if cut is None:
                return entry._replace(path=path, span=wanted)
            if cut.start <= wanted.start and wanted.end <= cut.end:
                return entry._replace(path=path, span=Span(wanted.start - cut.start, wanted.end - cut.start))
        return entry

    def unlisted(self, paths: set[str]) -> list[str]:
        """The videos that lie in a folder with a listed one, and are not listed."""
        folders = sorted({os.path.dirname(path) for path in paths})
        beside = (os.path.join(folder, name) for folder in folders for name in self._names(folder).values())
        return [path for path in beside if VIDEO.search(path) and path not in paths]
