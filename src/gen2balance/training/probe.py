"""The head of the `best` table. Its logits are a weighted sum of three kinds of term.

    cosines to each class's words  +  a class-balanced ridge regression  +  the log of each class's real clips

The ridge penalty, the worth of a generated clip, and the terms' weights are chosen on folds of the real clips.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gen2balance.scoring.measures import Vectors
from gen2balance.training.folds import FOLDS, fit_blend, grouped_folds, threshold
from gen2balance.training.ridge import Indices, Linear, balanced, class_sums, fit_ridge
from gen2balance.training.summaries import CHUNK, Layout, Wording

PENALTIES = (0.5, 0.15, 2.0)
GENERATED_WORTH = (0.3, 0.04, 0.8)
"""As a share of a real clip's. The first of each choice is taken where there are no folds."""
RIDGE_WEIGHT = 10.0
SHARPNESS = 1.35
"""With no folds and no other term, the words need this much more weight to be calibrated on public data."""
ENOUGH_HELD_OUT = 3000
"""More clips than this would not change a choice."""
HARD_ERROR = 0.2
"""Where the words alone get this share wrong, the regression starts at its full weight."""
FEW_CLASSES = 5
FEW_CLIPS = 30


@dataclass(frozen=True)
class TrainingClips:
    features: Vectors
    """(clips, features). Fitting rescales them in place."""
    labels: Indices
    sources: Indices
    generated: NDArray[np.bool_]
    weights: Vectors
    """From the quality filter."""
    classes: int


@dataclass(frozen=True)
class HeldOut:
    """What models that had not seen them made of some real clips."""

    rows: Indices
    probabilities: Vectors


@dataclass(frozen=True)
class Probe:
    linear: Linear
    """From a clip's features to its logits."""
    threshold: float = 0.5
    held_out: HeldOut | None = None
    chosen: dict[str, object] = field(default_factory=dict)
    loss: float | None = None
    """For each held-out clip."""
    trust: Vectors | None = None
    """In each class's generated clips, from 0 to 1."""
    helped: bool | None = None
    """Whether generated clips did anything for the held-out ones, if there were enough to tell."""


@dataclass(frozen=True)
class _Choice:
    penalty: float
    worth: Vectors
    """Of each clip."""
    blend: Vectors
    loss: float = np.inf
    held_out: HeldOut | None = None


def zero_shot(layout: Layout, wordings: Sequence[Wording], classes: int) -> Probe:
    weight = _text_weight(layout, wordings, [SHARPNESS * wording.weight for wording in wordings], classes)
    return Probe(Linear(weight, np.zeros(classes, np.float32)))


def _text_weight(layout: Layout, wordings: Sequence[Wording], weights: Sequence[float], classes: int) -> Vectors:
    total = np.zeros((layout.size, classes), np.float32)
    for wording, weight in zip(wordings, weights, strict=True):
        total[wording.columns] += weight * wording.vectors.T
    return total


def own_probability(probabilities: Vectors, labels: Indices) -> Vectors:
    return probabilities[np.arange(len(labels)), labels]


def generator_offset(clips: TrainingClips, rows: Indices) -> Vectors:
    """What generated clips have in common and real ones lack, less as much of it as chance would give.

    It is measured within the classes that have both kinds. Failing those, each kind needs enough classes for their
    content to average out.
    """
    means = []
    counts = []
    for own in (rows[clips.generated[rows]], rows[~clips.generated[rows]]):
        counts.append(np.bincount(clips.labels[own], minlength=clips.classes))
        sums = class_sums(clips.features, own, clips.labels[own], np.ones(len(own)), clips.classes)
        means.append(sums / np.maximum(1, counts[-1])[:, None])
    made, real = counts
    precision = made * real / np.maximum(1, made + real)
    if precision.any():
        offset = precision @ (means[0] - means[1]) / precision.sum()
        noise = 1 / precision.sum()  # A clip lies at about 1 from the mean.
    elif min(np.count_nonzero(made), np.count_nonzero(real)) >= FEW_CLASSES:
        offset = means[0][made > 0].mean(0) - means[1][real > 0].mean(0)
        noise = 1 / np.count_nonzero(made) + 1 / np.count_nonzero(real)
    else:
        return np.zeros(clips.features.shape[1], np.float32)
    return (offset * max(0, 1 - noise / max(offset @ offset, 1e-12))).astype(np.float32)


class _Fitting:
    def __init__(self, clips: TrainingClips, layout: Layout, wordings: Sequence[Wording], seed: int) -> None:
        self.clips = clips
        self.layout = layout
        self.wordings = wordings
        self.real = np.flatnonzero(~clips.generated)
        typical = self.real if len(self.real) >= FEW_CLIPS else np.arange(len(clips.labels))
        self.scale = layout.scale(clips.features[typical[:: max(1, len(typical) // ENOUGH_HELD_OUT)]])
        self.cosines = [clips.features[:, wording.columns] @ wording.vectors.T for wording in wordings]
        np.multiply(clips.features, self.scale, out=clips.features)
        self.folds = grouped_folds(clips.labels[self.real], clips.sources[self.real], seed)
        of_ridge = RIDGE_WEIGHT * self.need_of_clips()
        self.start = np.array([of_ridge, 0, *(wording.weight for wording in wordings)])
        self.spread = np.array(
            [of_ridge / 2, 0.15 * of_ridge / RIDGE_WEIGHT, *(max(wording.weight / 2, 15) for wording in wordings)]
        )

    def need_of_clips(self) -> float:
        """From near 0 to 1. Where words alone know the real clips, folds cannot show that a regression does harm."""
        if not self.wordings or not len(self.real):
            return 1.0
        logits = sum(wording.weight * own[self.real] for wording, own in zip(self.wordings, self.cosines, strict=True))
        labels = self.clips.labels[self.real]
        wrong = balanced(labels, np.ones(len(labels))) @ (np.argmax(logits, 1) != labels)
        return min(1.0, (wrong + 1) / (len(labels) + 1) / HARD_ERROR)

    def ridge(self, rows: Indices, worth: Vectors, penalties: Sequence[float]) -> tuple[list[Linear], Vectors]:
        """The regressions on some rows, and the log counts that go with them."""
        clips = self.clips
        rows = rows[worth[rows] > 0]
        labels = clips.labels[rows]
        generated = clips.generated[rows]
        offset = (generated, generator_offset(clips, rows)) if generated.any() else None
        fits = fit_ridge(clips.features, rows, labels, balanced(labels, worth[rows]), clips.classes, penalties, offset)
        return fits, np.log1p(np.bincount(labels[~generated], minlength=clips.classes)).astype(np.float32)

    def terms(self, rows: Indices, ridge: Linear, log_counts: Vectors) -> Vectors:
        """(terms, clips, classes)."""
        scores = ridge(self.clips.features[rows])
        return np.stack([scores, np.broadcast_to(log_counts, scores.shape), *(own[rows] for own in self.cosines)])

    def splits(self, worth: Vectors, enough: float) -> Iterator[tuple[Indices, Indices]]:
        """The held-out and the training rows of each fold. A fold's sources are left out of the fill too."""
        sources = self.clips.sources
        for fold in range(FOLDS):
            out = self.real[self.folds == fold]
            kept = np.flatnonzero(~np.isin(sources, sources[out]) & (worth > 0))
            if len(out) and len(kept) and enough > 0:
                enough -= len(out)
                yield out, kept

    def choose(self, worth: Vectors, enough: float = np.inf) -> _Choice:
        """The best penalty and blend for clips of this worth."""
        clips = self.clips
        held: list[Indices] = []
        taught = []
        terms: list[list[Vectors]] = [[] for _ in PENALTIES]
        for out, kept in self.splits(worth, enough):
            ridges, log_counts = self.ridge(kept, worth, PENALTIES)
            held.append(out)
            taught.append(np.isin(clips.labels[out], clips.labels[kept]))
            for own, ridge in zip(terms, ridges, strict=True):
                own.append(self.terms(out, ridge, log_counts))
        if not held:
            return _Choice(PENALTIES[0], worth, self.start)
        rows = np.concatenate(held)
        sample = slice(None, None, max(1, len(rows) // ENOUGH_HELD_OUT))
        free = [number == 1 for number in range(len(self.start))]
        choices = []
        for penalty, parts in zip(PENALTIES, terms, strict=True):
            stacked = np.concatenate(parts, 1)
            judged = stacked[:, sample].copy()
            judged[:2] *= np.concatenate(taught)[sample, None]  # A class that its fold lacks can judge only the words.
            blend, loss = fit_blend(judged, clips.labels[rows][sample], self.start, self.spread, free)
            probabilities = special.softmax(np.tensordot(blend.astype(np.float32), stacked, 1), 1)
            choices.append(_Choice(penalty, worth, blend, loss / len(rows[sample]), HeldOut(rows, probabilities)))
        return min(choices, key=lambda choice: choice.loss)

    def trust(self, real_only: _Choice) -> Vectors:
        """For each class, from 0 for generated clips that show something else to 1.

        It is 1 where a model of the real clips knows the generated ones at least half as well as held-out real ones.
        """
        clips = self.clips
        if real_only.held_out is None:
            return np.ones(clips.classes)
        made = np.flatnonzero(clips.generated)
        (ridge,), log_counts = self.ridge(self.real, real_only.worth, [real_only.penalty])
        known = np.zeros(clips.classes)
        for part in np.array_split(made, len(made) // CHUNK + 1):
            answers = special.softmax(np.tensordot(real_only.blend, self.terms(part, ridge, log_counts), 1), 1)
            known += np.bincount(clips.labels[part], own_probability(answers, clips.labels[part]), clips.classes)
        labels = clips.labels[real_only.held_out.rows]
        counts = np.bincount(labels, minlength=clips.classes)
        expected = np.bincount(labels, own_probability(real_only.held_out.probabilities, labels), clips.classes)
        expected = (expected + 0.1) / (counts + 1)
        made_counts = np.bincount(clips.labels[made], minlength=clips.classes)
        known = (known + expected / 2) / (made_counts + 1 / 2)  # One poor clip does not condemn a class.
        return np.where(counts > 0, np.minimum(1, 2 * known / expected) ** 2, 1)

    def lift_for_empty_classes(self, choice: _Choice) -> tuple[float, float]:
        """A bias and a further weight of the words, for the classes that have no clip and so no help from the ridge.

        They are fitted by hiding a fifth of the other classes from each fold.
        """
        clips = self.clips
        taught = np.unique(clips.labels[choice.worth > 0])
        terms = []
        labels = []
        for fold, (out, kept) in enumerate(self.splits(choice.worth, ENOUGH_HELD_OUT)):
            hidden = np.isin(np.arange(clips.classes), taught[fold::FOLDS])
            kept = kept[~hidden[clips.labels[kept]]]
            if len(kept) and hidden.any():
                (ridge,), log_counts = self.ridge(kept, choice.worth, [choice.penalty])
                own = self.terms(out, ridge, log_counts)
                words = np.tensordot(self.start[2:], own[2:], 1)
                extra = [np.broadcast_to(hidden, words.shape), hidden * (words - words.mean(1, keepdims=True))]
                terms.append(np.stack([np.tensordot(choice.blend, own, 1), *extra]))
                labels.append(clips.labels[out])
        if not terms:
            return 0, 0
        start, spread = np.array([1.0, 0, 0]), np.array([1e-3, 3, 0.5])
        (_, lift, of_words), _ = fit_blend(
            np.concatenate(terms, 1), np.concatenate(labels), start, spread, [False, True, False]
        )
        return float(lift), float(of_words)

    def probe(self, choice: _Choice, chosen: dict[str, object]) -> Probe:
        clips = self.clips
        (ridge,), log_counts = self.ridge(np.arange(len(clips.labels)), choice.worth, [choice.penalty])
        of_ridge, of_counts, *of_text = choice.blend.tolist()
        weight = of_ridge * self.scale[:, None] * ridge.weight
        weight += _text_weight(self.layout, self.wordings, of_text, clips.classes)
        linear = Linear(weight, of_ridge * ridge.bias + of_counts * log_counts)
        empty = np.bincount(clips.labels, choice.worth, clips.classes) == 0
        if empty.any() and self.wordings:
            lift, of_words = self.lift_for_empty_classes(choice)
            words = _text_weight(self.layout, self.wordings, self.start[2:].tolist(), clips.classes)
            extra = of_words * empty * (words - words.mean(1, keepdims=True))
            linear = Linear((linear.weight + extra).astype(np.float32), (linear.bias + lift * empty).astype(np.float32))
        text = [[wording.name, round(own, 1)] for wording, own in zip(self.wordings, of_text, strict=True)]
        chosen |= {"penalty": choice.penalty, "ridge": round(of_ridge, 2), "prior": round(of_counts, 3), "text": text}
        if choice.held_out is None:
            return Probe(linear, chosen=chosen)
        unsure_below = threshold(choice.held_out.probabilities, clips.labels[choice.held_out.rows])
        return Probe(linear, unsure_below, choice.held_out, chosen, choice.loss)


def fit_probe(
    clips: TrainingClips, layout: Layout, wordings: Sequence[Wording], seed: int, *, every_fold: bool = False
) -> Probe:
    """With generated clips, a large set is judged on some of its folds, unless `every_fold` is set."""
    fitting = _Fitting(clips, layout, wordings, seed)
    real_only = fitting.choose(clips.weights * ~clips.generated)
    if not clips.generated.any():
        return fitting.probe(real_only, {})
    trust = fitting.trust(real_only)
    choices = {}
    for worth in GENERATED_WORTH:
        each = clips.weights * np.where(clips.generated, worth * trust[clips.labels], 1)
        choices[worth] = fitting.choose(each, ENOUGH_HELD_OUT)
    worth = min(choices, key=lambda worth: choices[worth].loss)
    best = choices[worth]
    if every_fold and best.held_out and len(best.held_out.rows) < len(fitting.real):
        best = fitting.choose(best.worth)
    helped = None
    if best.held_out and real_only.held_out and clips.generated.sum() >= FEW_CLIPS:
        helped = worth > min(GENERATED_WORTH) or best.loss < real_only.loss
    return replace(fitting.probe(best, {"generated_worth": worth}), trust=trust, helped=helped)
