"""`gen2balance plan`: what a run will cost, before any of it is spent."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gen2balance.data.groups import fill, fill_target
from gen2balance.errors import UserError, bullets
from gen2balance.features.backbones import likely_config
from gen2balance.features.layout import view_bytes, views_for
from gen2balance.pipeline.gpus import machine_for
from gen2balance.planning import budget
from gen2balance.planning.cost import Bill, Prices
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.plan import make_plan
from gen2balance.planning.selection import missing_clips
from gen2balance.planning.targets import STEPS, is_target, result_in, table_file
from gen2balance.synthesis.generators import BACKENDS
from gen2balance.synthesis.recipe import OFFERED
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.links import open_workspace


@dataclass(frozen=True)
class Estimate:
    B: int
    tables: list[str]
    clips_needed: int
    clips_made: int
    bill: Bill
    cache_gb: float
    classes_unfinished: int
    retraining: list[str]
    presets: dict[str, Bill]
    """The price of filling every class to B with each generator preset."""

    def as_dict(self) -> dict[str, Any]:
        values = asdict(self)
        return values.pop("bill") | {name: value for name, value in values.items() if value or name != "presets"}

    def __str__(self) -> str:
        lines = [
            f"B = {self.B}, for {', '.join(self.tables)}: {self.clips_needed:,} clips needed, "
            f"{self.clips_made:,} made, {self.classes_unfinished} classes unfinished",
            str(self.bill),
            f"Token cache: {self.cache_gb:,.1f} GB",
        ]
        if self.retraining:
            lines += ["", bullets("These rows were built before, and will be trained again:", self.retraining)]
        if self.presets:
            lines += ["", "Filling every class to B, by generator.preset:"]
            lines += [f"  {name:<6} {bill}" for name, bill in self.presets.items()]
        return "\n".join(lines)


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
    views = 0
    for name, added in fill(workspace.manifest.counts, settings.B).items():
        real = workspace.manifest.counts[name]
        views += real * views_for(real, settings.cache) + added * views_for(real + added, settings.cache)
    return round(views * view_bytes(likely_config(settings.backbone), settings.cache) / 1e9, 3)


def _preset_bills(experiments: Experiments) -> dict[str, Bill]:
    settings = experiments.settings
    backend = BACKENDS.get(settings.generator.backend)
    if not backend or not backend.has_presets:
        return {}
    prices = Prices(experiments.workspace.store, experiments.machine.job_minutes)
    fills = {preset: experiments.selector.fill(settings.changed({"generator.preset": preset})) for preset in OFFERED}
    return {preset: prices.bill(missing_clips(selections.values())) for preset, selections in fills.items()}


def estimate(workspace: Workspace, words: Sequence[str] = (), hours: float | None = None) -> Estimate:
    targets = _targets(words, workspace.settings.tables)
    experiments = Experiments(workspace, machine_for(workspace.settings))
    if hours is not None:
        experiments = budget.within(experiments, targets, hours)
    plan = make_plan(experiments, targets)
    return Estimate(
        B=fill_target(workspace.manifest.counts, experiments.settings.B),
        tables=["/".join(filter(None, result_in(target) or [target])) for target in targets],
        clips_needed=sum(map(len, plan.clips.values())),
        clips_made=sum(len(ids & source.made) for source, ids in plan.clips.items()),
        bill=plan.bill,
        cache_gb=_cache_gb(experiments.workspace),
        classes_unfinished=len({source.name for source in plan.missing}),
        retraining=plan.reasons,
        presets=_preset_bills(experiments),
    )


def run(words: Sequence[str], hours: float | None, *, as_json: bool) -> None:
    found = estimate(open_workspace(), words, hours)
    print(json.dumps(found.as_dict(), indent=1) if as_json else found)
