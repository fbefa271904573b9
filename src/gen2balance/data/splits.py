"""Seeded splits. Each depends on names and content alone, never on the order of a list."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from gen2balance.data.listing import Entry
from gen2balance.names import digest, identity


def by_class(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    classes: dict[str, list[Entry]] = {}
    for entry in entries:
        classes.setdefault(entry.label, []).append(entry)
    return classes


def hold_out(entries: list[Entry], share: float, seed: int) -> tuple[list[Entry], list[Entry]]:
    """Holds out about `share` of each class, in whole source videos, and leaves every class a clip to train on."""
    classes = [Counter(entry.source for entry in members) for _, members in sorted(by_class(entries).items())]
    orders = [sorted(sizes, key=lambda source: digest([seed, "hold", source])) for sizes in classes]
    kept = {order[-1] for order in orders}
    held: set[str] = set()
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
    """Keeps the same class sizes, but gives the smallest ones to the classes with the fewest hits."""
    order = sorted(available, key=lambda name: (-hits.get(name, 0), name))
    return {name: min(n, available[name]) for name, n in zip(order, sorted(profile, reverse=True), strict=True)}
