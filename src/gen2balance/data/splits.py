"""Seeded splits. Each depends on names and content alone, never on the order of a list."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from gen2balance.data.listing import Entry
from gen2balance.errors import UserError
from gen2balance.files import digest, identity, read_text


def by_class(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    classes: dict[str, list[Entry]] = {}
    for entry in entries:
        classes.setdefault(entry.label, []).append(entry)
    return classes


def hold_out(entries: list[Entry], share: float, seed: int) -> tuple[list[Entry], list[Entry]]:
    """Holds out about `share` of each class, in whole source videos, and leaves every class a clip to train on."""
    classes = [Counter(entry.source for entry in members) for _, members in sorted(by_class(entries).items())]
    orders = [sorted(sizes, key=lambda source: digest([seed, "hold", source])) for sizes in classes]
    kept, held = {order[-1] for order in orders}, set[str]()
    for sizes, order in zip(classes, orders, strict=True):
        taken = sum(size for source, size in sizes.items() if source in held)
        for source in order:
            if source not in kept and source not in held and taken < share * sizes.total():
                held.add(source)
                taken += sizes[source]
    return [e for e in entries if e.source not in held], [e for e in entries if e.source in held]


def draw(entries: list[Entry], counts: Mapping[str, int], seed: int) -> list[Entry]:
    """At most `counts` clips of each class. A smaller count takes a subset of a larger one."""

    def rank(entry: Entry) -> tuple[str, str]:
        cut = re.search(r"_c\d\d\.\w+$", entry.path)  # UCF-101 has several clips of one source.
        return digest([seed, "draw", entry.source, cut[0][:4] if cut else ""]), entry.path

    return [e for name, members in by_class(entries).items() for e in sorted(members, key=rank)[: counts[name]]]


def long_tail(counts: Mapping[str, int], ratio: float, seed: int) -> dict[str, int]:
    """Counts that fall exponentially from the largest class to 1/ratio of it."""
    order = sorted(counts, key=lambda name: (-counts[name], digest([seed, "tail", identity(name)])))
    steps = max(1, len(order) - 1)
    return {
        name: min(counts[name], max(1, round(counts[order[0]] * ratio ** (-rank / steps))))
        for rank, name in enumerate(order)
    }


def reorder(profile: Iterable[int], hits: Mapping[str, int], available: Mapping[str, int]) -> dict[str, int]:
    """Gives the largest count to the class with the most hits, and so on down, as far as each has clips."""
    order = sorted(available, key=lambda name: (-hits.get(name, 0), name))
    return {name: min(n, available[name]) for name, n in zip(order, sorted(profile, reverse=True), strict=True)}


def phrase(name: str) -> str:
    """A class name as words: `HandstandWalking` and `handstand_walking` give `handstand walking`."""
    return identity(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def popularity(file: Path, classes: Iterable[str]) -> dict[str, int]:
    """Hits for each class, from a `class,count` table or by counting the captions that contain its name."""
    names = {identity(name): name for name in classes}
    with open(file, encoding="utf-8-sig", errors="replace") as lines:
        opening = [line for _, line in zip(range(20), lines, strict=False)]
    for separator in ",;\t":
        if any(_count_row(row, names) for row in csv.reader(opening, delimiter=separator)):
            rows = csv.reader(read_text(file).splitlines(), delimiter=separator)
            return dict(pair for row in rows if (pair := _count_row(row, names)))
    wanted: dict[tuple[str, ...], list[str]] = {}
    for name in names.values():
        wanted.setdefault(tuple(re.findall(r"\w+", phrase(re.sub(r"\(.*?\)", "", name)))), []).append(name)
    lengths, hits = {len(words) for words in wanted}, Counter[str]()
    with open(file, encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            words = re.findall(r"\w+", line.casefold())
            runs = {tuple(words[i : i + n]) for n in lengths for i in range(len(words) - n + 1)}
            hits.update(name for run in runs & wanted.keys() for name in wanted[run])
    if not hits:
        raise UserError(f"dataset.popularity: {file} mentions none of the classes.")
    return hits


def _count_row(row: list[str], names: Mapping[str, str]) -> tuple[str, int] | None:
    cells = [cell.strip() for cell in row if cell.strip()]
    for name, count in (cells, cells[::-1]) if len(cells) == 2 else ():
        if identity(name) in names and re.fullmatch(r"\d[\d,. ]*", count):
            if not re.fullmatch(r"\d+|\d{1,3}([,. ]\d{3})+", count):
                raise UserError(f"dataset.popularity: the count of {name}, {count}, is not a whole number.")
            return names[identity(name)], int(re.sub(r"\D", "", count))
    return None
