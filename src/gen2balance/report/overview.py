"""Gathers what results/report.html shows."""

import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from gen2balance.data.per_class import accuracy_by_class
from gen2balance.evaluation import accuracy
from gen2balance.files import replace
from gen2balance.report import events, formats, pages, playback, plots, words
from gen2balance.report.advice import Advice
from gen2balance.report.answer import Answer
from gen2balance.report.classes import Classes, ClassSection
from gen2balance.report.leaks import LeakResult
from gen2balance.report.rows import RowResult, table_lines
from gen2balance.report.specs import FROZEN, SHOWN, ReportSpec, ShownClip, TableSpec
from gen2balance.store import Store

LEAKS_SHOWN = 20
CONFUSIONS_SHOWN = 10


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure
    is_wide: bool = False


class TableSection(NamedTuple):
    spec: TableSpec
    lines: list[list[str]]
    caption: str
    legend: list[tuple[str, str]]


class LeakSection(NamedTuple):
    summary: str
    pairs: list[tuple[str, list[ShownClip]]]


def _table_section(table: TableSpec, rows: formats.Rows) -> TableSection:
    """The overall accuracy comes first, so that a narrow screen shows it. An empty column is left out."""
    used = [column for column in formats.columns(rows) if any(row.get(column) is not None for row in rows)]
    order = dict.fromkeys(["row", "Model", "avg", *(["gain"] if "gain" in used else []), *used])
    titled = [{**row, "Model": words.row_title(spec)} for row, spec in zip(rows, table.rows, strict=True)]
    header, *body = formats.display([{column: row.get(column) for column in order} for row in titled])
    return TableSection(table, [list(map(words.heading, header)), *body], formats.caption(rows), words.legend(header))


def _leak_section(leaks: LeakResult, answer: Answer | None) -> LeakSection:
    summary = leaks.summary()
    flagged = {pair.test.uid for pair in leaks.pairs if pair.flagged}
    if answer and flagged:
        best = answer.chosen
        kept = [n for n, clip in enumerate(best.tests[0]["clips"]) if clip not in flagged]
        per_class = accuracy_by_class([best.labels[n] for n in kept], [best.right[0][n] for n in kept])
        mean = accuracy.mean_of(per_class, per_class) or 0
        summary += f" Without them, row {best.spec.name} scores {mean:.1f} on its first seed."
    pairs = []
    for pair in leaks.pairs[:LEAKS_SHOWN]:
        title = f"{pair.cosine:.3f}{', flagged' if pair.flagged else ''}: {pair.test.name}"
        test = pair.test._replace(name=f"test: {pair.test.name}")
        generated = pair.generated._replace(name=f"generated: {pair.generated.name}")
        pairs.append((title, [test, generated]))
    return LeakSection(summary, pairs)


def _answers(result: RowResult) -> dict[tuple[str, str], float]:
    """By true class and answer, the share of that class's test clips, over all seeds."""
    names = result.spec.classes
    pairs = Counter(pair for test in result.tests for pair in zip(test["labels"], test["predicted"], strict=True))
    return {
        (names[true], names[said]): count / len(result.tests) / result.test_counts[names[true]]
        for (true, said), count in pairs.items()
    }


def _confusions(result: RowResult) -> list[list[str]]:
    wrong = [(true, said, share) for (true, said), share in _answers(result).items() if true != said]
    lines = [
        [true, said, f"{share:.0%}", f"{result.test_counts[true]:,}"]
        for true, said, share in sorted(wrong, key=lambda own: -own[2])[:CONFUSIONS_SHOWN]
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


def _class_plots(classes: list[ClassSection], answer: Answer | None) -> Iterator[Plot]:
    names = [section.spec.name for section in classes]
    figure = plots.distribution(names, [own.spec.real for own in classes], [own.added for own in classes])
    yield Plot("fill", "Real and added clips", "The training clips of each class.", figure)
    if answer and answer.filled and answer.free:
        gains = {f"({own.tested}) {own.spec.name}": own.gain for own in classes if own.gain is not None}
        caption = (
            f"Row {answer.filled.spec.name} minus row {answer.free.spec.name}. Test clips are counted in brackets."
        )
        yield Plot("gains", "What added clips changed, by class", caption, plots.gains(list(gains), [*gains.values()]))
    if answer:
        known = dict.fromkeys([*names, *answer.chosen.spec.classes])
        caption = f"The percentage of each class's test clips to which row {answer.chosen.spec.name} gave each answer."
        yield Plot("confusion", "Confusion matrix", caption, plots.confusion(list(known), _answers(answer.chosen)))


def _table_plots(lines: dict[str, formats.Rows], curves: dict[str, formats.Rows]) -> Iterator[Plot]:
    if curves:
        figure = plots.curves(curves, "loss", "training loss")
        caption = "Each row's loss, which training lowers. Rows with different losses or clips are not comparable."
        yield Plot("curves", "Training curves", caption, figure)
    if any("validation" in line for curve in curves.values() for line in curve):
        figure = plots.curves(curves, "validation", "validation accuracy, %")
        caption = "Accuracy after each epoch, on the middle of each validation clip. The tables look at more of a clip."
        yield Plot("validation", "Validation curves", caption, figure)
    if "budget" in lines:
        caption = "A level fill tops up the smallest classes. Rounds spend clips on those that are least recognised."
        yield Plot("budget", "Accuracy against clips added", caption, plots.budget(lines["budget"]))
    if "scaling" in lines:
        caption = (
            "B is the size that each class is filled up to. The lines are all, rarest, middle and commonest classes."
        )
        yield Plot("scaling", "Accuracy against B and against cost", caption, plots.scaling(lines["scaling"]), True)


def _write_extras(folder: Path, figures: list[Plot], curves: dict[str, dict[str, formats.Rows]]) -> None:
    """Each plot as a PDF, and each curve for TensorBoard, in place of any earlier ones."""
    for name in ("plots", "tensorboard"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for plot in figures:
        replace(folder / "plots" / f"{plot.name}.pdf", plots.encode(plot.figure, "pdf"))
    for table, rows in curves.items():
        for row, curve in rows.items():
            events.write_curve(folder / "tensorboard" / table / row, curve)


def render_report(store: Store, report: ReportSpec, key: str, folder: Path) -> str:
    """The page, which needs no other file. `folder` gets its plots and curves, and keeps its clips for next time."""
    answer = Answer.of(store, report)
    gatherer = Classes(store, report, answer)
    classes = list(map(gatherer.section, report.classes))
    lines: dict[str, formats.Rows] = {table.name: table_lines(store, table) for table in report.tables}
    curves: dict[str, dict[str, formats.Rows]] = {
        table.name: {row.name: RowResult(store, row).curve() for row in table.rows if row.mode != FROZEN}
        for table in report.tables
    }
    figures = [*_class_plots(classes, answer), *_table_plots(lines, next(filter(None, curves.values()), {}))]
    _write_extras(folder, figures, curves)
    leaks = _leak_section(LeakResult(store, report.leaks), answer) if report.leaks else None
    clips = [clip for own in classes for clip in own.spec.real_clips + own.added_clips + own.mistakes[:SHOWN]]
    clips += [clip for _, pair in leaks.pairs for clip in pair] if leaks else []
    return pages.render(
        "report.html",
        key=key,
        report=report,
        answer=answer,
        tables=[_table_section(table, lines[table.name]) for table in report.tables],
        classes=classes,
        plots=[(plot, plots.encode(plot.figure, "svg")) for plot in figures],
        confusions=_confusions(answer.chosen) if answer else None,
        leaks=leaks,
        advice=_advice(Advice(store, report.advice)) if report.advice else None,
        scored=bool(gatherer.scores),
        previews=pages.previews([clip for clip in clips if clip.path], folder / "clips"),
        words=words,
        shown=SHOWN,
        longest=playback.LONGEST,
    )
