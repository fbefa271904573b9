"""The settings on which a table's rows differ, which become its columns."""

from collections.abc import Iterable
from pathlib import Path

from gen2balance.planning.runs import Experiment

HAVE_COLUMNS = {"B", "seeds"}


def _flat(name: str, value: object) -> dict[str, str]:
    """By dotted key. A folder goes by its name, since a result never depends on a path."""
    if isinstance(value, dict):
        return {key: text for part, own in value.items() for key, text in _flat(f"{name}.{part}", own).items()}
    if isinstance(value, list):
        return {name: "; ".join(" ".join(filter(None, _flat(name, own).values())) for own in value)}
    if isinstance(value, str) and value.startswith("/"):
        return {name: Path(value).name}
    return {name: "" if value is None else str(value)}


def varied_settings(experiments: list[Experiment], keys: Iterable[str]) -> dict[str, dict[str, str]]:
    """By row, the value of each setting that differs between rows, in the sections that `keys` touch."""
    sections = sorted({key.partition(".")[0] for key in keys} - HAVE_COLUMNS)
    values: dict[str, dict[str, str]] = {}
    for experiment in experiments:
        dumped = experiment.settings.model_dump(include=set(sections))
        values[experiment.row.name] = {k: v for section in sections for k, v in _flat(section, dumped[section]).items()}
    names = dict.fromkeys(name for own in values.values() for name in own)
    differing = [name for name in names if len({own.get(name) for own in values.values()}) > 1]
    return {row: {name: own.get(name, "") for name in differing} for row, own in values.items()}
