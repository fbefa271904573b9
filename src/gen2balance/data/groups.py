"""Head, tail and few-shot classes, and the fill."""

from collections.abc import Mapping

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


def fill(counts: Mapping[str, int], target: int | None) -> dict[str, int]:
    """The clips that each class lacks, max(0, B - N_c)."""
    size = fill_target(counts, target)
    return {name: max(0, size - count) for name, count in counts.items()}
