"""Reads a list file. Every row becomes an entry, or is named in a note or an error."""

import glob
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from gen2balance.data import labels, sheets
from gen2balance.data.class_names import NUMBER
from gen2balance.data.columns import Columns, plain_title
from gen2balance.data.entries import TEST, TRAIN, Entry, Listing, part_named
from gen2balance.data.listing import ENDINGS, VIDEO, with_source
from gen2balance.data.public import GENERATED
from gen2balance.data.sheets import SEPARATORS, WHOLE_LINES, Row
from gen2balance.errors import UserError, bullets, some

HEADER_WITHIN = 20
SPACED = re.compile(rf"(.*\.(?:{ENDINGS}))(?:\s+(.*))?$", re.IGNORECASE)
SPACED_FOLDER = re.compile(r"(.*?\S)((?:\s+-?\d+(?:\.0+)?)+)")
NAMES_VIDEO = re.compile(rf"\.({ENDINGS})\b", re.IGNORECASE)
NO_CLASS = re.compile(r"|nan|null|#?n/a|#[a-z/0]+[!?]|.*[\0\x1b].*", re.IGNORECASE | re.DOTALL)
"""What pandas and spreadsheets write for a missing value, and text with control codes."""
HMDB_LIST = re.compile(r"(.+)_test_split\d\.txt$")
HMDB_PARTS = {"1": TRAIN, "2": TEST, "0": None}


def list_files(pattern: Path) -> list[Path]:
    """A list file, or the several that a pattern such as HMDB51's `*_test_split1.txt` names."""
    return [pattern] if pattern.is_file() else [Path(name) for name in sorted(glob.glob(str(pattern)))]


def read_list(file: Path, names: Path | None = None, label_column: str | None = None) -> Listing:
    """The real clips of all the list's splits, with their classes by name."""
    sheets.check_size(file)
    reader = _Reader(file, label_column)
    notes = reader.notes
    entries = _with_parts(file, reader.entries())
    if not entries:
        raise UserError(f"{file} lists no videos. Each row needs the path of a video, and a class.")
    entries = [entry._replace(path=entry.path.replace("\\", "/").removeprefix("./")) for entry in entries]
    if generated := [entry.path for entry in entries if GENERATED.search(entry.path)]:
        notes.append(f"{file}: the rows of released clips are not real clips: {some(generated, 1)}.")
        entries = [entry for entry in entries if not GENERATED.search(entry.path)]
    if hmdb := HMDB_LIST.match(file.name):
        entries = _from_hmdb(file, entries, hmdb[1], notes)
    else:
        entries = _labelled(file, entries)
        entries = labels.named(file, entries, names or _names_beside(file, entries, reader.label_title), notes)
    return Listing(list(map(with_source, entries)), notes)


def _names_beside(file: Path, entries: list[Entry], label_title: str) -> Path | None:
    """The class file that a public data set keeps with its lists."""
    if not all(NUMBER.fullmatch(entry.label) for entry in entries):
        return None
    beside = [file.with_name("classInd.txt"), file.parent.parent / "misc" / "label_id_to_label.json"]
    if epic := re.fullmatch(r"(verb|noun) class", label_title):
        beside = sorted(file.parent.glob(f"EPIC_*{epic[1]}_classes.csv"))
    return next((path for path in beside if path.is_file()), None)


def _from_hmdb(file: Path, entries: list[Entry], name: str, notes: list[str]) -> list[Entry]:
    if unknown := [entry.path for entry in entries if entry.label not in HMDB_PARTS]:
        raise UserError(f"{file}: an HMDB51 list marks each video 0, 1 or 2, but not {some(unknown)}.")
    if any(entry.label == "0" for entry in entries):
        notes.append("The videos that HMDB51's lists mark 0 are in neither of its splits, and are not used.")
    parts = [(entry, HMDB_PARTS[entry.label]) for entry in entries]
    return [Entry(f"{name}/{entry.path}", name, part=part) for entry, part in parts if part]


def _labelled(file: Path, entries: list[Entry]) -> list[Entry]:
    """In a list of paths alone, a clip's folder is its class."""
    if not any(entry.label for entry in entries):
        entries = [entry._replace(label=Path(entry.path).parent.name) for entry in entries]
    if unlabelled := [entry for entry in entries if NO_CLASS.fullmatch(entry.label)]:
        lines = [f"{entry.path} ({entry.label!a})" if entry.label else entry.path for entry in unlabelled[:10]]
        raise UserError(bullets(f"{file} gives no class for:", lines))
    return [entry._replace(label=" ".join(entry.label.split())) for entry in entries]


class _Reader:
    def __init__(self, file: Path, label_column: str | None) -> None:
        self.file = file
        self.label_column = label_column
        self.notes: list[str] = []
        self.label_title = ""
        """The plain title of the column of classes, once it is found."""

    def entries(self) -> list[Entry]:
        """The `part` of each is its split cell as it was typed."""
        ending = self.file.suffix.lower()
        if ending in sheets.WORKBOOKS:
            return self._workbook()
        if ending == ".json":
            rows = sheets.records(sheets.parsed_json(self.file))
            if not self._header(rows):
                raise UserError(f"{self.file} is not a JSON list of objects that each have a `path` and a `label`.")
            return self._table(str(self.file), rows)
        text = sheets.text_of(self.file)
        return self._table(str(self.file), sheets.split_rows(self.file, text, self._separator(text)))

    def _header(self, rows: Iterable[Row]) -> tuple[Row, Columns] | None:
        for row in islice(rows, HEADER_WITHIN):
            if columns := Columns.of(row.cells, self.label_column):
                return row, columns
        return None

    def _separator(self, text: str) -> str:
        """The one that gives a header, or else a clip and a class on most lines."""
        lines = text.split("\n", 200)[:200]
        samples = {mark: list(sheets.split_rows(self.file, "\n".join(lines), mark)) for mark in SEPARATORS}
        if headed := [mark for mark, rows in samples.items() if self._header(rows)]:
            return headed[0]
        videos = sum(bool(NAMES_VIDEO.search(line)) for line in lines)
        for mark, rows in samples.items():
            fitting = [row for row in rows if len(row.cells) > 1 and (not videos or any(map(VIDEO.search, row.cells)))]
            if 2 * len(fitting) > (videos or len(rows)):
                return mark
        return WHOLE_LINES

    def _workbook(self) -> list[Entry]:
        """A sheet called train, val or test is that split."""
        found = sheets.workbook(self.file)
        entries = []
        for name, rows in found.items():
            names_videos = any(VIDEO.search(cell) for row in rows for cell in row.cells)
            if len(found) == 1 or names_videos or self._header(rows):
                own = self._table(f"{self.file}, sheet {name}", rows)
                entries += [entry._replace(part=entry.part or part_named(name) or "") for entry in own]
            else:
                self.notes.append(f"{self.file}: the sheet {name} lists no videos, and is not used.")
        return entries

    def _table(self, where: str, all_rows: Iterable[Row]) -> list[Entry]:
        rows = list(all_rows)
        if header := self._header(rows):
            title_row, columns = header
            body = [row for row in rows if row.line > title_row.line and not row.is_comment]
            entries = list(self._with_header(where, columns, body))
            read = {title_row.line, *(row.line for row in body)}
        elif self.label_column:
            raise UserError(
                f"{where} has no header with a path and `{self.label_column}`, as dataset.label_column asks."
            )
        else:
            by_line = _without_header(where, [row for row in rows if not row.is_comment])
            entries = list(by_line.values())
            read = set(by_line)
        if skipped := [f"{row.line} (`{' '.join(row.cells).strip()[:40]}`)" for row in rows if row.line not in read]:
            self.notes.append(f"{where}: these lines are taken for titles or comments: {some(skipped)}.")
        return entries

    def _with_header(self, where: str, columns: Columns, rows: list[Row]) -> Iterator[Entry]:
        if doubt := columns.doubt():
            raise UserError(f"{where}: {doubt}.")
        self.label_title = plain_title(columns.title("label"))
        filled = {n for row in rows for n, cell in enumerate(row.cells) if cell}
        if unused := [title or f"number {n + 1}" for n, title in columns.unused.items() if n in filled]:
            self.notes.append(
                f"{where}: the classes are from the column {columns.title('label')} (see dataset.label_column). "
                f"These columns are not used: {some(unused, 20)}."
            )
        further_labels = columns.further_labels()
        for line, cells in rows:
            if cells[: len(columns.titles)] == columns.titles:  # Two lists were pasted together.
                continue
            try:
                yield self._entry(columns, further_labels, cells)
            except ValueError as error:
                raise UserError(f"{where}, line {line}: {error}.") from None

    def _entry(self, columns: Columns, further_labels: list[int], cells: list[str]) -> Entry:
        youtube = columns.cell(cells, "youtube")
        path = f"{youtube}.mp4" if youtube else columns.cell(cells, "path") or columns.cell(cells, "id")
        label = columns.cell(cells, "label")
        if not path or not label:
            raise ValueError(f"the {'class' if path else 'path'} is empty")
        if beyond := [cell for cell in cells[len(columns.titles) :] if cell]:
            raise ValueError(
                f"`{beyond[0]}` lies beyond the last titled column. A clip has one class, and a cell that holds the "
                "separator needs quotes"
            )
        if second := [cell for n, cell in enumerate(cells) if n in further_labels and cell not in ("", label)]:
            raise ValueError(f"it has the classes `{label}` and `{second[0]}`, but a clip has one class")
        if self.label_title == "template":  # Something-Something's classes are its templates, less the brackets.
            label = label.replace("[", "").replace("]", "")
        source = columns.cell(cells, "source")
        return Entry(path, label, source, columns.cell(cells, "split"), columns.span(cells), youtube)


def _with_parts(file: Path, entries: list[Entry]) -> list[Entry]:
    """A split column with one value throughout says nothing."""
    parts = {typed: part_named(typed) for typed in {entry.part for entry in entries}}
    if len(parts) > 1 and (unknown := next((entry for entry in entries if not parts[entry.part]), None)):
        said = f"`{unknown.part}`" if unknown.part else "nothing"
        raise UserError(f"{file}: the split column says {said} for {unknown.path}. Write train, val or test.")
    return [entry._replace(part=parts[entry.part] or "") for entry in entries]


def _without_header(where: str, rows: list[Row]) -> dict[int, Entry]:
    """By line. Rows above the first video are titles, or a header in other words."""
    if not any(NAMES_VIDEO.search(cell) for row in rows for cell in row.cells):
        return {row.line: _without_ending(where, row) for row in rows}
    entries: dict[int, Entry] = {}
    for line, cells in rows:
        if len(cells) == 1 and (match := SPACED.match(cells[0])):
            cells = [match[1], match[2] or ""]
        paths = [cell for cell in cells if VIDEO.search(cell)]
        rest = [cell for cell in cells if cell and cell not in paths]
        if not paths and not entries:
            continue
        if len(paths) != 1 or len(rest) > 1:
            raise UserError(
                f"{where}, line {line}: expected a video and a class. With more columns, head them `path` and `label`."
            )
        entries[line] = Entry(paths[0], rest[0] if rest else "")
    return entries


def _without_ending(where: str, row: Row) -> Entry:
    """`ID;CLASS` as in Something-Something, or `FOLDER FRAMES LABEL` as in mmaction2."""
    cells = [cell for cell in row.cells if cell]
    if len(cells) == 1 and (match := SPACED_FOLDER.fullmatch(cells[0])):
        cells = [match[1], *match[2].split()]
    if len(cells) == 3 and cells[1].isdecimal():
        del cells[1]
    if len(cells) > 2 or (len(cells) == 1 and "/" not in cells[0].replace("\\", "/")):
        raise UserError(
            f"{where}, line {row.line}: expected a video or a folder of frames, and one class. With more columns, "
            "head them `path` and `label`."
        )
    return Entry(cells[0], cells[1] if len(cells) > 1 else "")
