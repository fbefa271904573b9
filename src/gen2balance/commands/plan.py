"""`gen2balance plan`: what a run will cost, before any of it is spent."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gen2balance.data.groups import fill_target
from gen2balance.errors import UserError, bullets
from gen2balance.features.backbones import likely_config
from gen2balance.features.layout import view_bytes, views_of_fill
from gen2balance.jobs.row import WriteRow
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning import budget
from gen2balance.planning.cost import Bill
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.plan import Plan, make_plan
from gen2balance.planning.results import Results
from gen2balance.planning.selection import missing_clips
from gen2balance.planning.targets import ADVICE, STEPS, is_target, result_in, table_file
from gen2balance.report.specs import FROZEN
from gen2balance.synthesis.generators import has_presets
from gen2balance.synthesis.recipe import OFFERED, TURBO_OFFER
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.links import open_workspace


@dataclass(frozen=True)
class Estimate:
    B: int
    budget: int | None
    tables: list[str]
    clips_needed: int
    clips_made: int
    bill: Bill
    cache_gb: float
    classes_unfinished: int
    retraining: list[str]
    presets: dict[str, Bill]
    """The price of filling every class to B with each generator preset."""
    advice: str

    def as_dict(self) -> dict[str, Any]:
        values = asdict(self)
        return values.pop("bill") | {name: value for name, value in values.items() if value or name != "presets"}

    def __str__(self) -> str:
        budget = f" and fill.budget = {self.budget}" if self.budget else ""
        lines = [
            f"B = {self.B}{budget}, for {', '.join(self.tables)}: {self.clips_needed:,} clips needed, "
            f"{self.clips_made:,} made, {self.classes_unfinished} classes unfinished",
            str(self.bill),
        ]
        lines += [f"Token cache: {self.cache_gb:,.1f} GB"] if self.cache_gb else []
        if self.retraining:
            lines += ["", bullets("These rows were built before, and will be trained again:", self.retraining)]
        if self.presets:
            lines += ["", f"{'The whole budget' if self.budget else 'Filling every class to B'}, by generator.preset:"]
            lines += [f"  {name:<6} {bill}" for name, bill in self.presets.items()]
            lines.append(TURBO_OFFER)
        return "\n".join(lines + (["", self.advice] if self.advice else []))


def _targets(words: Sequence[str], tables: list[str]) -> list[str]:
    """A word is a target as Snakemake takes it, or a bare TABLE or TABLE/ROW. A step is priced as `tables` are."""
    targets: list[str] = []
    for word in words or ["all"]:
        if word == "all" or word in STEPS:
            targets += map(table_file, tables)
        else:
            targets.append(word if is_target(word) else f"results/{word}")
            if not is_target(targets[-1]):
                raise UserError(f"`{word}` is not a table, a row or a step.")
    return targets


def _cache_gb(workspace: Workspace) -> float:
    """For one fill, whether or not it is cached already."""
    settings = workspace.settings
    if settings.train.mode != "cached":
        return 0.0
    views = sum(views_of_fill(workspace.manifest.all_counts, workspace.manifest.lacking(settings), settings.cache))
    return round(views * view_bytes(likely_config(settings.backbone), settings.cache) / 1e9, 3)


def _preset_bills(experiments: Experiments) -> dict[str, Bill]:
    settings = experiments.settings
    if not has_presets(settings.generator):
        return {}
    order = OFFERED if settings.dataset.benchmark == "none" else OFFERED[::-1]  # A benchmark's own is the paper's.
    fills = {
        preset: experiments.selector.fill(settings.changed({"generator.preset": preset}), at_most=True)
        for preset in order
    }
    return {preset: experiments.prices.bill(missing_clips(selections.values())) for preset, selections in fills.items()}


def _is_frozen(plan: Plan) -> bool:
    """Whether it fine-tunes no backbone."""
    rows = [job.row for job in plan.results.values() if isinstance(job, WriteRow)]
    return bool(rows) and all(row.mode == FROZEN for row in rows)


def _advice(experiments: Experiments, plan: Plan) -> str:
    if job := Results(experiments).current_advice():
        from gen2balance.report.advice import Advice

        return Advice(experiments.workspace.store, job.advice).recommendation()
    is_useful = plan.missing and _is_frozen(plan)
    return (
        f"`snakemake {ADVICE}` generates nothing, and says whether these clips are worth making." if is_useful else ""
    )


def estimate(workspace: Workspace, words: Sequence[str] = (), hours: float | None = None) -> Estimate:
    targets = _targets(words, workspace.settings.tables)
    experiments = experiments_of(workspace)
    if hours is not None:
        experiments = budget.within(experiments, targets, hours)
    plan = make_plan(experiments, targets)
    return Estimate(
        B=fill_target(workspace.manifest.all_counts, experiments.settings.B),
        budget=experiments.settings.fill.budget,
        tables=["/".join(filter(None, result_in(target) or [target])) for target in targets],
        clips_needed=sum(map(len, plan.clips.values())),
        clips_made=sum(len(ids & source.made) for source, ids in plan.clips.items()),
        bill=plan.bill,
        cache_gb=0.0 if _is_frozen(plan) else _cache_gb(experiments.workspace),
        classes_unfinished=len({source.name for source in plan.missing}),
        retraining=plan.reasons,
        presets=_preset_bills(experiments),
        advice=_advice(experiments, plan),
    )


def run(words: Sequence[str], hours: float | None, *, as_json: bool) -> None:
    found = estimate(open_workspace(), words, hours)
    print(json.dumps(found.as_dict(), indent=1) if as_json else found)
