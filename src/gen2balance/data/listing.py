"""Reads which video belongs to which class, from class folders or from a list file."""

import csv
import glob
import io
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gen2balance.errors import UserError, bullets
from gen2balance.files import read_json, read_text
from gen2balance.names import identity

MAX_CLIPS = 1_000_000
MAX_LIST_BYTES = 100 * 10**6
ENDINGS = "mp4|m4v|mov|avi|mkv|webm|gif|mpg|mpeg|ts|mts|m2ts|flv|wmv|asf|ogv|3gp|mxf|y4m|dv|vob"
VIDEO = re.compile(rf"\.({ENDINGS})$", re.IGNORECASE)
SPACED = re.compile(rf"(.*\.(?:{ENDINGS}))(?:\s+(.*))?$", re.IGNORECASE)
UCF = re.compile(r"(v_[a-z]+_g\d\d)_c\d\d$", re.IGNORECASE)
KINETICS = re.compile(r"([\w-]{11})(_\d{6}_\d{6})?$")
HMDB = re.compile(r"(.+)_test_split\d\.txt$")
GENERATED = re.compile(r"(K100|UCF|RareAct)_generated_videos/(\d+)_(\d+)\.mp4$")
SEPARATORS = ",;\t|"
COLUMNS = {
    "path": (
        "path",
        "video path",
        "file path",
        "filepath",
        "video",
        "file",
        "filename",
        "file name",
        "video name",
        "clip",
    ),
    "label": ("class name", "label name", "label", "class", "category", "action", "tag", "activity"),
    "youtube": ("youtube id",),
    "split": ("split", "subset", "set"),
}


class Entry(NamedTuple):
    path: str
    """Relative to the split's root."""
    label: str
    source: str = ""
    """The longer video that this clip was cut from, where its name tells."""


def videos_under(folder: Path) -> Iterator[str]:
    """Relative paths of the videos below a folder, leaving out hidden and stray files."""
    seen = set()
    count = 0
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir")))
        prefix = "" if parent == str(folder) else os.path.relpath(parent, folder) + "/"
        for name in sorted(files):
            if VIDEO.search(name) and not name.startswith("."):
                if (count := count + 1) > MAX_CLIPS:
                    raise UserError(f"{folder} holds more than the limit of {MAX_CLIPS:,} videos.")
                yield prefix + name


def _stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]


def _source(path: str) -> str:
    if match := UCF.match(stem := _stem(path)):
        return match[1].lower()
    match = KINETICS.match(stem)
    return match[1] if match and (match[2] or "kinetics" in path.lower()) else ""


def read_folder(folder: Path) -> list[Entry]:
    paths = list(videos_under(folder))
    if loose := [path for path in paths if "/" not in path]:
        raise UserError(f"{folder / loose[0]} has no class. Put every video in a subfolder named after its class.")
    spellings: dict[str, str] = {}
    for name in sorted({path.partition("/")[0] for path in paths}):
        if spellings.setdefault(identity(name), name) != name:
            other = spellings[identity(name)]
            raise UserError(
                f"In {folder}, `{other}` and `{name}` differ only by case or spacing. Merge or rename them."
            )
    return [Entry(path, path.partition("/")[0].strip(), _source(path)) for path in paths]


def list_files(pattern: Path) -> list[Path]:
    """A list file, or the several that a pattern such as HMDB51's `*_test_split1.txt` names."""
    return [pattern] if pattern.is_file() else [Path(name) for name in sorted(glob.glob(str(pattern)))]


class Finder:
    """Finds a public data set's clip in a user's copy, whatever its folder, ending or time stamp."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.index = cache(self._index)

    @staticmethod
    def _key(path: str) -> str:
        if UCF.match(stem := _stem(path)):
            return stem.lower()
        match = KINETICS.match(stem)
        return match[1] if match else "/".join(path.split("/")[-2:])

    def _index(self) -> dict[str, str]:
        return {self._key(path): path for path in reversed(list(videos_under(self.root)))}

    def __call__(self, entry: Entry) -> Entry:
        public = entry.source or entry.path.startswith("RareAct/")
        if not public or os.path.exists(os.path.join(self.root, entry.path)):
            return entry
        return entry._replace(path=self.index().get(self._key(entry.path), entry.path))


def read_list(file: Path, split: str, names: Path | None = None) -> list[Entry]:
    """The real clips that a list gives for `split`, with their classes by name."""
    if file.stat().st_size > MAX_LIST_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_LIST_BYTES // 10**6} MB for a list.")
    text = read_text(file)
    if text.count("\n") > MAX_CLIPS:
        raise UserError(f"{file} has more than the limit of {MAX_CLIPS:,} rows.")
    try:
        rows = _with_header(file, text, split) or _without_header(file, text)
    except csv.Error as error:
        raise UserError(f"{file} cannot be read as a list of videos: {error}") from None
    rows = [row._replace(path=row.path.replace("\\", "/").removeprefix("./")) for row in rows]
    rows = [row._replace(source=row.source or _source(row.path)) for row in rows if not GENERATED.search(row.path)]
    if hmdb := HMDB.match(file.name):
        wanted = "2" if split == "test" else "1"
        return [Entry(f"{hmdb[1]}/{row.path}", hmdb[1]) for row in rows if row.label == wanted]
    return _named(file, rows, names)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]) and not (cells[0].startswith("# ") or cells[0] == "#"):
            yield reader.line_num, cells


def _header(cells: list[str]) -> dict[str, int]:
    titles = [identity(cell) for cell in cells]
    found = {role: [titles.index(title) for title in known if title in titles] for role, known in COLUMNS.items()}
    columns = {role: places[0] for role, places in found.items() if places}
    return columns if "label" in columns and ("path" in columns or "youtube" in columns) else {}


def _with_header(file: Path, text: str, split: str) -> list[Entry]:
    for separator in SEPARATORS:
        rows = _rows(text, separator)
        columns = next((c for _, (_, cells) in zip(range(20), rows, strict=False) if (c := _header(cells))), None)
        if columns is None:
            continue
        parts: dict[str, list[Entry]] = {}
        for line, cells in rows:
            if _header(cells) == columns:
                continue
            cell = {role: cells[place] if place < len(cells) else "" for role, place in columns.items()}
            youtube = "" if "path" in cell else cell["youtube"]
            path = cell.get("path") or (youtube and f"{youtube}.mp4")
            if not path or not cell["label"]:
                raise UserError(f"{file}, line {line}: the {'class' if path else 'path'} is empty.")
            parts.setdefault(identity(cell.get("split", "")), []).append(Entry(path, cell["label"], youtube))
        return _part(file, parts, split)
    return []


def _part(file: Path, parts: dict[str, list[Entry]], split: str) -> list[Entry]:
    """The rows for one split, from a list whose `split` column may hold several."""
    if len(parts) <= 1:
        return next(iter(parts.values()), [])
    wanted = ("test", "testing", "val", "valid", "validation") if split == "test" else ("train", "training")
    if "" in parts or not (name := next((name for name in wanted if name in parts), None)):
        raise UserError(f"{file}: its split column holds {sorted(parts)}. Every row needs one, and some `{wanted[0]}`.")
    return parts[name]


def _without_header(file: Path, text: str) -> list[Entry]:
    def fits(cells: list[str]) -> bool:
        return len(cells) > 1 and any(VIDEO.search(cell) for cell in cells)

    sample = "\n".join(text.split("\n", 200)[:200])
    lines = sum(bool(re.search(rf"\.({ENDINGS})\b", line, re.IGNORECASE)) for line in sample.split("\n"))
    separator = next((s for s in SEPARATORS if 2 * sum(fits(c) for _, c in _rows(sample, s)) > lines), "\x1f")
    entries: list[Entry] = []
    for line, cells in _rows(text, separator):
        if separator == "\x1f" and (match := SPACED.match(cells[0])):
            cells = [match[1], match[2] or ""]
        paths = [cell for cell in cells if VIDEO.search(cell)]
        rest = [cell for cell in cells if cell and cell not in paths]
        if not paths and not entries:
            continue  # A title, or a header in other words.
        if len(paths) != 1 or len(rest) > 1:
            raise UserError(
                f"{file}, line {line}: expected a video and a class. With more columns, head them `path` and `label`."
            )
        entries.append(Entry(paths[0], rest[0] if rest else ""))
    if not entries:
        raise UserError(f"{file} lists no videos. Each row needs a path that ends like a video (.mp4), and a class.")
    return entries


def _names(file: Path) -> dict[str, str]:
    if file.suffix == ".json":
        names = read_json(file)
        return {str(key): name for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    pairs = (re.match(r"\s*(\d+)[\s,;]+(.*\S)", line) for line in read_text(file).splitlines())
    return {str(int(pair[1])): pair[2].strip('"') for pair in pairs if pair}


def _named(file: Path, rows: list[Entry], names: Path | None) -> list[Entry]:
    if not any(row.label for row in rows):
        rows = [row._replace(label=Path(row.path).parent.name) for row in rows]
    if unlabelled := [row.path for row in rows if not row.label]:
        raise UserError(bullets(f"{file} gives no class for:", unlabelled[:10]))
    if not all(row.label.isdecimal() for row in rows):
        return rows
    beside = [file.with_name("classInd.txt"), file.parent.parent / "misc" / "label_id_to_label.json"]
    if names := names or next((path for path in beside if path.is_file()), None):
        known = _names(names)
        if unknown := sorted({row.label for row in rows if str(int(row.label)) not in known}):
            raise UserError(f"{names} has no name for the labels {', '.join(unknown[:10])} of {file}.")
        return [row._replace(label=known[str(int(row.label))]) for row in rows]
    if all(UCF.match(_stem(row.path)) for row in rows):
        return [row._replace(label=_stem(row.path).split("_")[1]) for row in rows]
    return rows
