"""What in the store is used, under the present settings, by the tables that are listed or were built."""

from collections import Counter
from contextlib import suppress

from gen2balance.clipdir import clip_dirs
from gen2balance.errors import UserError, some
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.runs import Experiment
from gen2balance.workspace.tracked import is_pool

NAMED = 3


def experiments_in_use(experiments: Experiments) -> list[Experiment]:
    used = experiments.listed()
    for metrics in sorted(experiments.workspace.root.glob("results/*/*/metrics.json")):
        with suppress(UserError):  # The settings may no longer have that row.
            used.append(experiments.experiment(*metrics.parts[-3:-1]))
    return list(dict.fromkeys(used))


def unused_clips(experiments: Experiments) -> dict[str, int]:
    """By COLLECTION/CLASS, the generated clips that no such table uses."""
    workspace = experiments.workspace
    used: dict[str, set[str]] = {}
    for selection in dict.fromkeys(
        clips for experiment in experiments_in_use(experiments) for clips in experiment.clips
    ):
        used.setdefault(str(selection.source.clip_dir), set()).update(selection.ids)
    folders = [
        own for own in clip_dirs(workspace.store) if workspace.owns(own.collection) and not is_pool(own.collection)
    ]
    counts = {str(clip_dir): len(clip_dir.made() - used.get(str(clip_dir), set())) for clip_dir in folders}
    return {folder: count for folder, count in counts.items() if count}


def describe_unused(unused: dict[str, int]) -> list[str]:
    """One line for each collection."""
    by_collection: dict[str, Counter[str]] = {}
    for folder, count in unused.items():
        collection, _, name = folder.partition("/")
        by_collection.setdefault(collection, Counter())[name] = count
    lines = []
    for collection, counts in by_collection.items():
        named = some((f"{name} ({count:,})" for name, count in counts.most_common()), NAMED)
        lines.append(f"{counts.total():,} clips of {collection} are kept, but no table uses them: {named}.")
    return lines
