"""Every table, as a list of rows. A row is a method and a few overrides on params.yaml."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gen2balance.config import Settings
from gen2balance.data import benchmarks
from gen2balance.data.groups import level
from gen2balance.data.manifest import Manifest
from gen2balance.errors import UserError
from gen2balance.names import digest, identity, tag


@dataclass(frozen=True)
class Row:
    """A method, and the overrides on params.yaml under which it runs."""

    name: str
    method: str = "gen2balance"
    set: dict[str, Any] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)
    """Columns that describe the row."""
    focus: tuple[str, ...] = ()
    """Classes that are scored apart, and that take their clips from the collection which `borrow` leads to."""
    borrow: dict[str, Any] = field(default_factory=dict)
    measured: bool = False
    """Whether to measure the focus classes' clips themselves."""
    costed: bool = False
    test: str = "real"
    absent: str = ""
    """Why the row is left out."""


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    reference: str = ""
    """The row that gains are measured from. By default it is the first that can be built."""


def study_classes(settings: Settings, manifest: Manifest) -> tuple[str, ...]:
    """The named classes, or a fixed draw of the tail and few-shot classes that get clips."""
    chosen = settings.studies.classes
    lacking = manifest.lacking(settings)
    if isinstance(chosen, int):
        rare = [name for name, group in manifest.groups.items() if group != "head" and lacking[name]]
        return tuple(sorted(sorted(rare, key=lambda name: digest(identity(name)))[:chosen]))
    known = {identity(name): name for name in manifest.counts}
    if unknown := [name for name in chosen if identity(name) not in known]:
        raise UserError(f"studies.classes names classes that the data set lacks: {', '.join(unknown)}.")
    return tuple(sorted({known[identity(name)] for name in chosen}))


def _no_prompts(settings: Settings) -> str:
    return "generator.backend is pool, which generates nothing" if settings.generator.backend == "pool" else ""


def _study(settings: Settings, manifest: Manifest, borrows: dict[str, dict[str, Any]], **options: Any) -> list[Row]:
    focus = study_classes(settings, manifest)
    absent = _no_prompts(settings) or ("" if focus else "no tail or few-shot class is below B")
    return [Row(name, focus=focus, borrow=borrow, absent=absent, **options) for name, borrow in borrows.items()]


def table5(settings: Settings, manifest: Manifest) -> Table:
    one, two = settings.train.epochs_by_stage()
    rows = [
        ("a", "ce", "real", "CE", "", one),
        ("b", "ce-filled", "filled", "CE", "", one),
        ("c", "filled-prior", "filled", "BS", "filled", one),
        ("d", "filled-prior-stage2", "filled", "BS", "filled", f"{one}+{two}"),
        ("e", "real-prior", "filled", "BS", "real", one),
        ("f", "real-prior-long", "filled", "BS", "real", one + two),
        ("g", "gen2balance", "filled", "BS", "real", f"{one}+{two}"),
    ]
    described = ("data", "loss", "prior", "epochs")
    return Table("Table 5: training", [Row(n, m, info=dict(zip(described, rest, strict=True))) for n, m, *rest in rows])


def table6(settings: Settings, manifest: Manifest) -> Table:
    tiers = {tier: {"prompts.tier": tier} for tier in ("naive", "diversity", "profile", "exemplars")}
    return Table("Table 6: prompt tiers", _study(settings, manifest, tiers, measured=True))


def writers(settings: Settings, manifest: Manifest) -> Table:
    """The first row has the fill's own prompts, and `table` names it after whoever wrote them."""
    others = {
        name: {"prompts": {"label": name, "options": {}} | keys} for name, keys in settings.studies.writers.items()
    }
    borrows: dict[str, dict[str, Any]] = {"": {}}
    borrows |= others
    return Table("Prompt writers", _study(settings, manifest, borrows, measured=True))


def presets(settings: Settings, manifest: Manifest) -> Table:
    borrows = {str(preset): {"generator.preset": preset} for preset in settings.studies.presets}
    return Table("Generator presets", _study(settings, manifest, borrows, costed=True))


def table4(settings: Settings, manifest: Manifest) -> Table:
    stills: dict[str, Any] = {"frames": 1}
    if settings.generator.backend != "sketch":
        stills = {"backend": "stills", "model": settings.studies.stills_model}
        stills |= {"steps": None, "guidance": None, "options": {}}
    no_pool = "" if settings.generator.pool else "generator.pool is not set"
    rows = [
        Row("none", "bsce"),
        Row("repeated", "repeated"),
        Row("pool", set={"generator": {"backend": "pool", "options": {}}}, absent=no_pool),
        Row("stills", set={"generator": stills}, absent=_no_prompts(settings)),
        Row("video", absent=_no_prompts(settings)),
    ]
    return Table("Table 4: sources of the fill", [replace(row, costed=True) for row in rows])


def scaling(settings: Settings, manifest: Manifest) -> Table:
    values = sorted(set(settings.studies.scaling))
    return Table(
        "Accuracy and cost against B",
        [Row(f"b{b}", "gen2balance" if b else "bsce", {"B": b}, costed=True) for b in values],
    )


def main(settings: Settings, manifest: Manifest) -> Table:
    no_fill = "" if any(manifest.lacking(settings).values()) else "no class is below B, so nothing is generated"
    absent = {
        "ce-full": "" if settings.dataset.full else "dataset.full is not set",
        "sariyildiz": no_fill,
        "li": no_fill,
    }
    names = (
        "ce-full",
        "ce",
        "bsce",
        "crt",
        "logit-adjustment",
        "livt",
        "lmr",
        "ewb-fdr",
        "sariyildiz",
        "li",
        "gen2balance",
    )
    return Table(
        "Gen2Balance and the baselines", [Row(name, name, absent=absent.get(name, "")) for name in names], "ce"
    )


def further(settings: Settings, manifest: Manifest) -> Table:
    return Table("Further methods", [Row(name, name) for name in ("gen2balance", "synaug", "gen2balance-lmr")])


def filters(settings: Settings, manifest: Manifest) -> Table:
    return Table(
        "The quality filter", [Row(action, set={"filter.action": action}) for action in ("none", "drop", "weight")]
    )


def backbones(settings: Settings, manifest: Manifest) -> Table:
    models: dict[str, dict[str, Any]] = {tag(os.path.basename(settings.backbone.model)): {}}
    models |= {name: {"backbone": keys} for name, keys in settings.studies.backbones.items()}
    return Table(
        "Backbones", [Row(f"{name}-{m}", m, keys) for name, keys in models.items() for m in ("bsce", "gen2balance")]
    )


def forgetting(settings: Settings, manifest: Manifest) -> Table:
    stages = {"stage1": "real-prior", "stage2": "gen2balance"}
    rows = [
        Row(f"{stage}-{test}", method, test=test) for test in ("real", "generated") for stage, method in stages.items()
    ]
    return Table("Before and after stage 2, on real and on held-back generated clips", rows)


def best(settings: Settings, manifest: Manifest) -> Table:
    no_real = "" if manifest.counts else "there is no real training clip"
    no_fill = "" if any(manifest.lacking(settings).values()) else "no class is below B"
    rows = [
        Row("zero-shot", "zero-shot"),
        Row("real", "probe", absent=no_real),
        Row("filled", "probe-filled", costed=True, absent=no_fill),
    ]
    return Table("The best model: class names alone, with your clips, and with the fill too", rows, "real")


def budget(settings: Settings, manifest: Manifest) -> Table:
    """A quarter, half and all of the budget, spent both ways."""
    total = settings.fill.budget
    if not total:
        raise UserError("The budget table compares two ways of spending fill.budget, so set that.")
    counts = manifest.all_counts
    rows = [Row("real", "probe", costed=True)]
    for clips in sorted({-(-total // parts) for parts in (4, 2, 1)}):
        added = level(counts, manifest.lacking(settings), clips)
        evenly = {"budget": None, "classes": {name: count + added[name] for name, count in counts.items()}}
        rows.append(Row(f"level-{clips}", "probe-filled", {"fill": evenly}, costed=True))
        rows.append(Row(f"rounds-{clips}", "probe-filled", {"fill.budget": clips}, costed=True))
    return Table("Accuracy against clips, for a level fill and for rounds", rows)


def heads(settings: Settings, manifest: Manifest) -> Table:
    return Table("Heads on the frozen encoders", [Row("real", "probe"), Row("move", "move")])


def parity(settings: Settings, manifest: Manifest) -> Table:
    return Table("Row (g) in both modes", [Row(mode, set={"train.mode": mode}) for mode in ("exact", "cached")])


BUILDERS: dict[str, Callable[[Settings, Manifest], Table]] = {
    build.__name__: build
    for build in (
        best,
        heads,
        budget,
        table5,
        table6,
        table4,
        main,
        scaling,
        writers,
        presets,
        further,
        filters,
        backbones,
        forgetting,
        parity,
    )
}
FROZEN_TABLES = ("best", "heads", "budget")
RESERVED = ("advice", "trials", "checkpoints", "curves", "leaks", "per_class", "predictions", "report")


def table(name: str, settings: Settings, manifest: Manifest, written_by: Callable[[], list[str]]) -> Table:
    """A built-in table, followed by the user's rows for it, which may also replace a row or make a new table."""
    if name in RESERVED or not (name in BUILDERS or settings.rows.get(name)):
        raise UserError(f"There is no table `{name}`. The tables are {', '.join(BUILDERS | settings.rows)}.")
    found = BUILDERS[name](settings, manifest) if name in BUILDERS else Table(name, [])
    if name == "writers":
        own = "-and-".join(tag(writer.rpartition(":")[2]) for writer in written_by())
        found = replace(found, rows=[replace(row, name=row.name or own) for row in found.rows if row.name != own])
    benchmark = "none" if manifest.reordered or settings.dataset.validation else manifest.benchmark
    rows = {row.name: replace(row, info=row.info | benchmarks.result(benchmark, name, row.name)) for row in found.rows}
    rows |= {own: Row(own, row.method, row.set) for own, row in settings.rows.get(name, {}).items()}
    return replace(found, rows=list(rows.values()))
