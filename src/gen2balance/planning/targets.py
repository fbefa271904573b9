"""What a user can ask for, and the work that each target demands."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from gen2balance.data.descriptions import PROFILES
from gen2balance.jobs.base import Job
from gen2balance.jobs.choose_round import ChooseRound
from gen2balance.jobs.score import Score
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.runs import Experiment
from gen2balance.planning.selection import Selection
from gen2balance.planning.trials import filter_scores, trial_clips

LEAKS = "results/leaks.csv"
REPORT = "results/report.html"
ADVICE = "results/advice.csv"
FREE_ROW = "results/best/real/metrics.json"
"""The row that the advice is read from."""


@dataclass(frozen=True)
class Demand:
    """What should be in the store when a run ends, whether or not it is there now."""

    profiles: Sequence[Selection] = ()
    prompts: Sequence[Selection] = ()
    clips: Sequence[Selection] = ()
    scores: Sequence[Score] = ()
    experiments: Sequence[Experiment] = ()
    rounds: Sequence[ChooseRound] = ()
    jobs: Sequence[Job] = ()
    """Any others. They run after all the rest."""


class Step(NamedTuple):
    """A target that fills the store and writes no result file."""

    description: str
    demand: Callable[[Experiments], Demand]


def _scores(experiments: Experiments) -> Demand:
    fill = experiments.selector.fill(experiments.settings)
    return Demand(scores=[experiments.fill_quality()] if any(selection.needed for selection in fill.values()) else [])


def _profiles(experiments: Experiments) -> Demand:
    """Every class needs one if they serve as descriptions, or if a budget's rounds are to choose the classes."""
    if experiments.settings.dataset.descriptions != PROFILES and not experiments.settings.fill.budget:
        return Demand(profiles=experiments.listed_clips())
    fill = experiments.selector.fill(experiments.settings)
    return Demand(profiles=[Selection(own.source, 1, own.source.first(1)) for own in fill.values()])


STEPS = {
    "profiles": Step("Action profiles alone, to correct in data/profiles.", _profiles),
    "prompts": Step("The prompts that `tables` need.", lambda e: Demand(prompts=e.listed_clips())),
    "clips": Step("The clips that `tables` need.", lambda e: Demand(clips=e.listed_clips())),
    "models": Step("Trains and tests every row of `tables`.", lambda e: Demand(experiments=e.listed())),
    "scores": Step("Scores the generated clips, for the review page and the report.", _scores),
}


def table_file(table: str) -> str:
    return f"results/{table}.csv"


def result_in(target: str) -> tuple[str, str | None] | None:
    """The table, and any row, whose file or folder this path is."""
    match = re.fullmatch(r"(?:\./)?results/([\w-]+)(?:\.csv|/?|/([\w-]+)(?:/metrics\.json|/?))", target)
    return (match[1], match[2]) if match and target not in (LEAKS, ADVICE) else None


def trial_in(target: str) -> tuple[str, int] | None:
    """The class's folder and the number of clips, if this is the page of a trial."""
    match = re.fullmatch(r"results/trials/([\w-]+)/(\d+)\.html", target)
    return (match[1], int(match[2])) if match else None


def is_target(name: str) -> bool:
    return name in STEPS or name in (LEAKS, REPORT, ADVICE) or bool(result_in(name) or trial_in(name))


def waits_for_rounds(target: str, experiments: Experiments) -> bool:
    """Whether a target uses the clips that a budget buys."""
    if target in ("clips", "models"):
        rows = [row for table in experiments.settings.tables for row in experiments.rows(table)]
    elif result := result_in(target):
        table, row = result
        rows = [experiments.row(table, row)] if row else experiments.rows(table)
    else:
        return target in ("scores", LEAKS)
    return any(map(experiments.is_filled, rows))


def demand_of(targets: Iterable[str], experiments: Experiments) -> Demand:
    demands = []
    for target in targets:
        if target in STEPS:
            demands.append(STEPS[target].demand(experiments))
        elif target == LEAKS:
            demands.append(Demand(scores=[experiments.leaks()]))
        elif trial := trial_in(target):
            clips = trial_clips(experiments, *trial)
            demands.append(Demand(clips=list(clips.values()), scores=filter_scores(experiments, clips)))
        elif result := result_in(target):
            table, row = result
            demands.append(
                Demand(experiments=[experiments.experiment(table, row)] if row else experiments.of_table(table))
            )
    merged = {part.name: [item for demand in demands for item in getattr(demand, part.name)] for part in fields(Demand)}
    return Demand(**{name: list(dict.fromkeys(items)) for name, items in merged.items()})
