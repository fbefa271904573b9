"""Labels each moment of a long recording by the window that is centred on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from tqdm import tqdm

from gen2balance import video
from gen2balance.errors import UserError
from gen2balance.hardware import prefetch_map
from gen2balance.names import Span, address
from gen2balance.scoring.measures import Vectors

CELLS_A_WINDOW = 3
SHORTEST_WINDOW = 0.2


@dataclass(frozen=True)
class LabelledSpan:
    start: float
    end: float
    label: str
    probability: float
    sure: bool


def windows(times: Vectors, window: float) -> tuple[Vectors, list[Span]]:
    """The edges of equal cells that cover frames at these times, and the window around each cell.

    Where no frame falls in a window, as in a still screen recording, it reaches back to the frame that is showing.
    """
    length = float(times[-1] + (np.median(np.diff(times)) if len(times) > 1 else window))
    cells = 1 if length <= window else round(length / window * CELLS_A_WINDOW)
    edges = np.linspace(0, length, cells + 1)
    starts = ((edges[:-1] + edges[1:] - window) / 2).clip(0, max(0, length - window))
    showing = times[np.searchsorted(times, starts, "right") - 1]
    ends = np.minimum(starts + window, length)
    return edges, [Span(round(float(start), 3), round(float(end), 3)) for start, end in zip(showing, ends, strict=True)]


def label_spans(
    path: str, probabilities: Callable[[str], Vectors], classes: Sequence[str], window: float, threshold: float
) -> list[LabelledSpan]:
    if not window >= SHORTEST_WINDOW:
        raise UserError(f"A window must last at least {SHORTEST_WINDOW} s.")
    edges, spans = windows(video.scan(path).times, window)
    distinct = list(dict.fromkeys(spans))
    answers = prefetch_map(lambda span: probabilities(address(path, span) if len(spans) > 1 else path), distinct)
    by_span = dict(zip(distinct, tqdm(answers, "Labelling", len(distinct), delay=2, unit="window"), strict=True))
    found = np.stack([by_span[span] for span in spans])
    labelled = []
    for label, run in groupby(range(len(spans)), lambda cell: int(found[cell].argmax())):
        cells = list(run)
        probability = float(found[cells, label].mean())
        start, end = (round(float(edges[cell]), 3) for cell in (cells[0], cells[-1] + 1))
        labelled.append(LabelledSpan(start, end, classes[label], round(probability, 6), probability >= threshold))
    return labelled
