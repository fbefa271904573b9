"""From a setting that names a folder or a list, to entries whose videos have been found and opened."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from gen2balance.config import Dataset
from gen2balance.data import labels, public
from gen2balance.data.annotations import list_files, read_list
from gen2balance.data.entries import MAX_CLASSES, Entry
from gen2balance.data.finder import Finder
from gen2balance.data.listing import list_folder
from gen2balance.data.probe import MISSING, Facts, Prober
from gen2balance.errors import UserError, some
from gen2balance.files import native_path
from gen2balance.names import Span, digest, identity

SLACK_SECONDS = 1.0
"""How far past its video's end a segment may be listed, since people round."""
HEALING_SECONDS = 10.0
"""How long after a damaged packet the picture may stay wrong."""


class Absent(UserError):
    """The videos are not on this machine, which is no fault if nothing needs them."""


class Loader:
    def __init__(self, dataset: Dataset, resolve: Callable[[str], Path], prober: Prober, notes: list[str]) -> None:
        self.dataset = dataset
        self.resolve = resolve
        self.prober = prober
        self.notes = notes
        self.roots: dict[str, Path] = {}
        """Where each split's paths start."""
        self.lists: dict[str, list[Entry]] = {}
        """For each split that has a list, its rows as they were written."""
        self._finders: dict[Path, Finder] = {}
        self._listed: dict[Path, set[str]] = {}

    def listed(self, split: str, setting: str | None, key: str) -> list[Entry]:
        """All that the setting names, whatever part it is in."""
        if not setting:
            raise Absent(f"{key} is not set. {self._advice()}")
        place = self.resolve(setting)
        names = self.resolve(self.dataset.classes) if self.dataset.classes else None
        if place.is_dir():
            self.roots[split] = place
            listing = list_folder(place)
            entries = listing.entries
            self.notes += listing.notes
            if names and entries:
                entries = labels.from_numbers(place, entries, names, self.notes)
        elif files := list_files(place):
            entries = self._from_lists(split, files, names)
        else:
            raise Absent(f"{key}: {place} does not exist. {self._advice()}")
        if not entries:
            raise UserError(" ".join([f"{key}: {place} has no videos.", *self.notes]))
        return self._once_each(entries, key)

    def _from_lists(self, split: str, files: list[Path], names: Path | None) -> list[Entry]:
        listings = [read_list(file, names, self.dataset.label_column) for file in files]
        self.notes += [note for listing in listings for note in listing.notes]
        self.lists[split] = [entry for listing in listings for entry in listing.entries]
        root = self.roots[split] = self.resolve(self.dataset.root) if self.dataset.root else files[0].parent
        if not root.is_dir():
            raise Absent(f"dataset.root: {root} does not exist. {self._advice()}")
        entries = list(map(self._finders.setdefault(root, Finder(root)), self.lists[split]))
        self._listed.setdefault(root, set()).update(entry.path for entry in entries)
        return entries

    def _advice(self) -> str:
        if self.dataset.benchmark != "none":
            return (
                f"Download the videos of {self.dataset.benchmark}. In params.yaml, set dataset.root to their folder, "
                "and dataset.train and dataset.test to the authors' split files or to the data set's official lists."
            )
        return "In params.yaml, name a folder with a subfolder for each class, or a list file."

    def _once_each(self, entries: list[Entry], key: str) -> list[Entry]:
        seen: dict[tuple[str, str], Entry] = {}
        repeated = []
        for entry in entries:
            first = seen.setdefault((entry.address, entry.part), entry)
            if identity(first.label) != identity(entry.label):
                raise UserError(
                    f"{key} lists {entry.address} as both `{first.label}` and `{entry.label}`, and a clip has one "
                    "class. If they are different parts of the video, add the columns `start` and `end`."
                )
            repeated += [] if first is entry else [entry.address]
        if repeated:
            self.notes.append(f"{key} lists these more than once, and each counts once: {some(repeated)}.")
        if len({entry.label for entry in entries}) > MAX_CLASSES:
            raise UserError(f"{key} has more than the limit of {MAX_CLASSES:,} classes.")
        return list(seen.values())

    def note_unlisted(self) -> None:
        for root, paths in self._listed.items():
            if unlisted := self._finders[root].unlisted(paths):
                self.notes.append(
                    f"In {root}, these videos lie beside listed ones, and are in no list: {some(unlisted)}."
                )

    def opened(self, split: str, entries: list[Entry]) -> list[Entry]:
        """With what their files say: each one's hash, length and colours, or its problem."""
        paths = [os.path.join(self.roots[split], native_path(entry.path)) for entry in entries]
        facts = self.prober.videos(paths)
        if paths and all(facts[path].problem == MISSING for path in paths):
            raise Absent(
                f"None of the {len(paths):,} {split} videos is there, such as {paths[0]}. "
                "Set dataset.root to the folder where the list's paths start."
            )
        rows = Counter(paths)
        found = []
        cut_already = []
        for entry, path in zip(entries, paths, strict=True):
            if entry.span and rows[path] == 1 and _is_cut_already(entry, entry.span, facts[path].seconds):
                cut_already.append(entry.path)
                entry = entry._replace(span=None)
            found.append(_described(entry, facts[path], is_folder=bool(entry.span) and os.path.isdir(path)))
        if cut_already:
            self.notes.append(
                f"These are as long as their listed segments, and are read whole: {some(cut_already, 3)}."
            )
        return found


def _is_kinetics(entry: Entry) -> bool:
    return bool(entry.public_id) and not public.ucf_class(entry.path)


def _is_cut_already(entry: Entry, span: Span, seconds: float) -> bool:
    """Whether the times are those of a longer video that the file was cut from. Kinetics' cuts vary in length."""
    length = span.end - span.start
    overshoots = span.end > seconds + SLACK_SECONDS
    if _is_kinetics(entry):
        return seconds <= length + 2 or (overshoots and seconds <= 2 * length)
    return (overshoots and abs(seconds - length) <= 0.5) or (span.start == 0 and -0.05 <= length - seconds <= 0.5)


def _described(entry: Entry, facts: Facts, *, is_folder: bool) -> Entry:
    if facts.problem:
        return entry._replace(problem=facts.problem)
    start, end = entry.span or (0, facts.seconds)
    if facts.damaged and start <= facts.damaged[1] + HEALING_SECONDS and facts.damaged[0] <= end:
        return entry._replace(problem=f"it is damaged from about {facts.damaged[0]:.1f} s")
    if not entry.span:
        return entry._replace(sha256=facts.sha256, seconds=facts.seconds, colours=facts.colours)
    if is_folder:
        return entry._replace(problem="a folder of frames has no clock to cut it by, so give each clip its own folder")
    if start >= facts.seconds or (end > facts.seconds + SLACK_SECONDS and not _is_kinetics(entry)):
        return entry._replace(problem=f"the video ends at {facts.seconds:g} s (times are in seconds, or hh:mm:ss)")
    return entry._replace(
        sha256=digest([facts.sha256, entry.address.rpartition("#")[2]], 64),
        source=entry.source or facts.sha256[:16],
        seconds=round(min(end, facts.seconds) - start, 4),
    )
