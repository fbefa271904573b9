"""What every trained model offers, whatever its row."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gen2balance import hardware, video
from gen2balance.errors import UserError
from gen2balance.evaluation.timeline import SHORTEST_WINDOW, LabelledSpan, label_spans
from gen2balance.scoring.measures import Vectors

DESCRIPTION = "gen2balance.json"
FORMAT = 2
"""That of an exported head on frozen encoders. A fine-tuned backbone is still exported as format 1."""
Video = str | Path | bytes | video.Frames
"""A file's path, a file's content, or uint8 RGB frames shaped (frames, height, width, 3) at 30 a second."""


@dataclass(frozen=True)
class Prediction:
    video: str
    label: str
    probability: float
    top: list[dict[str, Any]]
    sure: bool
    """False if the probability is below the model's threshold: it does not know, and `label` is a guess."""


@contextmanager
def _as_path(clip: Video) -> Iterator[tuple[str, str]]:
    """A path to read it from, and a name for it."""
    if isinstance(clip, str | Path):
        yield str(clip), str(clip)
        return
    name = "<frames>" if isinstance(clip, np.ndarray) else "<bytes>"
    with TemporaryDirectory(prefix="gen2balance-") as folder:
        path = Path(folder, "clip")
        if not isinstance(clip, np.ndarray):
            path.write_bytes(clip)
        elif clip.dtype == np.uint8 and clip.ndim == 4 and clip.shape[-1] == 3 and clip.size:
            video.write_raw(path, clip)
        else:
            raise UserError(f"Frames must be uint8 and (frames, height, width, 3), not {clip.dtype} and {clip.shape}.")
        try:
            yield str(path), name
        except video.Unreadable as error:
            raise video.Unreadable(name, error.reason) from None


class Model(ABC):
    """Labels videos exactly as its row was tested. Safe to call from several threads."""

    stale = ""
    """Why its row would now give another model, if it would."""

    def __init__(self, about: dict[str, Any]) -> None:
        """`about` is the content of gen2balance.json."""
        self.about = about
        self.classes = list(about["classes"])
        self.threshold: float = about.get("threshold", 0.0)

    @property
    @abstractmethod
    def seconds(self) -> float:
        """The length of the clips that it was trained on."""

    @abstractmethod
    def probabilities(self, path: str) -> Vectors:
        """One for each class."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Writes the whole model, so that it needs no workspace."""

    def predict(self, video: Video, top: int = 5) -> Prediction:
        with _as_path(video) as (path, name):
            found = self.probabilities(path)
        order = np.argsort(-found, kind="stable")
        ranked = [{"label": self.classes[n], "probability": round(float(found[n]), 6)} for n in order[:top]]
        best = float(found[order[0]])
        return Prediction(name, self.classes[order[0]], round(best, 6), ranked, best >= self.threshold)

    def predict_all(self, videos: Iterable[Video], top: int = 5) -> Iterator[Prediction | UserError]:
        """In order, on all cores. An unreadable video gives its error, and the rest go on."""

        def attempt(video: Video) -> Prediction | UserError:
            try:
                return self.predict(video, top)
            except UserError as error:
                return error

        return hardware.prefetch_map(attempt, videos)

    def timeline(self, video: Video, window: float | None = None) -> list[LabelledSpan]:
        """Labelled spans that cover a long recording. `window` is the seconds that it looks at, at a time."""
        seconds = max(self.seconds, SHORTEST_WINDOW) if window is None else window
        with _as_path(video) as (path, _):
            return label_spans(path, self.probabilities, self.classes, seconds, self.threshold)
