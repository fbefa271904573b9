"""Head, tail and few-shot classes, and the fill."""

import heapq
from collections.abc import Mapping

from gen2balance.errors import UserError
from gen2balance.names import identity

FEW_BELOW = 20


def groups(counts: Mapping[str, int]) -> dict[str, str]:
    """Head is the fewest largest classes that hold over half the clips; few has under 20 clips; tail is the rest."""
    total = sum(counts.values())
    held = 0
    found = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        found[name] = "head" if 2 * held <= total else "few" if counts[name] < FEW_BELOW else "tail"
        held += counts[name]
    return found


def fill_target(counts: Mapping[str, int], target: int | None) -> int:
    """B. No target means the largest class."""
    return max(counts.values()) if target is None else target


def fill(counts: Mapping[str, int], target: int | None, own_targets: Mapping[str, int] | None = None) -> dict[str, int]:
    """The clips that each class lacks, max(0, B - N_c). `own_targets` stand in for B, under any spelling of a class."""
    size = fill_target(counts, target)
    own = {identity(name): own_size for name, own_size in (own_targets or {}).items()}
    if unknown := own.keys() - set(map(identity, counts if own else ())):
        raise UserError(f"fill.classes names classes that the data set lacks: {', '.join(sorted(unknown))}.")
    return {name: max(0, (own.get(identity(name), size) if own else size) - count) for name, count in counts.items()}


def level(counts: Mapping[str, int], room: Mapping[str, int], clips: int) -> dict[str, int]:
    """Shares out some clips, each to the smallest class that still has room."""
    added = dict.fromkeys(counts, 0)
    queue = sorted((count, name) for name, count in counts.items() if room[name] > 0)
    for _ in range(min(clips, sum(room[name] for _, name in queue))):
        size, name = heapq.heappop(queue)
        added[name] += 1
        if added[name] < room[name]:
            heapq.heappush(queue, (size + 1, name))
    return added
