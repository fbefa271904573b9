"""Rows of text cells, from a CSV or TSV file, an Excel workbook or JSON records."""

import csv
import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gen2balance.errors import UserError
from gen2balance.files import read_text

MAX_BYTES = 100 * 10**6
MAX_ROWS = 1_000_000
SEPARATORS = ",;\t|"
WHOLE_LINES = "\x1f"
"""A separator that no line holds."""
WORKBOOKS = (".xlsx", ".xlsm")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("# ") or (self.cells[0] == "#" and not any(self.cells[1:]))


def check_size(file: Path) -> None:
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_BYTES // 10**6} MB for a list.")
    if file.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{file} is in a format that is not read. Save it as .xlsx, or as CSV UTF-8.")


def _check_rows(file: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{file} has more than the limit of {MAX_ROWS:,} rows.")


def text_of(file: Path) -> str:
    text = read_text(file)
    _check_rows(file, text.count("\n"))
    return text


def split_rows(file: Path, text: str, separator: str) -> Iterator[Row]:
    """Those that are not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise UserError(f"{file}, line {reader.line_num}, cannot be read as a table: {error}") from None


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


def workbook(file: Path) -> dict[str, list[Row]]:
    """By name, each sheet that is not empty. A formula gives the value that was last saved."""
    import openpyxl

    sheets: dict[str, list[Row]] = {}
    try:
        with open(file, "rb") as data:
            for sheet in openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs misstate them.
                for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
                    if any(cells := list(map(_cell, values))):
                        _check_rows(file, line)
                        sheets.setdefault(sheet.title, []).append(Row(line, cells))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{file} is not a readable Excel workbook ({error}). Save it again as .xlsx.") from None
    return sheets


def parsed_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except ValueError as error:
        raise UserError(f"{file} is not valid JSON: {error}.") from None


def records(value: Any) -> list[Row]:
    """A JSON list of objects as a table with a header, in which an object's line is its number. Otherwise nothing."""
    if not (isinstance(value, list) and value and all(isinstance(record, dict) for record in value)):
        return []
    titles = list(dict.fromkeys(key for record in value for key in record))
    rows = [Row(number, [_cell(record.get(key)) for key in titles]) for number, record in enumerate(value, 1)]
    return [Row(0, titles), *rows] if titles else []
