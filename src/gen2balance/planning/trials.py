"""A trial: the first few clips of one class, to look at before the rest are paid for."""

from gen2balance.errors import UserError
from gen2balance.jobs.score import Score
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.selection import Selection
from gen2balance.workspace.renames import folder_of


def trial_clips(experiments: Experiments, folder: str, count: int) -> dict[str, Selection]:
    """They are the ones that a fill takes first, so it will find them made."""
    names = [
        name for name in experiments.workspace.manifest.all_counts if folder_of(experiments.workspace, name) == folder
    ]
    if not names:
        raise UserError(f"No class has the folder `{folder}`. Use `gen2balance try CLASS`.")
    source = experiments.selector.fill(experiments.settings, names)[names[0]].source
    ids = source.first(count)
    if not ids:
        raise UserError(f"The pool has no clip of `{names[0]}`.")
    return {names[0]: Selection(source, len(ids), ids)}


def filter_scores(experiments: Experiments, clips: dict[str, Selection]) -> list[Score]:
    """They compare clips with real ones of their class, so a class with none gets no score."""
    has_real = clips.keys() <= experiments.workspace.manifest.counts.keys()
    return [experiments.quality(experiments.settings, clips)] if has_real else []
