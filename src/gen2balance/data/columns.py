"""Which column of a list holds what, and how its cells are read."""

import re
from dataclasses import dataclass

from gen2balance.names import Span, identity

_PATH = "(video|file|clip) ?path|path|video|file ?name|file|video name|clip|video file|clip name|frame dir"
_UNIT = "( in)?( ?(s|secs?|seconds|ms|msec|milliseconds)| (hh )?mm ss)?"
_MOMENT = "((segment|clip|event|action|t|time|timestamp) ?)?({})( ?(time|timestamp|t))?" + _UNIT
TITLES = {
    "path": ("path", "video path", "file ?path", "video", "file", "file ?name", "video name", "clip", _PATH),
    "youtube": ("youtube id",),
    "id": ("video id", "clip id", "id"),
    "label": ("class name", "label name", "label", "class", "category", "action", "tag", "activity", "labels"),
    "split": ("split", "subset", "set"),
    "source": ("source", "source (id|video)"),
    "start": (_MOMENT.format("start|begin|onset|from"),),
    "end": (_MOMENT.format("end|stop|finish|offset|to"),),
    "duration": ("(duration|length)" + _UNIT,),
}
"""For each role, patterns for its title. An earlier one wins."""
PUBLIC_LABELS = {"placeholders": "template", "verb class": "verb class"}
"""A title that marks a data set (Something-Something, EPIC-Kitchens), and the title of that data set's classes."""


def plain_title(cell: str) -> str:
    return identity(re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w]", " ", cell))


@dataclass(frozen=True)
class Columns:
    titles: list[str]
    """As they were typed."""
    places: dict[str, int]
    """By role."""

    @classmethod
    def of(cls, cells: list[str], label_column: str | None) -> "Columns | None":
        """None unless this row is a header that names a clip and a class."""
        titles = list(map(plain_title, cells))
        public = [title for mark, title in PUBLIC_LABELS.items() if mark in titles]
        labels = [re.escape(plain_title(label_column))] if label_column else [*public, *TITLES["label"]]
        places = {}
        for role, patterns in (TITLES | {"label": tuple(labels)}).items():
            found = [n for pattern in patterns for n, title in enumerate(titles) if re.fullmatch(pattern, title)]
            if found:
                places[role] = found[0]
        clip_roles = [role for role in ("path", "youtube", "id") if role in places]
        if "label" not in places or not clip_roles:
            return None
        unneeded = clip_roles[1:] + (["duration"] if "end" in places or "start" not in places else [])
        width = max(n for n, cell in enumerate(cells) if cell) + 1
        return cls(cells[:width], {role: place for role, place in places.items() if role not in unneeded})

    @property
    def unused(self) -> dict[int, str]:
        return {n: title for n, title in enumerate(self.titles) if n not in self.places.values()}

    def title(self, role: str) -> str:
        return self.titles[self.places[role]]

    def cell(self, cells: list[str], role: str) -> str:
        place = self.places.get(role, len(cells))
        return cells[place] if place < len(cells) else ""

    def doubt(self) -> str:
        """Why the columns cannot be read as they were meant, if so."""
        has_start = "start" in self.places
        if has_start != ("end" in self.places or "duration" in self.places):
            named = self.title("start" if has_start else "end")
            return f"`{named}` marks one end of a segment. Give both `start` and `end` in seconds, or rename it"
        unused = {plain_title(title): title for title in self.unused.values()}
        starts = [title for plain, title in unused.items() if re.search(r"\b(start|begin|first frame)", plain)]
        ends = [title for plain, title in unused.items() if re.search(r"\b(end|stop|last frame)", plain)]
        if starts and ends and not has_start:
            return (
                f"`{starts[0]}` and `{ends[0]}` seem to mark segments. Give `start` and `end` in seconds or hh:mm:ss, "
                "or rename them to read whole videos"
            )
        return ""

    def further_labels(self) -> list[int]:
        """The places of columns such as `label 2`, or of a second `label`."""
        first = plain_title(self.title("label"))
        return [n for n, title in self.unused.items() if re.fullmatch(rf"{re.escape(first)} ?\d*", plain_title(title))]

    def span(self, cells: list[str]) -> Span | None:
        """None for a row with no times, which is a whole video. Raises ValueError with the cause."""
        last = "end" if "end" in self.places else "duration"
        if not self.cell(cells, "start") and not self.cell(cells, last):
            return None
        start, end = (_seconds(self.cell(cells, role), self.title(role)) for role in ("start", last))
        if last == "duration":
            end += start
        if round(end, 3) <= round(start, 3):
            raise ValueError(f"the segment ends at {end:g} s, which is not after its start at {start:g} s")
        return Span(round(start, 3), round(end, 3))


def _seconds(text: str, title: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the {title} `{text}` may be a decimal or a thousand. Write it with a point, or with neither")
    match = re.fullmatch(
        r"((?:\d+:)?\d+:(?=[0-5]?\d\b))?(\d+(?:[.,]\d*)?(?:e[+-]?0?\d)?|\.\d+) ?(?:s|sec)?", text, re.I
    )
    if not match:
        raise ValueError(f"the {title} `{text}` is not a time in seconds or hh:mm:ss")
    seconds = float(match[2].replace(",", "."))
    if match[1]:
        return seconds + sum(int(n) * 60**power for power, n in enumerate(reversed(match[1].split(":")[:-1]), 1))
    return seconds / 1000 if re.search(r"\b(ms|msec|milliseconds)$", plain_title(title)) else seconds
