"""What a user should know before a run, though it does not stop it."""

from collections.abc import Iterable, Mapping

from gen2balance.clipdir import clip_dirs
from gen2balance.config import Settings
from gen2balance.errors import some
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.runs import Experiment
from gen2balance.planning.selection import ClassClips, Collection
from gen2balance.store import Store
from gen2balance.workspace.presets import PRESETS


def notes_for(
    experiments: Experiments,
    rows: Iterable[Experiment],
    clips: Mapping[ClassClips, set[str]],
    growing: list[Collection],
) -> list[str]:
    """`growing` are the collections that the run will add clips to."""
    workspace = experiments.workspace
    notes = workspace.notes()
    notes += filter(None, (_edited_generator(collection, workspace.store) for collection in growing))
    for name in dict.fromkeys(source.collection.name for source in clips if source.collection.sole_weights):
        notes.append(
            f"Two clones made clips of {name} with different weights. All are kept, but only one kind is used."
        )
    notes += _unused_inputs(experiments, clips)
    unknown = [f"{folder}/{clip}" for folder, own in experiments.clip_sets.unstored_verdicts.items() for clip in own]
    if unknown:
        notes.append(
            f"data/verdicts.csv has verdicts on {len(unknown):,} clips that are not here, such as {unknown[0]}."
        )
    return notes + _for_exact_only(rows)


def _unused_inputs(experiments: Experiments, clips: Mapping[ClassClips, set[str]]) -> list[str]:
    """What a pool lacks, and the user's prompts that no clip is made from."""
    short = set()
    unused = 0
    for source, ids in clips.items():
        settings = source.collection.settings
        if source.collection.is_pool:
            short |= {source.name} if len(source.pool) < experiments.lacking[source.name] else set()
        elif own := experiments.workspace.own_prompts(settings.prompts.file).get(source.name):
            unused += max(0, len(source.prompt_log.unwritten(own)) - max(0, len(ids) - len(source.prompt_log)))
    notes = (
        [f"The pool has too few clips to fill these, which get what it has: {some(sorted(short), 10)}."]
        if short
        else []
    )
    if unused:
        notes.append(
            f"{unused:,} prompts of prompts.file wait, since their classes have enough. Raise B, or set prompts.label."
        )
    return notes


def _edited_generator(collection: Collection, store: Store) -> str | None:
    """Paid clips outlive an edit of the generator that made them, so the user is told when two versions will mix."""
    if not collection.own_generator:
        return None
    revision = collection.own_generator.revision("render")
    for clip_dir in clip_dirs(store, collection.name):
        if any(records[-1]["revision"] != revision for records in clip_dir.records().values()):
            return (
                f"{collection.own_generator} has changed since it made some clips of {collection.name}. They are kept, "
                "and new ones join them. To start afresh instead, set generator.label."
            )
    return None


def _for_exact_only(rows: Iterable[Experiment]) -> list[str]:
    """Settings that the user has changed from every preset's, and that a cached row does not read."""
    presets = [Settings(), Settings().changed(PRESETS["small"])]
    unread = []
    for settings in (row.settings for row in rows if not row.heads and row.settings.train.mode == "cached"):
        for name, value in settings.augment if settings.cache.plain_views else ():
            if name != "flip" and all(value != getattr(preset.augment, name) for preset in presets):
                unread.append(f"augment.{name} has no effect on cached rows while cache.plain_views is true.")
        if settings.cache.step_views and all(settings.train.repeats != preset.train.repeats for preset in presets):
            unread.append("train.repeats has no effect on cached rows while cache.step_views is set.")
    return list(dict.fromkeys(unread))
