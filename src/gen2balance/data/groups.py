"""Head, tail and few-shot classes, and the fill."""

from collections.abc import Mapping

FEW_BELOW = 20


def groups(counts: Mapping[str, int]) -> dict[str, str]:
    """Head is the fewest largest classes that hold over half the clips; few has under 20 clips; tail is the rest."""
    total, held, found = sum(counts.values()), 0, {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        found[name] = "head" if 2 * held <= total else "few" if counts[name] < FEW_BELOW else "tail"
        held += counts[name]
    return found


def fill(counts: Mapping[str, int], target: int | None) -> dict[str, int]:
    """The clips that each class lacks, max(0, B - N_c). No target means the largest class."""
    target = max(counts.values()) if target is None else target
    return {name: max(0, target - count) for name, count in counts.items()}
