"""Imports the clips, prompts and split files that the paper's authors released."""

import json
import os
import re
import shutil
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

from gen2balance.clipdir import ClipDir, clip_dirs
from gen2balance.config import Generator, Prompts
from gen2balance.data import benchmarks
from gen2balance.data.public import GENERATED
from gen2balance.errors import UserError
from gen2balance.files import file_hash, link, names_in, read_json, update
from gen2balance.names import digest, slug
from gen2balance.store import Store
from gen2balance.synthesis.generators import collection, recipe_of

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

# The three archives reuse file names, so an id starts with its archive's tag. RareAct shares K100-LT's collection.
TAGS = {"rareact": "rareact", "ucf": "ucf-lt", "k100": "k100-lt"}
CLIP = re.compile(r"(\d{1,4})_(\d{1,6})\.mp4", re.IGNORECASE)
ARCHIVE = re.compile(r"\.(tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
MAX_MEMBER_BYTES = 10**9


def released_collection(benchmark: str) -> str:
    return collection("k100-lt" if benchmark == "rareact" else benchmark, Prompts(), Generator())


def unfinished(store: Store) -> list[str]:
    """The paths whose import was interrupted. Until it is repeated, its clips would be generated again."""
    markers = [store.root / "importing" / name for name in names_in(store.root / "importing")]
    return [f"{marker.read_text()} (to give it up, delete {marker})" for marker in markers]


def _members(path: Path, name: str) -> Iterator[tuple[str, int, Opener]]:
    """Every plain file in a folder or archive. Names are only ever matched, never used as paths."""
    if path.is_dir():
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            if not entry.name.startswith("."):
                yield from _members(Path(entry.path), f"{name}/{entry.name}")
    elif ARCHIVE.search(path.name):
        with tarfile.open(path, "r|*") as archive:
            while member := archive.next():
                if member.isfile():
                    yield f"{name}/{member.name}", member.size, partial(archive.extractfile, member)  # type: ignore[misc]
                archive.members.clear()  # type: ignore[attr-defined]
    elif path.is_file():
        yield name, path.stat().st_size, lambda: path.open("rb")


@dataclass
class Importer:
    store: Store
    benchmark: str
    """The workspace's, for files whose names do not say which benchmark they belong to."""
    counts: Counter[str] = field(default_factory=Counter)
    unordered: bool = False
    """Whether K100-LT has clips but no split file to order them."""
    _clip_dirs: dict[tuple[str, int], ClipDir] = field(default_factory=dict)

    @property
    def _notes(self) -> Path:
        return self.store.root / "prompts" / "released"

    def run(self, paths: Sequence[Path], split_files: Sequence[Path] = ()) -> Counter[str]:
        if absent := [str(path) for path in paths if not path.exists()]:
            raise UserError(f"There is no {', '.join(absent)}.")
        markers = [self.store.root / "importing" / digest(path.name) for path in paths]
        with self.store.claim("import"):
            for path, marker in zip(paths, markers, strict=True):
                self._read(path, marker)
            if not self.counts.keys() - {"other files"}:
                raise UserError("Found no released clips (LABEL_INDEX.mp4), prompts or split files there.")
            for file in split_files:
                self._take_split(file.read_bytes())
            os.sync()
            self._finish()
            for marker in markers:
                marker.unlink(missing_ok=True)
        return self.counts

    def _read(self, path: Path, marker: Path) -> None:
        before = self.counts["new clips"]
        try:
            for member in tqdm(_members(path, f"{path.parent.name}/{path.name}"), path.name, delay=2, unit="file"):
                self._take(*member)
                if self.counts["new clips"] == before + 1:
                    update(marker, str(path))
        except (tarfile.TarError, EOFError) as error:
            raise UserError(f"An archive in {path} is damaged ({error}). Download it again, and import it.") from None

    def _tag(self, name: str) -> str:
        for part in reversed(name.lower().replace("kinetics", "k100").split("/")):
            if tag := next((tag for tag in TAGS if tag in part), None):
                return tag
        if tag := next((tag for tag, benchmark in TAGS.items() if benchmark == self.benchmark), None):
            return tag
        raise UserError(
            f"Nothing says which benchmark {name} belongs to. Put K100, UCF or RareAct in its folder's name."
        )

    def _clip_dir(self, tag: str, label: int) -> ClipDir:
        if (tag, label) not in self._clip_dirs:
            classes = benchmarks.classes(TAGS[tag])
            if label >= len(classes):
                raise UserError(
                    f"{TAGS[tag]} has no class {label}. Is this archive or folder named after the right benchmark?"
                )
            clip_dir = self._clip_dirs[tag, label] = ClipDir(
                self.store, released_collection(TAGS[tag]), slug(classes[label].name)
            )
            clip_dir.folder.mkdir(parents=True, exist_ok=True)
        return self._clip_dirs[tag, label]

    def _take(self, name: str, size: int, opener: Opener) -> None:
        file = name.rpartition("/")[2]
        match = CLIP.fullmatch(file)
        if not (match or re.fullmatch(r"(\d+|\w*prompts)\.json|train\w*\.csv", file)):
            self.counts["other files"] += 1
            return
        if size > MAX_MEMBER_BYTES:
            raise UserError(f"{name} is over the limit of {MAX_MEMBER_BYTES // 10**9} GB for one file.")
        with opener() as content:
            if match:
                self._take_clip(name, self._tag(name), int(match[1]), int(match[2]), size, content)
            elif file.endswith(".csv"):
                self._take_split(content.read())
            else:
                self._take_prompts(name, content.read())

    def _take_clip(self, name: str, tag: str, label: int, index: int, size: int, content: IO[bytes]) -> None:
        path = self._clip_dir(tag, label).path(f"{tag}-{label}_{index}")
        if path.exists():
            if path.stat().st_size != size:
                raise UserError(
                    f"{name} differs from the {TAGS[tag]} clip of that name already imported. "
                    "Is it of another benchmark?"
                )
            self.counts["clips already here"] += 1
            return
        with self.store.scratch() as temporary:
            with open(temporary, "wb") as copy:
                shutil.copyfileobj(content, copy)
            temporary.chmod(0o444)
            link(temporary, path)
        self.counts["new clips"] += 1

    def _take_split(self, data: bytes) -> None:
        paths = (line.rpartition(" ")[0] for line in map(str.strip, data.decode(errors="replace").splitlines()))
        if clips := [f"{m[1].lower()}-{m[2]}_{m[3]}" for path in paths if (m := GENERATED.search(path))]:
            self.store.put_json(self._notes / f"split-{digest(clips)}.json", clips)
            self.counts["split files"] += 1

    def _take_prompts(self, name: str, data: bytes) -> None:
        tag = self._tag(name)
        stem = name.rpartition("/")[2].removesuffix(".json")
        try:
            saved = json.loads(data)
            if isinstance(saved, list):
                pairs = (
                    (e["name"], e["prompt"]) if isinstance(e, dict) else (f"{stem}_{i}", e) for i, e in enumerate(saved)
                )
                saved = dict(pairs)
            prompts = {f"{tag}-{clip.removesuffix('.mp4')}": str(text) for clip, text in saved.items()}
        except (ValueError, KeyError, AttributeError):
            raise UserError(f"{name} is not a file of prompts in any of the release's layouts.") from None
        self.store.put_json(self._notes / f"prompts-{digest(prompts)}.json", prompts)
        self.counts["prompts"] += len(prompts)

    def _finish(self) -> None:
        """Records and lists every imported clip. Prompts and split files may come before or after their clips."""
        saved = {name: read_json(self._notes / name) for name in names_in(self._notes)}
        prompts = {k: v for name, file in saved.items() if name.startswith("prompts-") for k, v in file.items()}
        split_files = [set(file) for name, file in saved.items() if name.startswith("split-")]
        tags = {clip.partition("-")[0] for split in split_files for clip in split}
        for clip_dir in clip_dirs(self.store):
            made = clip_dir.made()
            if imported := {clip for clip in made if clip.partition("-")[0] in TAGS}:
                self._record(clip_dir, imported, prompts)
                clip_dir.relist(_listed(clip_dir, made, imported, split_files))
                self.unordered |= "k100" not in tags and any(clip.startswith("k100") for clip in imported)

    @staticmethod
    def _record(clip_dir: ClipDir, imported: set[str], prompts: dict[str, str]) -> None:
        known = clip_dir.records()
        new: list[dict[str, Any]] = []
        for clip in sorted(imported):
            if clip not in known or (known[clip][-1]["prompt"] is None and clip in prompts):
                tag, label = re.split("[-_]", clip)[:2]
                record = {
                    "id": clip,
                    "sha256": known[clip][-1]["sha256"] if clip in known else file_hash(clip_dir.path(clip)),
                    "time": len(known.get(clip, ())),
                    "class": benchmarks.classes(TAGS[tag])[int(label)].name,
                    "source": "the Gen2Balance release",
                }
                new.append(
                    record | {"prompt": prompts.get(clip), "seed": None, "revision": None, "settings": _SETTINGS}
                )
        clip_dir.put_records(new)


_SETTINGS = recipe_of(Generator()).identity()


def _listed(clip_dir: ClipDir, made: set[str], imported: set[str], split_files: list[set[str]]) -> list[str]:
    """The class's list with new clips at its end. Among the imported, those of a smaller split come first."""
    listed = clip_dir.listed()
    listed += sorted(made - imported - set(listed))
    listed += sorted(imported - set(listed), key=lambda clip: (clip.partition("-")[0], int(clip.rpartition("_")[2])))
    splits = sorted((split & imported for split in split_files), key=len)
    ranked = iter(
        sorted((c for c in listed if c in imported), key=lambda clip: [clip not in split for split in splits])
    )
    return [next(ranked) if clip in imported else clip for clip in listed]
