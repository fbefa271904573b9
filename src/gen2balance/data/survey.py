"""Brings the manifest up to date with the videos on disk, and finds everything that is wrong with them."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gen2balance.config import Dataset
from gen2balance.data import benchmarks, popularity, splits
from gen2balance.data.listing import Entry, Finder, list_files, read_folder, read_list
from gen2balance.data.manifest import Clip, Manifest
from gen2balance.data.probe import MISSING, Prober
from gen2balance.errors import UserError
from gen2balance.names import digest, identity

MAX_CLASSES = 10_000
TEST_SHARE = 0.2


@dataclass
class Survey:
    manifest: Manifest
    roots: dict[str, Path] = field(default_factory=dict)
    """Where each split's paths start."""
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)
    """Splits whose videos are not on this machine, and what to say to a job that needs them."""

    def path(self, clip: Clip) -> str:
        return os.path.join(self.roots.get(clip.split, ""), clip.path)


class _Absent(UserError):
    pass


def survey(dataset: Dataset, pool: str | None, resolve: Callable[[str], Path], old: Manifest, prober: Prober) -> Survey:
    """Where videos are absent and their settings unchanged, the old manifest stands, so a clone can plan."""
    surveyor = _Surveyor(dataset, resolve, prober)
    found = surveyor.found
    clips: list[Clip] = []
    real = digest(dataset.model_dump(exclude={"name", "full", "skip_unreadable"}))
    origins = {"train": real, "test": real}
    steps: list[tuple[list[str], Callable[[], list[Clip]]]] = [(["train", "test"], surveyor.train_and_test)]
    for split, setting, key in (("full", dataset.full, "dataset.full"), ("pool", pool, "generator.pool")):
        if setting:
            origins[split] = digest([setting, real])
            steps.append(([split], partial(surveyor.extra, split, setting, key, clips)))
    for names, step in steps:
        try:
            clips += step()
        except _Absent as error:
            found.absent |= dict.fromkeys(names, str(error))
            if old.origins.get(names[0]) == origins[names[0]]:
                clips += [clip for clip in old.clips if clip.split in names]
            elif "train" not in names or dataset.benchmark == "none":
                found.errors.append(str(error))
            if not clips:
                break
        except UserError as error:
            found.errors.append(str(error))
            break
    found.manifest = Manifest(clips, origins, dataset.benchmark, bool(dataset.popularity or dataset.ratio))
    if clips:
        surveyor.find_faults()
    return found


class _Surveyor:
    def __init__(self, dataset: Dataset, resolve: Callable[[str], Path], prober: Prober) -> None:
        self.dataset = dataset
        self.resolve = resolve
        self.prober = prober
        self.found = Survey(Manifest([]))
        self.published = [] if dataset.benchmark == "none" else benchmarks.classes(dataset.benchmark)
        self.sources: dict[tuple[str, str], str] = {}
        self.finders: dict[Path, Finder] = {}

    def _read(self, split: str, setting: str | None, key: str) -> list[Entry]:
        if not setting:
            raise _Absent(f"{key} is not set. {self._advice()}")
        source = self.resolve(setting)
        if source.is_dir():
            self.found.roots[split] = source
            entries = read_folder(source)
        elif files := list_files(source):
            root = self.found.roots[split] = self.resolve(self.dataset.root) if self.dataset.root else files[0].parent
            if not root.is_dir():
                raise _Absent(f"dataset.root: {root} does not exist. {self._advice()}")
            names = self.resolve(self.dataset.classes) if self.dataset.classes else None
            finder = self.finders.setdefault(root, Finder(root))
            entries = [finder(entry) for file in files for entry in read_list(file, split, names)]
        else:
            raise _Absent(f"{key}: {source} does not exist. {self._advice()}")
        if not entries:
            raise UserError(f"{key}: {source} has no videos.")
        return self._once_each(entries, key)

    def _advice(self) -> str:
        if self.published:
            return (
                f"Download the videos of {self.dataset.benchmark}. In params.yaml, set dataset.root to their folder, "
                "and dataset.train and dataset.test to the authors' split files or to the data set's official lists."
            )
        return "In params.yaml, name a folder with a subfolder for each class, or a list file."

    @staticmethod
    def _once_each(entries: list[Entry], key: str) -> list[Entry]:
        seen: dict[str, Entry] = {}
        for entry in entries:
            if identity((first := seen.setdefault(entry.path, entry)).label) != identity(entry.label):
                raise UserError(f"{key} lists {entry.path} as both `{first.label}` and `{entry.label}`.")
        if len({entry.label for entry in entries}) > MAX_CLASSES:
            raise UserError(f"{key} has more than the limit of {MAX_CLASSES:,} classes.")
        return list(seen.values())

    def _spelt(self, entries: list[Entry], classes: list[str], key: str, *, strict: bool) -> list[Entry]:
        """Gives each entry the training set's spelling of its class."""
        exact = {identity(name): name for name in classes}
        loose = Counter(plain.replace(" ", "") for plain in exact)
        joined = {plain.replace(" ", ""): name for plain, name in exact.items() if loose[plain.replace(" ", "")] == 1}
        spelling = {
            label: exact.get(identity(label)) or joined.get(identity(label).replace(" ", ""))
            for label in {entry.label for entry in entries}
        }
        if (unknown := sorted(label for label, name in spelling.items() if not name)) and not self.published:
            message = f"{key} has classes with no training clips: {', '.join(unknown)}."
            (self.found.errors if strict else self.found.notes).append(message)
        return [entry._replace(label=name) for entry in entries if (name := spelling[entry.label])]

    def _clips(self, split: str, entries: list[Entry]) -> list[Clip]:
        paths = [os.path.join(self.found.roots[split], entry.path) for entry in entries]
        facts = self.prober.videos(paths)
        if paths and all(facts[path].problem == MISSING for path in paths):
            raise _Absent(
                f"None of the {len(paths):,} {split} videos is there, such as {paths[0]}. "
                "Set dataset.root to the folder where the list's paths start."
            )
        self.sources |= {(split, entry.path): entry.source for entry in entries}
        return [
            Clip(split, e.label, e.path, *facts[path], source=e.source or facts[path].sha256 or e.path)
            for e, path in zip(entries, paths, strict=True)
        ]

    def train_and_test(self) -> list[Clip]:
        dataset = self.dataset
        roots = self.found.roots
        train = self._read("train", dataset.train, "dataset.train")
        spellings = Counter(entry.label for entry in train)
        classes = [row.name for row in self.published] or sorted(spellings, key=lambda n: (spellings[n], n.swapcase()))
        train = self._spelt(train, classes, "dataset.train", strict=True)
        split_here = dataset.validation or not dataset.test
        test = [] if split_here else self._read("test", dataset.test, "dataset.test")
        if self.published:  # Only the clips drawn are opened: the rest may be a whole Kinetics.
            train = [entry._replace(source=entry.source or Path(entry.path).stem) for entry in train]
        else:
            clips = self._clips("train", train)
            train = [e._replace(source=e.source or c.sha256 or c.path) for e, c in zip(train, clips, strict=True)]
        if split_here:
            train, test = splits.hold_out(train, dataset.validation or TEST_SHARE, dataset.seed)
            roots["test"] = roots["train"]
            self.found.notes.append(f"Scores are on {len(test)} clips held out of dataset.train.")
        train = splits.draw(train, self._counts(train), dataset.seed) if self._cuts() else train
        test = self._spelt(test, sorted({entry.label for entry in train}), "dataset.test", strict=True)
        return self._clips("train", train) + self._clips("test", test)

    def _cuts(self) -> bool:
        return bool(self.published or self.dataset.ratio or self.dataset.popularity)

    def _counts(self, train: list[Entry]) -> dict[str, int]:
        dataset = self.dataset
        available = dict(Counter(entry.label for entry in train))
        counts = {row.name: row.clips for row in self.published} or available
        short = [
            f"{name} ({available.get(name, 0)} of {n})" for name, n in counts.items() if available.get(name, 0) < n
        ]
        if short and not dataset.validation:
            message = f"dataset.train has fewer clips than {dataset.benchmark} for: {', '.join(short)}."
            (self.found.notes if dataset.skip_unreadable else self.found.errors).append(message)
        counts = {name: counts[name] for name in available}
        if dataset.ratio:
            counts = splits.long_tail(counts, dataset.ratio, dataset.seed)
        if dataset.popularity:
            hits = popularity.hits(self.resolve(dataset.popularity), available)
            counts = splits.reorder(counts.values(), hits, available)
        return counts

    def extra(self, split: str, setting: str, key: str, real: list[Clip]) -> list[Clip]:
        classes = sorted({clip.label for clip in real if clip.split == "train"})
        entries = self._spelt(self._read(split, setting, key), classes, key, strict=False)
        clips = self._clips(split, entries)
        if not (self.dataset.validation or not self.dataset.test):
            return clips
        # The held-out clips came from the training set, so their copies and siblings are expected here.
        held = {mark for clip in real if clip.split == "test" for mark in self._marks(clip)}
        return [clip for clip in clips if held.isdisjoint(self._marks(clip))]

    def _marks(self, clip: Clip) -> list[str]:
        return [mark for mark in (clip.sha256, self.sources.get((clip.split, clip.path))) if mark]

    def find_faults(self) -> None:
        found = self.found
        manifest = self.found.manifest
        if bad := [f"{found.path(clip)}: {clip.problem}" for clip in manifest.clips if clip.problem]:
            if self.dataset.skip_unreadable:
                found.notes += [f"Left out {fault}" for fault in bad]
            else:
                found.errors += [*bad, "Repair those videos, or set dataset.skip_unreadable to leave them out."]
        tests = {mark: clip for clip in manifest.split("test") for mark in self._marks(clip)}
        for clip in manifest.clips:
            twin = None if clip.split == "test" else next((tests[m] for m in self._marks(clip) if m in tests), None)
            if twin:
                how = "is the same file as" if twin.sha256 == clip.sha256 else "is cut from the same video as"
                found.errors.append(f"Leak: {found.path(clip)} {how} the test clip {found.path(twin)}.")
        tested = {clip.label for clip in manifest.split("test")}
        if orphans := sorted(tested - manifest.counts.keys()):
            found.errors.append(f"No readable training clip is left for: {', '.join(orphans)}.")
        if len(manifest.counts) < 2 or not tested:
            found.errors.append("A classifier needs training clips of at least two classes, and a test clip.")
        elif untested := sorted(manifest.counts.keys() - tested):
            found.notes.append(f"No test clips, so left out of the averages: {', '.join(untested)}.")
