"""The one plan of a run, which Snakemake, DVC's first stage, `check` and `plan` all read."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from gen2balance.errors import UserError
from gen2balance.jobs.base import JobId, ResultJob
from gen2balance.jobs.choose_round import ChooseRound
from gen2balance.jobs.score import Score, clip_sets
from gen2balance.jobs.write_prompts import WritePrompts
from gen2balance.planning import reasons
from gen2balance.planning.cost import Bill
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.generation import Generation
from gen2balance.planning.graph import JobGraph
from gen2balance.planning.machine import needs_gpu
from gen2balance.planning.notes import notes_for
from gen2balance.planning.results import Results
from gen2balance.planning.schedule import Schedule
from gen2balance.planning.selection import ClassClips, Collection, Selection, by_source, missing_clips
from gen2balance.planning.spending import due_round
from gen2balance.planning.targets import (
    ADVICE,
    FREE_ROW,
    LEAKS,
    REPORT,
    Demand,
    demand_of,
    result_in,
    trial_in,
    waits_for_rounds,
)
from gen2balance.store import Store
from gen2balance.synthesis import release, weights
from gen2balance.synthesis.speed import Speed


@dataclass(frozen=True)
class Plan:
    targets: list[str]
    demand: Demand
    graph: JobGraph
    """The jobs for what the store lacks, and then for each result file that is out of date."""
    results: dict[str, ResultJob]
    """By path, the job for every result file among the targets, current or not."""
    clips: dict[ClassClips, set[str]]
    """All the generated clips that the targets use."""
    missing: dict[ClassClips, list[str]]
    """Those that the run will make."""
    bill: Bill
    speeds: dict[str, Speed]
    """What the bill took for each collection whose clips cost anything."""
    cache_gigabytes: dict[str, float]
    """For each token cache that the run will use."""
    problems: list[str]
    """Faults of the settings or the data that stop the run."""
    conditions: list[str]
    """What else stops it here: a missing key or GPU, or the budget."""
    reasons: list[str]
    """Why rows that were built will be trained again."""
    notes: list[str]
    round: JobId | None = None
    """The job that must choose a budget's next clips before the rest can be planned. The graph then ends in it."""

    @property
    def covered(self) -> set[str]:
        """The targets, with the rows of those that are tables."""
        return {*self.targets, *self.results}

    @property
    def keys(self) -> set[str]:
        """Those of every checkpoint and stored result that the targets use."""
        keys = {score.key for score in self.demand.scores}
        for experiment in self.demand.experiments:
            keys |= {*experiment.scores, *([experiment.distance.key] if experiment.distance else [])}
            keys |= {key for run in experiment.runs for key in (run.test_key, *run.model_keys)}
            keys |= {stage.validation_key for run in experiment.runs for stage in run.stages if stage.validation_key}
        return keys

    @property
    def blockers(self) -> list[str]:
        return self.problems + self.conditions

    @property
    def writers(self) -> list[WritePrompts]:
        return [job for job in self.graph.jobs.values() if isinstance(job, WritePrompts)]


def make_plan(experiments: Experiments, targets: Iterable[str]) -> Plan:
    """The plan does not depend on the order of the targets."""
    ordered = sorted({*targets})
    if ADVICE in ordered:
        ordered = sorted({*ordered, FREE_ROW})
    has_rounds = experiments.settings.fill.budget and any(waits_for_rounds(own, experiments) for own in ordered)
    if has_rounds and (due := due_round(experiments)):
        return _plan_of_round(experiments, ordered, *due)
    return _whole_plan(experiments, ordered, demand_of(ordered, experiments))


def _plan_of_round(experiments: Experiments, targets: list[str], job: ChooseRound, quality: Score | None) -> Plan:
    """Its bill and its conditions are those of the whole budget.

    Its results are as the clips so far would make them. That is enough to tell which files are out of date.
    """
    plan = _whole_plan(experiments, [], Demand(rounds=[job], scores=[quality] if quality else []))
    most = experiments.selector.fill(experiments.settings, job.inputs.classes, at_most=True).values()
    missing = missing_clips(most)
    bill = experiments.prices.bill(missing)
    whole = Generation(JobGraph(), experiments, clips=list(most))
    collections = list(dict.fromkeys(source.collection for source in missing))
    results = {}
    with suppress(UserError):  # Some tables cannot be planned before they have any clip.
        results = _whole_plan(experiments, targets, demand_of(targets, experiments)).results
    return replace(
        plan,
        targets=targets,
        results=results,
        clips=by_source(most),
        missing=missing,
        bill=bill,
        problems=list(dict.fromkeys(plan.problems + whole.problems)),
        conditions=list(dict.fromkeys(whole.conditions + _conditions(experiments, collections, bill))),
        notes=[
            *plan.notes,
            "fill.budget is spent in rounds, which may end early. This is the most that they can cost.",
        ],
        round=job.id,
    )


def _whole_plan(experiments: Experiments, ordered: list[str], demand: Demand) -> Plan:
    store = experiments.workspace.store
    prices = experiments.prices
    schedule = Schedule(demand, experiments)
    results = Results(experiments)
    result_jobs = _add_result_jobs(ordered, results, schedule)
    clips = _clips_used(demand, experiments)
    missing = schedule.generation.missing
    bill = prices.bill(missing)
    collections = list(dict.fromkeys(source.collection for source in missing))
    rows = [(experiment, results.row(experiment)) for experiment in demand.experiments if schedule.stages]
    return Plan(
        targets=ordered,
        demand=demand,
        graph=schedule.graph,
        results={job.target: job for job in result_jobs},
        clips=clips,
        missing=missing,
        bill=bill,
        speeds={collection.name: prices.speed(collection) for collection in schedule.generation.costly},
        cache_gigabytes={key: cache.gigabytes for key, cache in schedule.caches.items()},
        problems=list(dict.fromkeys(schedule.problems + _other_weights(clips, store))),
        conditions=list(dict.fromkeys(schedule.generation.conditions + _conditions(experiments, collections, bill))),
        reasons=reasons.retraining(rows, {stage.key for stage in schedule.stages}, store),
        notes=notes_for(experiments, demand.experiments, clips, collections),
    )


def _add_result_jobs(targets: list[str], results: Results, schedule: Schedule) -> list[ResultJob]:
    experiments = results.experiments
    store = experiments.workspace.store
    graph = schedule.graph
    jobs: list[ResultJob] = []

    def add(job: ResultJob, needs: list[JobId]) -> list[JobId]:
        """Gives the job if it is to run."""
        jobs.append(job)
        return [graph.add(job, needs)] if needs or not job.done(store) else []

    for table, row in filter(None, map(result_in, targets)):
        rows = [experiments.experiment(table, row)] if row else experiments.of_table(table)
        rebuilt = [job for experiment in rows for job in add(results.row(experiment), schedule.jobs_of(experiment))]
        if not row:
            add(results.table(table), rebuilt)
    if ADVICE in targets:
        free = results.row(experiments.experiment("best", "real"))  # It names this model, so it waits for its row.
        add(results.advice(), [free.id] if free.id in graph.jobs else [])
    for trial in filter(None, map(trial_in, targets)):
        add(results.trial(*trial), [job for job in graph.jobs if not isinstance(graph.jobs[job], ResultJob)])
    if LEAKS in targets:
        leaks = results.leaks()
        add(leaks, schedule.producers([leaks.leaks.score]))
    if REPORT in targets:
        add(results.report(targets, schedule), list(graph.jobs))
    return jobs


def _clips_used(demand: Demand, experiments: Experiments) -> dict[ClassClips, set[str]]:
    sources = experiments.selector.by_folder
    groups = [g for score in demand.scores for clips in clip_sets(score.question).values() for g in clips.generated]
    clips = [*demand.clips, *(Selection(sources[group.folder], group.needed, group.ids) for group in groups)]
    clips += [selection for experiment in demand.experiments for selection in experiment.clips]
    return by_source(clips)


def _other_weights(clips: Iterable[ClassClips], store: Store) -> list[str]:
    """Weights on the hub are checked by the job that downloads them."""
    found = []
    for collection in dict.fromkeys(source.collection for source in clips):
        try:
            if weights.recorded(store, collection.name):
                here = weights.fingerprints(collection.recipe, store, local_only=True)
                weights.check(store, collection.name, collection.recipe, here)
        except UserError as error:
            found.append(str(error))
    return found


def _conditions(experiments: Experiments, collections: list[Collection], bill: Bill) -> list[str]:
    found = []
    limit = experiments.settings.max_gpu_hours
    imports = release.unfinished(experiments.workspace.store) if collections else []
    if imports:
        found.append(f"The import of {', '.join(imports)} did not finish. Repeat it, or its clips would be made again.")
    large = sorted({collection.recipe.model for collection in collections if needs_gpu(collection.recipe.model)})
    if large and not experiments.machine.has_gpu:
        found.append(
            f"Generating with {', '.join(large)} needs a GPU, and this machine has none. Use `--profile slurm`, "
            "bring clips with `gen2balance import` or `dvc pull`, or set generator.backend to pool."
        )
    if bill.gpu_hours > limit:
        found.append(
            f"Generating would take {bill.gpu_hours:,.1f} GPU hours, over max_gpu_hours ({limit:g}). "
            "Raise that, lower B (see `gen2balance plan --hours`), or set generator.preset to turbo."
        )
    return found
