"""The clips that a person is to judge, what they have said so far, and where they left off."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gen2balance.files import replace
from gen2balance.names import digest
from gen2balance.prompts.writer import Profile

GRID = 12
"""Clips on a page of the review. A study shows one at a time."""


class Item(NamedTuple):
    name: str
    path: str
    label: str
    about: Callable[[], str] = str
    is_stored: bool = False
    """Whether it is a clip of the store that may be sent as it is."""


class ClassGuide(NamedTuple):
    """What a reviewer compares a class's clips with."""

    name: str
    profile: Callable[[], Profile | None]
    real_paths: list[str]


class Worklist:
    """Group 0 is every clip, in the order given. Group n + 1 is those of class n. A blind study has no classes."""

    def __init__(
        self,
        items: Sequence[Item],
        classes: Sequence[ClassGuide],
        said: Mapping[str, str],
        save: Callable[[dict[str, str]], None],
        place_file: Path,
    ) -> None:
        self.items = items
        self.classes = classes
        self.blind = not classes
        self.said = dict(said)
        self.save = save
        self.place_file = place_file
        self.key = digest("\n".join([*(item.path + item.label for item in items), *(own.name for own in classes)]))
        """Clips go by number, so a page that was opened on another list must not be obeyed."""
        self._class_numbers = {own.name: number for number, own in enumerate(classes)}
        self.groups: list[list[int]] = [list(range(len(items))), *([] for _ in classes)]
        for number, item in enumerate(items if classes else ()):
            self.groups[1 + self._class_numbers[item.label]].append(number)
        self._counts = Counter((item.label, said[item.name]) for item in items if item.name in said)

    def tally(self) -> list[dict[str, int]]:
        """For each group."""
        counts = self._counts.copy()
        verdicts = ("accept", "reject")
        whole = {verdict: sum(n for (_, said), n in counts.items() if said == verdict) for verdict in verdicts}
        by_class = [{verdict: counts[own.name, verdict] for verdict in verdicts} for own in self.classes]
        return [own | {"total": len(group)} for own, group in zip([whole, *by_class], self.groups, strict=True)]

    def judge(self, verdicts: Mapping[int, str]) -> None:
        self.save({self.items[number].name: verdict for number, verdict in verdicts.items()})
        for number, verdict in verdicts.items():
            item = self.items[number]
            self._counts[item.label, self.said.get(item.name, "none")] -= 1
            self._counts[item.label, verdict] += 1
            self.said[item.name] = verdict

    def _verdict(self, number: int) -> str:
        return self.said.get(self.items[number].name, "none")

    def _first_unjudged(self, group: int) -> int | None:
        return next((at for at, number in enumerate(self.groups[group]) if self._verdict(number) == "none"), None)

    def page(self, group: int, position: int) -> dict[str, Any]:
        """The page of a group that holds a position. Past the group's end, it has no clips."""
        size = 1 if self.blind else GRID
        members = self.groups[group]
        start = position - position % size if position < len(members) else len(members)
        clips = [
            {
                "number": number,
                "label": self.items[number].label,
                "class": self._class_numbers.get(self.items[number].label),
                "about": self.items[number].about(),
                "verdict": self._verdict(number),
            }
            for number in members[start : start + size]
        ]
        return {"start": start, "clips": clips, "unjudged": self._first_unjudged(group), "tally": self.tally()}

    def real_clips(self, number: int) -> list[str]:
        return self.classes[number].real_paths if number < len(self.classes) else []

    def describe_class(self, number: int) -> dict[str, Any]:
        guide = self.classes[number]
        profile = guide.profile()
        return {"name": guide.name, "profile": profile.model_dump() if profile else None, "real": len(guide.real_paths)}

    def remember(self, group: int, number: int) -> None:
        """By name, since the order changes when the clips are scored."""
        replace(self.place_file, json.dumps({"by_class": group > 0, "clip": self.items[number].name}))

    def _place(self) -> tuple[int, int]:
        """A rater goes on at the first trial with no answer, and a reviewer at the last clip that they were on."""
        if not self.blind:
            with suppress(OSError, ValueError, KeyError):
                place = json.loads(self.place_file.read_bytes())
                number = [item.name for item in self.items].index(place["clip"])
                group = 1 + self._class_numbers[self.items[number].label] if place["by_class"] else 0
                return group, self.groups[group].index(number)
        first = self._first_unjudged(0)
        return 0, len(self.items) if first is None else first

    def opening(self) -> dict[str, Any]:
        group, position = self._place()
        names = ["All classes", *(own.name for own in self.classes)]
        return {"listing": self.key, "blind": self.blind, "groups": names, "group": group, "position": position}
