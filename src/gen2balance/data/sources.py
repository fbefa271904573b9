"""Which clips come from one source video, and so must stay on one side of every split."""

import base64
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from gen2balance.data.entries import TEST, TRAIN, Entry, by_class
from gen2balance.errors import some

if TYPE_CHECKING:
    from gen2balance.video import Frames

ALIKE = (0.75, 0.85, 0.95)
"""Two clips of a class look alike if the cosine of their `colours` is above the first of these.

Chance likenesses make long chains in a large class, and those are taken apart again at the next.
"""
LONGEST_CHAIN = 30
MOST_OF_CLASS = 0.8
"""If more of a class than this looks alike, as with a fixed camera, no fifth could be held out by look."""
BLOCK = 256
HASH = re.compile("[0-9a-f]{16}")


def colours(frame: "Frames") -> str:
    """The square root of a picture's histogram over 4 levels of luma and 8 of each chroma, a byte to a bin.

    The chroma bins are narrow, since the tint of a camera and its light outlasts a change of view.
    """
    import numpy as np

    red, green, blue = frame.reshape(-1, 3).astype(np.int64).T
    luma = (299 * red + 587 * green + 114 * blue) // 1000
    cb = (564 * (blue - luma) // 8000 + 4).clip(0, 7)
    cr = (713 * (red - luma) // 8000 + 4).clip(0, 7)
    shares = np.bincount(luma // 64 * 64 + cb * 8 + cr, minlength=256) / len(luma)
    return base64.b64encode((255 * np.sqrt(shares)).round().astype(np.uint8).tobytes()).decode()


def _chained(entries: Sequence[Entry], cosine: float) -> list[list[Entry]]:
    """The sets that chains of likeness join."""
    import numpy as np

    data = b"".join(base64.b64decode(entry.colours) for entry in entries)
    vectors = np.frombuffer(data, np.uint8).reshape(len(entries), -1).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    waiting = np.arange(len(entries))
    found = []
    while len(waiting):
        members = [int(waiting[0])]
        waiting = waiting[1:]
        compared = 0
        while compared < len(members) and len(waiting):
            block = members[compared : compared + BLOCK]
            compared += len(block)
            is_alike = (vectors[block] @ vectors.T).max(0)[waiting] > cosine
            members += waiting[is_alike].tolist()
            waiting = waiting[~is_alike]
        found.append([entries[member] for member in members])
    return found


def _look_alikes(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The sets of a class's clips that look alike. One may still be too large to say anything of sources."""
    largest = min(MOST_OF_CLASS * len(entries), LONGEST_CHAIN)
    sets = _chained(entries, ALIKE[0])
    for cosine in ALIKE[1:]:
        sets = [part for alike in sets for part in (_chained(alike, cosine) if len(alike) > largest else [alike])]
    return sets


class _Unions:
    """Sets of marks. Each goes by its least mark, a source before a hash, whatever the order of joining."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}

    def name(self, mark: str) -> str:
        root = mark
        while root in self.parents:
            root = self.parents[root]
        while mark != root:
            self.parents[mark], mark = root, self.parents[mark]
        return root

    def join(self, marks: Iterable[str]) -> None:
        least, *others = sorted(set(map(self.name, marks)), key=lambda mark: (bool(HASH.fullmatch(mark)), mark))
        self.parents |= dict.fromkeys(others, least)


def _marks(entry: Entry) -> list[str]:
    return entry.marks or [entry.address]


def grouped(
    entries: list[Entry],
    *,
    by_look: bool,
    earlier: Callable[[Entry], str | None] = lambda entry: None,
    notes: list[str] | None = None,
) -> list[Entry]:
    """Gives each entry its `group`. Only clips of no known source are joined by their look.

    `earlier` gives the part that an earlier split put a clip in. A look never joins two parts, since no clip may move.
    """
    unions = _Unions()
    for entry in entries:
        unions.join(_marks(entry))
    all_alike = []
    kept_apart = 0
    unknown = [entry for entry in entries if by_look and entry.colours and not entry.source]
    for name, members in sorted(by_class(unknown).items()):
        for alike in _look_alikes(members):
            if len(alike) > MOST_OF_CLASS * len(members):
                all_alike += [name] if len({entry.sha256 for entry in alike}) > 1 else []
                continue
            sides = Counter(filter(None, map(earlier, alike)))
            side_of_new = TRAIN if TRAIN in sides or not sides else min(sides)
            kept_apart += sides.total() - sides[side_of_new]
            for side in {side_of_new, *sides}:
                unions.join(entry.sha256[:16] for entry in alike if (earlier(entry) or side_of_new) == side)
    if notes is not None and all_alike:
        notes.append(
            f"Nearly all the clips of {some(all_alike)} look alike, so they are split as if each were its own video. "
            "If some are cut from one video, the scores will be too high: name it in a list's `source` column."
        )
    if notes is not None and kept_apart:
        notes.append(
            f"{kept_apart:,} held-out clips look like clips that are trained on, but stay where an earlier split put "
            "them. To split afresh, delete data/manifest.json."
        )
    return [entry._replace(group=unions.name(_marks(entry)[0])) for entry in entries]


def grouped_with(entries: list[Entry], real: list[Entry], *, by_look: bool) -> list[Entry]:
    """A pool's entries, each in the group of a real clip that it is joined to: a test clip's, if there is one."""
    joined = grouped(real + entries, by_look=by_look)
    pairs = sorted(zip(real, joined, strict=False), key=lambda pair: (pair[0].part == TEST, pair[0].part != TRAIN))
    names = {together.group: alone.group for alone, together in pairs}
    return [entry._replace(group=names.get(entry.group, entry.group)) for entry in joined[len(real) :]]
