"""Reads a file that names numbered classes."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from gen2balance.data import sheets
from gen2balance.data.columns import plain_title
from gen2balance.data.sheets import SEPARATORS, WHOLE_LINES, Row
from gen2balance.errors import UserError

LAYOUTS = (
    "Class names are read from: JSON of number to name or of name to number, a JSON list, or `id2label`; lines of "
    "`NUMBER NAME`; one name a line, counted from 0; or a table with the columns `id` and `name`."
)
NUMBER_TITLES = ("id", "(class|label|verb|noun|action|category) ?(id|index|number)", "index|idx|number", "label|class")
NAME_TITLES = ("name", "(class|label|action|display) ?name", "(class )?key", "label|class|action", "category")
NUMBER = re.compile(r"\+?(-?\d{1,18})(?:[.,]0+)?")
"""A whole number, which pandas and spreadsheets may have written as `1.0`."""
Pairs = list[tuple[Any, Any]]


def read_names(file: Path) -> dict[int, str]:
    if not file.is_file():
        raise UserError(f"dataset.classes: {file} is not a file.")
    sheets.check_size(file)
    if file.suffix.lower() == ".json":
        pairs = _from_json(sheets.parsed_json(file))
    elif file.suffix.lower() in sheets.WORKBOOKS:
        pairs = _from_rows(file, next(iter(sheets.workbook(file).values()), []))
    else:
        pairs = _from_text(file, sheets.text_of(file))
    if not pairs:
        raise UserError(f"{file} names no classes in a known way. {LAYOUTS}")
    names: dict[int, str] = {}
    for key, name in pairs:
        number = NUMBER.fullmatch(str(key).strip())
        if not number or not isinstance(name, str) or not name.strip():
            raise UserError(f"{file}: `{key}` and `{str(name)[:60]}` are not a number and a name. {LAYOUTS}")
        name = " ".join(name.split())
        if names.setdefault(int(number[1]), name) != name:
            raise UserError(f"{file} names {key} both `{names[int(number[1])]}` and `{name}`.")
    return names


def _are_numbers(values: Iterable[Any]) -> bool:
    return all(NUMBER.fullmatch(str(value).strip()) for value in values)


def _number_first(pairs: Pairs) -> Pairs:
    if _are_numbers(second for _, second in pairs) and not _are_numbers(first for first, _ in pairs):
        return [(second, first) for first, second in pairs]
    return pairs


def _from_json(value: Any) -> Pairs:
    if isinstance(value, dict):
        inner = value.get("id2label") or value.get("label2id") or value
        return _number_first(list(inner.items())) if isinstance(inner, dict) else []
    if rows := sheets.records(value):
        return _under_header(rows)
    return list(enumerate(value)) if isinstance(value, list) else []


def _under_header(rows: list[Row]) -> Pairs:
    """The two columns of a table whose header names a number and a name, if it has one."""
    for start, row in enumerate(islice(rows, 20), 1):
        titles = list(map(plain_title, row.cells))
        numbers, names = (
            [n for pattern in patterns for n, title in enumerate(titles) if re.fullmatch(pattern, title)]
            for patterns in (NUMBER_TITLES, NAME_TITLES)
        )
        name = next((n for n in names if numbers and n != numbers[0]), None)
        if name is not None:
            body = [below.cells + [""] * len(titles) for below in rows[start:] if below.cells != row.cells]
            return [(cells[numbers[0]], cells[name]) for cells in body]
    return []


def _from_text(file: Path, text: str) -> Pairs:
    tables = [[row for row in sheets.split_rows(file, text, mark) if not row.is_comment] for mark in SEPARATORS]
    if headed := next(filter(None, map(_under_header, tables)), None):
        return headed
    lines = [row for row in sheets.split_rows(file, text, WHOLE_LINES) if not row.is_comment]
    for pattern in (r"(-?\d+):? +(\w.*)", r"(.*\w):? +(-?\d+)"):
        matches = [re.fullmatch(pattern, row.cells[0]) for row in lines]
        spaced = [Row(row.line, list(m.groups())) if m else row for row, m in zip(lines, matches, strict=True)]
        tables.append(spaced)
    numbered = (rows for rows in tables if 2 * sum(map(_has_number, rows)) > len(rows))
    return _from_rows(file, next(numbered, lines))


def _has_number(row: Row) -> bool:
    cells = [cell for cell in row.cells if cell]
    return len(cells) > 1 and any(NUMBER.fullmatch(cell) for cell in cells)


def _from_rows(file: Path, rows: list[Row]) -> Pairs:
    if headed := _under_header(rows):
        return headed
    rows = [Row(line, [cell for cell in cells if cell]) for line, cells in rows]
    first = next((n for n, row in enumerate(rows) if _has_number(row)), None)
    width = 1 if first is None else 2
    rows = rows[first:]  # Any above are titles.
    if odd := next((row for row in rows if len(row.cells) != width), None):
        raise UserError(
            f"{file}, line {odd.line}: it is not plain which cell is the number and which the name. {LAYOUTS}"
        )
    if width == 2:
        return _number_first([(cells[0], cells[1]) for _, cells in rows])
    if rows and re.fullmatch("names?|(class|label)(e?s| ?names?)?", plain_title(rows[0].cells[0])):
        rows = rows[1:]
    if gap := next((row for n, row in enumerate(rows) if row.line != rows[0].line + n), None):
        raise UserError(f"{file} has a gap above line {gap.line}, so the numbers of the names below it are in doubt.")
    return [(number, row.cells[0]) for number, row in enumerate(rows)]
