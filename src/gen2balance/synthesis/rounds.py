"""The record of how a budget of clips was spent. A rerun or a clone reads it, and a larger budget appends to it."""

import re
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from gen2balance.files import names_in, read_json
from gen2balance.store import Store

ROUNDS = 3
"""That a budget is spent in. Each loads the generator again."""


def round_size(budget: int, spent: int) -> int:
    return min(budget - spent, -(-budget // ROUNDS))


@dataclass(frozen=True)
class Round:
    """Classes are given by their folders, which a rename keeps."""

    order: list[str]
    """The class of each clip, best first. It is empty if no further clip was worth making."""
    basis: str = ""
    """A hash of what was measured. An empty round ends the spending only while that stays the same."""
    taken_for: dict[str, list[str]] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    """The clips of earlier rounds that had been rejected or filtered out."""


@dataclass(frozen=True)
class RoundLog:
    store: Store
    collection: str

    def path(self, number: int) -> Path:
        return self.store.root / "synthetic" / self.collection / f"round-{number:04d}.json"

    @cached_property
    def rounds(self) -> list[Round]:
        """If two clones each chose a round, both keep the same one of the two under its number."""
        folder = self.path(0).parent
        names = (name for name in names_in(folder, "round-") if re.fullmatch(r"round-\d+\.json", name))
        return [Round(**read_json(folder / name)) for name in names]

    def bought(self, budget: int | None = None) -> Counter[str]:
        """Among the first clips, how many each class has."""
        return Counter([folder for own in self.rounds for folder in own.order][:budget])

    def put(self, number: int, chosen: Round) -> None:
        self.store.put_json(self.path(number), asdict(chosen))
