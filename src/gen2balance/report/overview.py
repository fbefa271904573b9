"""Gathers what results/report.html shows."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gen2balance.clipdir import ClipDir
from gen2balance.evaluation import accuracy
from gen2balance.files import read_json
from gen2balance.hardware import prefetch_map
from gen2balance.names import clip_uid
from gen2balance.prompts.log import PromptLog
from gen2balance.prompts.writer import Profile
from gen2balance.report import formats, pages, plots
from gen2balance.report.advice import Advice
from gen2balance.report.leaks import LeakResult
from gen2balance.report.rows import RowResult, table_lines
from gen2balance.report.specs import FROZEN, SHOWN, ClassSpec, ReportSpec, ShownClip, TableSpec
from gen2balance.store import Store

LEAKS_SHOWN = 20


class Plot(NamedTuple):
    title: str
    size: str
    svg: str


class Comparison(NamedTuple):
    """The first table's rows, with the two that the page sets against each other."""

    rows: list[RowResult]
    base: RowResult
    best: RowResult


@dataclass(frozen=True)
class ClassSection:
    spec: ClassSpec
    profile: Profile | None
    made: int
    made_clips: list[ShownClip]
    accuracy: str


class LeakSection(NamedTuple):
    summary: str
    pairs: list[tuple[str, list[ShownClip]]]


def _comparison(store: Store, tables: list[TableSpec]) -> Comparison | None:
    first = next((table for table in tables if table.name != "forgetting"), None)
    if first is None:
        return None
    rows = [RowResult(store, row) for row in first.rows]
    base = next((row for row in rows if row.spec.name == first.reference), rows[0])
    best = next((row for row in reversed(rows) if row.spec.method == "gen2balance"), rows[-1])
    return Comparison(rows, base, best)


def _class_section(store: Store, spec: ClassSpec, scores: dict[str, Any], compared: Comparison | None) -> ClassSection:
    clip_dir = ClipDir(store, spec.clips.collection, spec.clips.name)
    folder = str(clip_dir)
    here = clip_dir.made() | spec.clips.paths.keys()
    made = [clip for clip in spec.clips.ids if clip in here]
    if scores:
        made.sort(key=lambda clip: -scores[clip_uid(folder, clip)]["quality"])
    chosen = dict.fromkeys(made[n * (len(made) - 1) // (SHOWN - 1)] for n in range(SHOWN) if made)
    records = clip_dir.records()
    clips = []
    for clip in chosen:
        uid = clip_uid(folder, clip)
        path = spec.clips.paths.get(clip) or str(clip_dir.path(clip))
        caption = pages.caption(scores.get(uid), records.get(clip, [{"source": Path(path).name}])[-1])
        clips.append(ShownClip(uid, path, caption, spec.name))
    scored = ""
    if compared and spec.name in compared.best.per_class:
        rows = (compared.base, compared.best)
        figures = ", ".join(f"{row.per_class[spec.name]:.0f}% in row {row.spec.name}" for row in rows)
        scored = f"; {figures}, of {compared.best.test_counts[spec.name]:,} tested"
    return ClassSection(spec, PromptLog(store, spec.prompt_set, spec.clips.name).profile(), len(made), clips, scored)


def _leak_section(leaks: LeakResult, compared: Comparison | None) -> LeakSection:
    summary = leaks.summary()
    flagged = {pair.test.uid for pair in leaks.pairs if pair.flagged}
    if compared and flagged:
        best = compared.best
        kept = [n for n, clip in enumerate(best.tests[0]["clips"]) if clip not in flagged]
        per_class = accuracy.per_class([best.labels[n] for n in kept], [best.right[0][n] for n in kept])
        mean = accuracy.mean_of(per_class, per_class) or 0
        summary += f" Without them, row {best.spec.name} scores {mean:.1f} on its first seed."
    pairs = []
    for pair in leaks.pairs[:LEAKS_SHOWN]:
        title = f"{pair.cosine:.3f}{', flagged' if pair.flagged else ''}: {pair.test.name}"
        test = pair.test._replace(name=f"test: {pair.test.name}")
        generated = pair.generated._replace(name=f"generated: {pair.generated.name}")
        pairs.append((title, [test, generated]))
    return LeakSection(summary, pairs)


def _confusions(result: RowResult) -> list[list[str]]:
    names = result.spec.classes
    pairs = [pair for test in result.tests for pair in zip(test["labels"], test["predicted"], strict=True)]
    sizes = Counter(true for true, _ in pairs)
    wrong = Counter((true, said) for true, said in pairs if true != said)
    worst = sorted(wrong, key=lambda pair: -wrong[pair] / sizes[pair[0]])[:10]
    lines = [
        [names[true], names[said], f"{wrong[true, said] / sizes[true]:.0%}", f"{result.test_counts[names[true]]:,}"]
        for true, said in worst
    ]
    return [["class", "taken for", "of its clips", "test clips"], *lines] if lines else []


def _advice(advice: Advice) -> tuple[str, list[list[str]]]:
    """The recommendation, and a table of the classes that should get clips or that hold a suspect one."""
    header = [
        "class",
        "real clips",
        "recognised, %",
        "taken for",
        "gain if filled, points",
        "clips to make",
        "look mislabelled",
    ]
    body = []
    for line in advice.lines()[:-1]:
        if line["make"] or line["look_mislabelled"]:
            known = (
                "{accuracy:.0f} ({accuracy_low:.0f} to {accuracy_high:.0f})".format(**line) if line["sources"] else ""
            )
            cells = (
                line["class"],
                line["clips"],
                known,
                line["taken_for"],
                line["gain_if_filled"],
                line["make"],
                line["look_mislabelled"],
            )
            body.append(list(map(str, cells)))
    return advice.recommendation(), [header, *body] if body else []


def _plots(classes: list[ClassSection], compared: Comparison | None, scaling: formats.Rows | None) -> list[Plot]:
    names = [section.spec.name for section in classes]
    fill = plots.distribution(names, [section.spec.real for section in classes], [section.made for section in classes])
    figures = [Plot("Real and added clips", "half", fill)]
    if compared:
        rows, base, best = compared
        tested = [name for name in names if name in best.per_class]
        counted = [f"({best.test_counts[name]}) {name}" for name in tested]
        gains = plots.gains(counted, [best.per_class[name] - base.per_class[name] for name in tested])
        figures.append(Plot(f"Row {best.spec.name} against row {base.spec.name}, by class (test clips)", "half", gains))
        curves = plots.curves({row.spec.name: [line["loss"] for line in row.curve()] for row in rows})
        figures += [Plot("Training curves", "half", curves)] if best.spec.mode != FROZEN else []
    if scaling:
        figures.append(Plot("Accuracy against B and against cost", "whole", plots.scaling(scaling)))
    return figures


def render_report(store: Store, report: ReportSpec, key: str, previews: Path) -> str:
    """The page. Its moving pictures are written to the folder `previews`."""
    scores = read_json(store.result(report.quality)) if store.result(report.quality).exists() else {}
    compared = _comparison(store, report.tables)
    classes = [_class_section(store, spec, scores, compared) for spec in report.classes]
    lines = {table.name: table_lines(store, table) for table in report.tables}
    leaks = _leak_section(LeakResult(store, report.leaks), compared) if report.leaks else None
    clips = [clip for section in classes for clip in section.spec.real_clips + section.made_clips]
    clips += [clip for _, pair in leaks.pairs for clip in pair] if leaks else []
    drawn = prefetch_map(lambda clip: pages.preview(clip.path, previews / f"{clip.uid}.webp"), clips)
    return pages.render(
        "report.html",
        key=key,
        name=report.name,
        stale=report.stale,
        tables=[
            (table, formats.display(lines[table.name]), formats.caption(lines[table.name])) for table in report.tables
        ],
        classes=classes,
        plots=_plots(classes, compared, lines.get("scaling")),
        best=f"row {compared.best.spec.name}" if compared else None,
        confusions=_confusions(compared.best) if compared else None,
        leaks=leaks,
        advice=_advice(Advice(store, report.advice)) if report.advice else None,
        scored=bool(scores),
        shown={clip.uid for clip, readable in zip(clips, drawn, strict=True) if readable},
    )
