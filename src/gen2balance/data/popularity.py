"""How often each class is mentioned: from a table of counts, or by searching captions."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

from gen2balance.data.sheets import SEPARATORS
from gen2balance.errors import UserError
from gen2balance.files import open_text
from gen2balance.names import identity, phrase

SAMPLED_LINES = 20_000
COUNT_TITLES = ("count", "counts", "hits", "mentions", "frequency", "popularity")


def hits(file: Path, classes: Collection[str]) -> dict[str, int]:
    """A file is a table if at least half of the lines that mention a class have it as a cell beside others."""
    if not file.is_file():
        raise UserError(f"dataset.popularity: {file} is not a file.")
    names = {spell(name): name for spell in (phrase, identity) for name in classes}
    with open_text(file) as lines:
        sample = list(islice(lines, SAMPLED_LINES))
        rows = {
            separator: sum(len(row) > 1 and any(identity(c) in names for c in row) for row in _rows(sample, separator))
            for separator in SEPARATORS + " "
        }
        best = max(rows, key=rows.__getitem__)
        if rows[best] and 2 * rows[best] >= sum(map(bool, _mentions(sample, names))):
            return _table(file, _rows(chain(sample, lines), best), names)
        found = Counter(name for line in _mentions(chain(sample, lines), names) for name in line)
    if not found:
        raise UserError(f"dataset.popularity: {file} mentions none of the classes.")
    return found


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    for line in lines:
        if separator == " ":
            yield list(match.groups()) if (match := re.fullmatch(r"(.*\S)\s+(\d\S*)\s*", line)) else []
        else:
            yield next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _mentions(lines: Iterable[str], names: Mapping[str, str]) -> Iterator[list[str]]:
    wanted: dict[tuple[str, ...], list[str]] = {}
    for name in set(names.values()):
        wanted.setdefault(tuple(re.findall(r"\w+", phrase(re.sub(r"\(.*?\)", "", name)))), []).append(name)
    lengths = {len(words) for words in wanted}
    for line in lines:
        words = re.findall(r"\w+", identity(line))
        runs = {tuple(words[i : i + n]) for n in lengths for i in range(len(words) - n + 1)}
        yield [name for run in runs & wanted.keys() for name in wanted[run]]


def _table(file: Path, rows: Iterable[list[str]], names: Mapping[str, str]) -> dict[str, int]:
    counts = Counter[str]()
    column = None
    width = 0
    for number, row in enumerate(rows, 1):
        cells = [identity(cell) for cell in row]
        location = f"dataset.popularity: {file}, line {number}"
        if name := next((cell for cell in cells if cell in names), None):
            others = [cell for cell in cells if cell and cell != name] if column is None else cells[column:][:1]
            if len(others) != 1 or (width and any(cells[width:])):
                raise UserError(f"{location}: expected a class and a count. With more columns, head one `count`.")
            if (count := _whole(others[0])) is None:
                raise UserError(f"{location}: the count `{others[0]}` is not plainly a whole number.")
            counts[names[name]] += count
        elif not counts and (title := next((cell for cell in cells if cell in COUNT_TITLES), None)):
            column = cells.index(title)
            width = len(cells)
    if absent := sorted(set(names.values()) - counts.keys()):
        raise UserError(f"dataset.popularity: {file} has no count for {', '.join(absent[:10])}. Give each class a row.")
    return counts


def _whole(text: str) -> int | None:
    """`34.000` is refused, since it may be 34 or 34,000."""
    if re.fullmatch(r"\d{1,3}([,.' ]\d{3})+", text):
        return None if re.fullmatch(r"\d+\.000", text) else int(re.sub(r"\D", "", text))
    if re.fullmatch(r"\+?\d+([.,]\d+)?(e\+?\d\d?)?", text) and (value := float(text.replace(",", "."))).is_integer():
        return int(value)
    return None
