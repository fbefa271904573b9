"""Variety by construction: each prompt is written to a brief that fixes nine axes."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gen2balance.config import Prompts
from gen2balance.names import identity, seed_of

Brief = dict[str, str]
"""A value for each axis, which is empty if the axis is off; and any of `GUIDANCE`."""
Axes = Mapping[str, Sequence[str]]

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


SET_BY_CONTEXT = ("setting", "framing", "quality", "lighting", "background")
GUIDANCE = {
    "footage": "All the footage is from {}. Never leave that place or that camera.",
    "meaning": "The owner of the data describes the class as: {}",
    "unlike": "A classifier takes this action for: {}. Show clearly what sets it apart, without naming those.",
    "covered": "Earlier captions already cover these, so find ways of doing it that they leave out: {}",
}
"""What a brief may also say of its whole class, and how a model is told."""
_ELSEWHERE = re.compile(r"\b(park|countryside|city|town|hand-?held|phone footage|selfie)s?\b", re.IGNORECASE)


def axes_of(settings: Prompts) -> Axes:
    """A context switches off the axes that it decides, unless the user gives them values."""
    decided = dict.fromkeys(SET_BY_CONTEXT if settings.context.strip() else (), ())
    return {**AXES, **decided, **{str(axis): values for axis, values in settings.axes.items()}}


def brief(name: str, number: int, axes: Axes = AXES) -> Brief:
    """Brief `number` of a class. Each axis deals its values in shuffled rounds, so every prefix is balanced."""
    dealt = dict.fromkeys(axes, "")
    for axis, values in axes.items():
        if values:
            turn, place = divmod(number, len(values))
            dealt[axis] = random.Random(seed_of(identity(name), axis, turn)).sample(values, len(values))[place]
    return dealt


def guidance(asked: Brief, keys: Iterable[str] = GUIDANCE) -> str:
    return " ".join(GUIDANCE[key].format(asked[key]) for key in keys if asked.get(key))


def phrases(asked: Brief, *forms: str) -> str:
    """Joins those of the forms, such as `with {props}`, whose axes are on."""
    kept = (form for form in forms if all(asked.get(axis) for axis in re.findall(r"{(\w+)}", form)))
    return ", ".join(form.format(**asked) for form in kept)


def leaves_context(prompt: str, allowed: str) -> bool:
    """Whether a prompt drifts to one of the commonest other places or cameras, which the user's own words lack."""

    def named(text: str) -> set[str]:
        return {word.lower().replace("-", "") for word in _ELSEWHERE.findall(text)}

    return bool(named(prompt) - named(allowed))


def coverage(briefs: Iterable[Brief], axes: Axes = AXES) -> dict[str, dict[str, int]]:
    """How often each value of each axis was asked for."""
    counts = Counter(pair for asked in briefs for pair in asked.items())
    return {axis: {value: counts[axis, value] for value in values} for axis, values in axes.items() if values}
