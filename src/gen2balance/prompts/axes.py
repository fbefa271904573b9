"""Variety by construction: each prompt is written to a brief that fixes all nine axes."""

import random
from collections import Counter
from collections.abc import Iterable

from gen2balance.names import identity, seed_of

Brief = dict[str, str]

# Values that suit any action: the writer makes them concrete. Unequal lengths keep the axes from moving in step.
AXES: dict[str, tuple[str, ...]] = {
    "setting": (
        "in its usual place",
        "at home",
        "in a city",
        "in the countryside",
        "in a large hall",
        "in a park",
        "in a small town",
    ),
    "framing": ("close view", "medium view", "wide view", "high angle", "low angle", "handheld view"),
    "quality": ("sharp footage", "phone footage", "grainy old footage", "television footage"),
    "people": (
        "a young woman",
        "a young man",
        "a middle-aged woman",
        "a middle-aged man",
        "an older woman",
        "an older man",
    ),
    "props": ("plain gear", "colourful gear", "well-worn gear", "professional gear", "improvised gear"),
    "intensity": ("slowly", "at a steady pace", "quickly"),
    "lighting": ("bright light", "soft light", "warm light", "dim light", "cold artificial light"),
    "background": ("an empty background", "a tidy background", "a cluttered background"),
    "company": ("alone", "with a friend nearby", "among a small group", "in front of onlookers"),
}


def brief(name: str, number: int) -> Brief:
    """Brief `number` of a class. Each axis deals its values in shuffled rounds, so every prefix is balanced."""
    dealt = {}
    for axis, values in AXES.items():
        turn, place = divmod(number, len(values))
        dealt[axis] = random.Random(seed_of(identity(name), axis, turn)).sample(values, len(values))[place]
    return dealt


def coverage(briefs: Iterable[Brief]) -> dict[str, dict[str, int]]:
    """How often each value of each axis was asked for."""
    counts = Counter(pair for asked in briefs for pair in asked.items())
    return {axis: {value: counts[axis, value] for value in values} for axis, values in AXES.items()}
