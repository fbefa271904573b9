"""The next round of a budget, if one is due."""

from gen2balance.jobs.choose_round import ChooseRound
from gen2balance.jobs.head import HeadInputs
from gen2balance.jobs.score import Score
from gen2balance.names import digest
from gen2balance.planning.experiments import Experiments
from gen2balance.synthesis.rounds import round_size
from gen2balance.workspace.renames import folder_of


def _basis(inputs: HeadInputs, lacking: list[int], obtainable: list[int]) -> str:
    """The same on every machine, so that a clone does not open a round that was closed."""
    filtered = [inputs.filter.action, inputs.filter.threshold, inputs.accepted] if inputs.quality else None
    encoders = [encoder.identity for encoder in inputs.encoders]
    return digest(
        [inputs.clips.key, inputs.wordings.sentences, encoders, filtered, lacking, list(map(bool, obtainable))]
    )


def due_round(experiments: Experiments) -> tuple[ChooseRound, Score | None] | None:
    """The job that chooses the next clips, and any scores that it reads.

    Once a budget is spent, nothing reopens it. Before that, a change in the clips or the verdicts does.
    """
    settings = experiments.settings
    selector = experiments.selector
    budget = settings.fill.budget
    if budget is None or selector.rounds.bought().total() >= budget:
        return None
    log = selector.rounds
    sets = experiments.clip_sets.with_described
    selections = selector.fill(settings, sets.classes)
    inputs, quality = experiments.head_inputs("filled", settings, selections)
    size = round_size(budget, log.bought().total())
    own = [selections[name] for name in sets.classes]
    lacking = [experiments.lacking[name] for name in sets.classes]
    obtainable = [len(clips.source.pool) - len(clips.ids) if clips.source.collection.is_pool else size for clips in own]
    basis = _basis(inputs, lacking, obtainable)
    if log.rounds and not log.rounds[-1].order and log.rounds[-1].basis == basis:
        return None
    job = ChooseRound(
        collection=log.collection,
        number=len(log.rounds),
        basis=basis,
        inputs=inputs,
        shape_from=inputs.clips if inputs.clips.real else sets.real("test", settings.cache),
        folders=[folder_of(experiments.workspace, name) for name in sets.classes],
        lacking=lacking,
        bought=[len(clips.ids) for clips in own],
        obtainable=obtainable,
        size=size,
    )
    return job, quality
