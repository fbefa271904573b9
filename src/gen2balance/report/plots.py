"""Plots. Labels are drawn with no maths parsing, so a name stays a name."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gen2balance.report.formats import Rows

REAL = "#33658a"
ADDED = "#f6ae2d"
LOSS = "#c8553d"
NAMED_UP_TO = 30
NUMBERED_UP_TO = 12
_STYLE: Any = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "savefig.transparent": True,
    "svg.hashsalt": "gen2balance",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


@matplotlib.rc_context(_STYLE)
def encode(figure: Figure, ending: str) -> bytes:
    """As `svg` or `pdf`. With no date in it, the same plot gives the same file."""
    data = io.BytesIO()
    figure.savefig(data, format=ending, metadata={"Date" if ending == "svg" else "CreationDate": None})
    return data.getvalue()


def _axes(count: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.8 * count, 3), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _name_classes(axes: Axes, names: Sequence[str]) -> None:
    if len(names) <= NAMED_UP_TO:
        axes.set_xticks(range(len(names)), [name[:24] for name in names], rotation=35, ha="right")
    else:
        axes.set_xlabel("class, largest first")


@matplotlib.rc_context(_STYLE)
def distribution(names: Sequence[str], real: Sequence[int], added: Sequence[int]) -> Figure:
    figure, (axes,) = _axes()
    axes.bar(range(len(names)), real, color=REAL, label="real")
    axes.bar(range(len(names)), added, bottom=real, color=ADDED, label="added")
    axes.set_ylabel("training clips")
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    _name_classes(axes, names)
    return figure


@matplotlib.rc_context(_STYLE)
def gains(names: Sequence[str], points: Sequence[float]) -> Figure:
    figure, (axes,) = _axes()
    axes.bar(range(len(names)), points, color=[REAL if gain >= 0 else LOSS for gain in points])
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_ylabel("gain, in points")
    _name_classes(axes, names)
    return figure


@matplotlib.rc_context(_STYLE)
def confusion(names: Sequence[str], answers: Mapping[tuple[str, str], float]) -> Figure:
    """From the share of each class's test clips that got each answer."""
    figure = Figure((4.8, 4.4), layout="constrained")
    axes = figure.subplots()
    places = {name: place for place, name in enumerate(names)}
    shares = np.zeros((len(names), len(names)))
    for (true, said), share in answers.items():
        shares[places[true], places[said]] = 100 * share
    picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    axes.set(xlabel="the model's answer", ylabel="true class, largest first")
    if len(names) <= NAMED_UP_TO:
        _name_classes(axes, names)
        axes.set_yticks(range(len(names)), [name[:24] for name in names])
    if len(names) <= NUMBERED_UP_TO:
        for row, column in np.argwhere(shares).tolist():
            colour = "white" if shares[row, column] > 55 else "black"
            axes.text(column, row, f"{shares[row, column]:.0f}", ha="center", va="center", color=colour, size=8)
    else:
        figure.colorbar(picture, label="% of the true class", shrink=0.7)
    return figure


@matplotlib.rc_context(_STYLE)
def curves(rows: Mapping[str, Rows], column: str, label: str) -> Figure:
    figure, (axes,) = _axes()
    for row, curve in rows.items():
        axes.plot([at["epoch"] for at in curve], [at.get(column, np.nan) for at in curve], label=row, linewidth=1.2)
    axes.set(xlabel="epoch", ylabel=label)
    axes.legend(frameon=False, ncols=2)
    return figure


@matplotlib.rc_context(_STYLE)
def scaling(rows: Rows) -> Figure:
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
    return figure


@matplotlib.rc_context(_STYLE)
def budget(rows: Rows) -> Figure:
    figure, (axes,) = _axes()
    for way, colour in (("level", REAL), ("rounds", ADDED)):
        points = [(row["clips"], row["avg"]) for row in rows if row["row"] == "real" or row["row"].startswith(way)]
        axes.plot(*zip(*points, strict=True), marker="o", markersize=3, color=colour, label=way)
    axes.set(xlabel="clips added", ylabel="accuracy, %")
    axes.legend(frameon=False)
    return figure
