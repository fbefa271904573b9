"""Gives each clip one class, by name."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from gen2balance.data import public
from gen2balance.data.class_names import NUMBER, read_names
from gen2balance.data.entries import Entry
from gen2balance.errors import UserError, some
from gen2balance.names import identity

SEVERAL_NUMBERS = re.compile(r"\d+([\s,;|]+\d+)+")
COLLECTION = re.compile(r"""\{\s*["'].*\}|\[\s*(["'\d].*)?\]""", re.DOTALL)


def _number(label: str) -> int | None:
    match = NUMBER.fullmatch(label)
    return int(match[1]) if match else None


def _check_one_class(file: Path, entries: list[Entry]) -> None:
    first_with = {entry.label: entry for entry in reversed(entries)}
    classes = set(map(identity, first_with))
    for label, entry in reversed(first_with.items()):
        readings = (re.split(marks, label) for marks in (r"[,;|+/&]", r"\s+"))
        joins_classes = any(len(parts) > 1 and classes.issuperset(map(identity, parts)) for parts in readings)
        if joins_classes or SEVERAL_NUMBERS.fullmatch(label) or COLLECTION.fullmatch(label):
            raise UserError(
                f"{file} gives {entry.path} the label `{label}`, which reads as several classes. A clip has one class: "
                "keep one, or give the combination a name of its own, such as `a_and_b`."
            )


def named(file: Path, entries: list[Entry], names: Path | None, notes: list[str]) -> list[Entry]:
    """The entries of a list, with numbers turned into the names in the file `names`."""
    _check_one_class(file, entries)
    if names:
        return from_numbers(file, entries, names, notes)
    numbers = {entry.label: _number(entry.label) for entry in entries}
    if None in numbers.values():
        return entries
    if all(public.ucf_class(entry.path) for entry in entries):
        return [entry._replace(label=public.ucf_class(entry.path)) for entry in entries]
    unlabelled = [entry.path for entry in entries if numbers[entry.label] == -1]
    if unlabelled and set(numbers.values()) != {-1, 1}:
        raise UserError(
            f"{file} gives the label -1, which usually means none, to {some(unlabelled)}. Remove those rows, or name "
            "the class in dataset.classes."
        )
    return [entry if entry.label.isdecimal() else entry._replace(label=str(numbers[entry.label])) for entry in entries]


def from_numbers(where: Path, entries: list[Entry], names: Path, notes: list[str]) -> list[Entry]:
    """A label that is one of the names already may stand among the numbers."""
    known = read_names(names)
    numbers = {entry.label: _number(entry.label) for entry in entries}
    if all(number is None for number in numbers.values()):
        notes.append(f"{where} names its classes, so {names} is not used for it.")
        return entries
    shift = _shift(where, entries, names, known)
    spellings = {identity(name): name for name in known.values()}
    found = {
        label: spellings.get(identity(label)) if number is None else known.get(number + shift)
        for label, number in numbers.items()
    }
    if unknown := sorted(label for label, name in found.items() if name is None):
        raise UserError(
            f"{names} has no name for the labels {some(unknown, 10)} of {where}. It counts from {min(known)} to "
            f"{max(known)}. Make the two count alike, and remove any row that has no class."
        )
    shown = some(f"{label} is {found[label]}" for label in sorted(found, key=lambda label: numbers[label] or 0))
    why = f", which counts from one {'higher' if shift > 0 else 'lower'}, as the videos' paths show" if shift else ""
    notes.append(f"{where} takes its class names from {names}{why}: {shown}.")
    return [entry._replace(label=found[entry.label] or "") for entry in entries]


def _shift(where: Path, entries: list[Entry], names: Path, known: Mapping[int, str]) -> int:
    """What to add to a label. Lists count from 0 or from 1, and a clip's folder or name may tell which."""
    numbers = {identity(name): number for number, name in known.items()}
    shifts = Counter[int]()
    for entry in entries:
        said = identity(public.ucf_class(entry.path) or Path(entry.path).parent.name)
        if said in numbers and (label := _number(entry.label)) is not None:
            shifts[numbers[said] - label] += 1
    if 2 * shifts.total() < len(entries) or 2 * shifts[0] > shifts.total():
        return 0
    if set(shifts) in ({1}, {-1}):
        return next(iter(shifts))
    raise UserError(
        f"By {names}, most labels of {where} name another class than the video's own folder or file name does. "
        "Set dataset.classes to the file that the list was numbered by."
    )
