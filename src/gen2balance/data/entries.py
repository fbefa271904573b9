"""A clip on its way from a folder or a list to the manifest."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gen2balance.names import Span, address, identity

MAX_CLASSES = 10_000
TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
_PARTS = {
    **dict.fromkeys(("train", "training", "train set", "trainset"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "val set", "validation set"), VALIDATION),
    **dict.fromkeys(("test", "testing", "test set", "testset"), TEST),
}


class Entry(NamedTuple):
    path: str
    """The file or the folder of frames, relative to the split's root."""
    label: str
    source: str = ""
    """The longer video that it was cut from, where a column, its name or its span tells."""
    part: str = ""
    """train, validation, test, or the number of a fold. Empty until a column, a folder or a draw says."""
    span: Span | None = None
    public_id: str = ""
    """Its UCF-101 group or YouTube id."""
    sha256: str = ""
    """This and the next three are known once the file has been opened."""
    problem: str = ""
    seconds: float = 0.0
    colours: str = ""
    group: str = ""
    """Names all the clips that it is joined to by source, by content or by look."""

    @property
    def address(self) -> str:
        return address(self.path, self.span)

    @property
    def marks(self) -> list[str]:
        """Two clips with a mark in common are surely from one video."""
        return [mark for mark in (self.source, self.sha256[:16]) if mark]


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Whatever was supplied and is not among the entries, and any reading that the user should know of."""


def part_named(name: str) -> str | None:
    """The part that a split cell, a folder or a sheet stands for."""
    return _PARTS.get(identity(name))


def by_class(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    classes: dict[str, list[Entry]] = {}
    for entry in entries:
        classes.setdefault(entry.label, []).append(entry)
    return classes
