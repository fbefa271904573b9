"""Plots, as SVG. Labels are drawn as outlines with no maths parsing, so a name stays a name."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gen2balance.report.formats import Rows

REAL = "#33658a"
ADDED = "#f6ae2d"
LOSS = "#c8553d"
NAMED_UP_TO = 40
_STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "gen2balance",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def _axes(count: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((5.4 * count, 3), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _name_classes(axes: Axes, names: Sequence[str]) -> None:
    if len(names) <= NAMED_UP_TO:
        axes.set_xticks(range(len(names)), [name[:24] for name in names], rotation=35, ha="right")
    else:
        axes.set_xlabel("class, largest first")


@matplotlib.rc_context(_STYLE)
def distribution(names: Sequence[str], real: Sequence[int], added: Sequence[int]) -> str:
    figure, (axes,) = _axes()
    axes.bar(range(len(names)), real, color=REAL, label="real")
    axes.bar(range(len(names)), added, bottom=real, color=ADDED, label="added")
    axes.set_ylabel("training clips")
    axes.legend(frameon=False)
    _name_classes(axes, names)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def gains(names: Sequence[str], points: Sequence[float]) -> str:
    figure, (axes,) = _axes()
    axes.bar(range(len(names)), points, color=[REAL if gain >= 0 else LOSS for gain in points])
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_ylabel("gain, in points")
    _name_classes(axes, names)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def curves(losses: Mapping[str, Sequence[float]]) -> str:
    figure, (axes,) = _axes()
    for row, curve in losses.items():
        axes.plot(range(1, len(curve) + 1), curve, label=row, linewidth=1.2)
    axes.set(xlabel="epoch", ylabel="training loss")
    axes.legend(frameon=False, ncols=2)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def scaling(rows: Rows) -> str:
    figure, both = _axes(2)
    for axes, column, label in zip(both, ("B", "gpu_hours"), ("B", "GPU hours of generation"), strict=True):
        for group in ("avg", "few", "tail", "head"):
            if points := [(row[column], row[group]) for row in rows if None not in (row[column], row[group])]:
                axes.plot(
                    *zip(*points, strict=True),
                    marker="o",
                    markersize=3,
                    label=group,
                    linewidth=2 if group == "avg" else 1,
                )
        axes.set(xlabel=label, ylabel="accuracy, %")
    both[0].legend(frameon=False)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def budget(rows: Rows) -> str:
    figure, (axes,) = _axes()
    for way, colour in (("level", REAL), ("rounds", ADDED)):
        points = [(row["clips"], row["avg"]) for row in rows if row["row"] == "real" or row["row"].startswith(way)]
        axes.plot(*zip(*points, strict=True), marker="o", markersize=3, color=colour, label=way)
    axes.set(xlabel="clips added", ylabel="accuracy, %")
    axes.legend(frameon=False)
    return _svg(figure)
