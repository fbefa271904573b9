"""Seeded splits. Each depends on names and content alone, never on the order of a list."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from gen2balance.data import public
from gen2balance.data.entries import Entry, by_class
from gen2balance.names import digest, identity


def _group(entry: Entry) -> str:
    return entry.group or entry.source


def _sizes(entries: Iterable[Entry]) -> dict[str, Counter[str]]:
    """For each group, its clips by class."""
    sizes: dict[str, Counter[str]] = {}
    for entry in entries:
        sizes.setdefault(_group(entry), Counter())[entry.label] += 1
    return sizes


def hold_out(
    entries: list[Entry], share: float, seed: int, held_before: Collection[str] = (), kept_before: Collection[str] = ()
) -> tuple[list[Entry], list[Entry]]:
    """Holds out about `share` of each class, in whole groups, and leaves every class a clip to train on.

    A group that would take a class far past its share is held only where a class would otherwise have no clip held.
    The groups `held_before` and `kept_before` stay where they were.
    """
    sizes = _sizes(entries)
    totals = Counter(entry.label for entry in entries)
    held: set[str] = set()
    taken = Counter[str]()

    def take(group: str, limit: float) -> None:
        after = {name: taken[name] + size for name, size in sizes[group].items()}
        if group not in held and all(n < totals[name] and n <= limit * totals[name] for name, n in after.items()):
            held.add(group)
            taken.update(sizes[group])

    for group in sorted(sizes.keys() & set(held_before)):
        take(group, 1)
    for name, members in sorted(by_class(entries).items()):
        free = {_group(entry) for entry in members if _group(entry) not in kept_before}
        order = sorted(free, key=lambda group: digest([seed, "hold", group]))
        for group in order:
            if taken[name] < share * totals[name]:
                take(group, min(2 * share, (1 + share) / 2))
        for group in sorted(order, key=lambda group: sizes[group].total()):
            if not taken[name]:
                take(group, 1)
    return [e for e in entries if _group(e) not in held], [e for e in entries if _group(e) in held]


def deal(entries: list[Entry], folds: int, seed: int, before: Mapping[str, int]) -> dict[str, int]:
    """Each group's fold, from 1, with every class spread as evenly as whole groups allow.

    A group that holds all of a class that is left to train on has no fold, and is never tested.
    """
    sizes = _sizes(entries)
    totals = Counter(entry.label for entry in entries)
    loads = {fold: Counter[str]() for fold in range(1, folds + 1)}
    dealt: dict[str, int] = {}

    def order(group: str) -> tuple[bool, int, int, str]:
        rarest = min(totals[name] for name in sizes[group])
        return group not in before, rarest, -sizes[group].total(), digest([seed, "fold", group])

    for group in sorted(sizes, key=order):
        own = sizes[group]
        crowding = {fold: sum(load[name] * own[name] / totals[name] for name in own) for fold, load in loads.items()}
        choices = sorted(loads, key=lambda fold: (fold != before.get(group), crowding[fold], loads[fold].total()))
        fitting = [fold for fold in choices if all(loads[fold][name] + own[name] < totals[name] for name in own)]
        if fitting:
            dealt[group] = fitting[0]
            loads[fitting[0]].update(own)
    return dealt


def draw(entries: list[Entry], counts: Mapping[str, int], seed: int) -> list[Entry]:
    """At most `counts` clips of each class. A smaller count takes a subset of a larger one."""

    def rank(entry: Entry) -> tuple[str, str]:
        cut = re.search(r"_c\d\d\.\w+$", entry.path)  # UCF-101 has several clips of one source.
        name = entry.public_id or entry.sha256 or (entry.path if entry.problem else public.stem(entry.path))
        return digest([seed, "draw", name, cut[0][:4] if cut else ""]), entry.address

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
