"""Reads the user's tables of texts by class: descriptions, and prompts."""

import difflib
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from gen2balance.data import sheets
from gen2balance.data.columns import plain_title
from gen2balance.data.entries import MAX_CLASSES
from gen2balance.data.sheets import SEPARATORS, Row
from gen2balance.errors import UserError
from gen2balance.names import identity

PROFILES = "profiles"
"""The value of dataset.descriptions that stands for the prompt writer's definitions."""
_CLASS = "(class|label|category|action)( name)?|name"
_TEXT = {"description": "desc(ription)?s?|definition|text", "prompt": "prompts?|caption|text"}
MAX_TEXT = 1900


def _header(rows: list[Row], column: str) -> tuple[int, list[int]] | None:
    """Its place among the rows, and the places of the two columns."""
    for number, row in enumerate(islice(rows, 20)):
        titles = list(map(plain_title, row.cells))
        places = [
            n
            for pattern in (_CLASS, _TEXT[column])
            for n in [n for n, t in enumerate(titles) if re.fullmatch(pattern, t)][:1]
        ]
        if len(places) == 2:
            return number, places
    return None


def _texts(file: Path, setting: str, column: str, notes: list[str]) -> Iterator[tuple[int, str, str]]:
    """The line, the class and the text of each row."""
    if not file.is_file():
        raise UserError(f"{setting}: {file} is not a file.")
    sheets.check_size(file)
    if file.suffix.lower() in sheets.WORKBOOKS:
        tables = list(sheets.workbook(file).values())
    else:
        text = sheets.text_of(file)
        tables = [list(sheets.split_rows(file, text, mark)) for mark in SEPARATORS]
    headed = [(rows, header) for rows in tables if (header := _header(rows, column))]
    if not headed:
        raise UserError(f"{setting}: {file} needs a header with the columns `class` and `{column}`.")
    rows, (start, places) = headed[0]
    titles = rows[start].cells
    width = max(n for n, title in enumerate(titles) if title) + 1
    if unused := [title for n, title in enumerate(titles) if title and n not in places]:
        notes.append(f"{file}: these columns are not used: {', '.join(unused)}.")
    for row in rows[start + 1 :]:
        if row.is_comment or row.cells == titles:
            continue
        name, text = (" ".join((row.cells + [""] * width)[place].split()) for place in places)
        if not name or any(row.cells[width:]):
            fault = f"has more cells than the header. Put a {column} in quotes" if name else "names no class"
            raise UserError(f"{file}, line {row.line}, {fault}.")
        if len(text) > MAX_TEXT:
            raise UserError(f"{file}, line {row.line}, is over the limit of {MAX_TEXT:,} characters for a {column}.")
        yield row.line, name, text


def read_prompts(file: Path, classes: Collection[str], notes: list[str]) -> dict[str, list[str]]:
    """By class, as the data set spells it."""
    spelling = {identity(name): name for name in classes}
    found: dict[str, list[str]] = {}
    for line, name, text in _texts(file, "prompts.file", "prompt", notes):
        if identity(name) not in spelling or not text:
            fault = f"names `{name}`, which is not a class of the data set" if text else "has no prompt"
            raise UserError(f"{file}, line {line}, {fault}.")
        found.setdefault(spelling[identity(name)], []).append(text)
    return found


def read_descriptions(file: Path, notes: list[str]) -> dict[str, str]:
    """By class, as the file spells it. A class with an empty cell has an empty description."""
    found: dict[str, tuple[str, str]] = {}
    for line, name, text in _texts(file, "dataset.descriptions", "description", notes):
        if found.setdefault(identity(name), (name, text))[1] != text:
            raise UserError(f"{file}, line {line}, describes `{name}` a second time.")
    if len(found) > MAX_CLASSES:
        raise UserError(f"{file} has more than the limit of {MAX_CLASSES:,} classes.")
    return dict(found.values())


def matched(file: Path, described: dict[str, str], classes: Collection[str], notes: list[str]) -> dict[str, str]:
    """By class, as the data set spells it. Any other row adds a class, unless it looks like a slip."""
    spelling = {identity(name): name for name in classes}
    found = {spelling.get(identity(name), name): text for name, text in described.items()}
    undescribed = {identity(name): name for name in classes if name not in found}
    added = [name for name in found if identity(name) not in spelling]
    for name in added:
        if close := difflib.get_close_matches(identity(name), undescribed, 1, 0.8):
            raise UserError(
                f"{file} describes `{name}`, which has no clips, and not `{undescribed[close[0]]}`. "
                "Correct the name, or give both a row."
            )
        if not found[name]:
            raise UserError(f"{file}: `{name}` has neither a description nor a training clip.")
    if added:
        notes.append(f"Known by their descriptions alone, and only to the best table: {', '.join(added)}.")
    if without := sorted(name for name in classes if not found.get(name)):
        notes.append(f"{file} does not describe these, so their names stand in: {', '.join(without)}.")
    return {name: text for name, text in found.items() if text}
