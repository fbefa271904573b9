"""Where more clips would help, judged by what a model makes of the real clips that it has not seen."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gen2balance.scoring.measures import Vectors
from gen2balance.training.folds import FOLDS
from gen2balance.training.probe import Probe, TrainingClips, own_probability
from gen2balance.training.ridge import Indices

# Both were fitted to the gains that real clips gave on J-HMDB.
OWN_GAIN = 1.5
RIVALS_GAIN = 0.6
PSEUDO_CLIPS = 0.5
WORTHWHILE = 0.0004
"""The least that a clip must be expected to add to its class's accuracy, as a share."""
UNKNOWN_ERROR = 0.5
CONFUSED = 0.05


@dataclass(frozen=True)
class Recognition:
    """Held-out answers, summed by class. It is plain data, and is kept in a head's checkpoint."""

    clips: list[int]
    sources: list[int]
    right: list[int]
    error: list[float]
    """The mean probability that its clips gave to other classes."""
    rivals: list[list[tuple[int, float]]]
    """The few classes that got most of that, with their shares."""

    @classmethod
    def of(cls, probe: Probe, clips: TrainingClips) -> "Recognition":
        held = probe.held_out
        rows = held.rows if held else np.zeros(0, np.int64)
        answers = held.probabilities if held else np.zeros((0, clips.classes))
        labels = clips.labels[rows]
        found = cls([], [], [], [], [])
        for label in range(clips.classes):
            own = answers[labels == label]
            mean = own.mean(0) if len(own) else np.zeros(clips.classes)
            others = [(int(n), round(float(mean[n]), 4)) for n in np.argsort(-mean)[:6] if n != label and mean[n] > 0]
            found.clips.append(len(own))
            found.sources.append(len(set(clips.sources[rows[labels == label]])))
            found.right.append(int((own.argmax(1) == label).sum()))
            found.error.append(round(1 - float(mean[label]), 4) if len(own) else 0.0)
            found.rivals.append(others)
        return found

    def errors(self) -> Vectors:
        """Drawn toward the mean of all classes, so that a class of two lucky clips is not taken to be solved."""
        clips = np.array(self.clips)
        mean = np.array(self.error)[clips > 0].mean() if clips.any() else UNKNOWN_ERROR
        return self._mistakes_in_doubt() * (clips * self.error + PSEUDO_CLIPS * mean) / (clips + PSEUDO_CLIPS)

    def _mistakes_in_doubt(self) -> float:
        """The share of the doubt that ends in a wrong answer. A model that is unsure but right has little to gain."""
        tested = [label for label, clips in enumerate(self.clips) if clips]
        wrong = sum(1 - self.right[label] / self.clips[label] for label in tested)
        doubt = sum(self.error[label] for label in tested)
        return min(1.0, wrong / doubt) if doubt else 1.0

    def accuracies(self) -> list[float | None]:
        """A fold's model lacks some of a class's clips, and all if they have one source. This allows for that."""
        found: list[float | None] = []
        for clips, sources, right in zip(self.clips, self.sources, self.right, strict=True):
            kept = clips * (1 - 1 / min(max(1, sources), FOLDS))
            found.append(1 - (1 - right / clips) * ((kept + 1) / (clips + 1)) ** 0.5 if clips else None)
        return found

    def taken_for(self, label: int) -> list[int]:
        return [rival for rival, share in self.rivals[label][:3] if share >= CONFUSED]

    def gains(self, sizes: Vectors, added: Vectors) -> Vectors:
        """What each class's accuracy would gain, if these clips were added and were as good as real ones.

        A class wins back part of its error, and loses a little to the rivals that grow too.
        """
        learned = _learned(sizes, added)
        lost = [sum(share * learned[rival] for rival, share in own) for own in self.rivals]
        return self.errors() * np.minimum(1, OWN_GAIN * learned) - RIVALS_GAIN * self._mistakes_in_doubt() * np.array(
            lost
        )


def _learned(size: Vectors, added: Vectors | int) -> Vectors:
    """The fall of a learning curve that goes as one over the root of a class's clips."""
    return (size + 0.5) ** -0.5 - (size + added + 0.5) ** -0.5


def allocate(errors: Vectors, sizes: Vectors, room: Sequence[int], count: int) -> list[int]:
    """The class of each of up to `count` clips, best first. It ends where the next would not be worthwhile."""

    def entry(label: int, taken: int) -> tuple[float, int, int]:
        return -float(OWN_GAIN * errors[label] * _learned(sizes[label] + taken, 1)), label, taken

    queue = [entry(label, 0) for label, left in enumerate(room) if left > 0]
    heapq.heapify(queue)
    order: list[int] = []
    while queue and len(order) < count and -queue[0][0] >= WORTHWHILE:
        _, label, taken = heapq.heappop(queue)
        order.append(label)
        if taken + 1 < room[label]:
            heapq.heappush(queue, entry(label, taken + 1))
    return order


def next_round(probe: Probe, clips: TrainingClips, known: Recognition, room: Sequence[int], count: int) -> list[int]:
    """The classes of the next clips to make. `probe` was fitted on `clips`, with any that earlier rounds made."""
    if probe.helped is False:
        return []
    errors = known.errors()
    sizes = np.bincount(clips.labels, minlength=clips.classes).astype(float)
    return allocate(errors if probe.trust is None else errors * probe.trust, sizes, room, count)


def look_mislabelled(probe: Probe, labels: Indices) -> list[tuple[int, int]]:
    """The rows that a model which had not seen them was very sure were of another class, and that class."""
    if not probe.held_out:
        return []
    rows, answers = probe.held_out.rows, probe.held_out.probabilities
    sure = (answers.max(1) >= 0.8) & (own_probability(answers, labels[rows]) <= 0.03)
    return list(zip(rows[sure].tolist(), answers[sure].argmax(1).tolist(), strict=True))
