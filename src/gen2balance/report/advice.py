"""Whether clips are worth buying, from the real training clips alone."""

import statistics
from collections.abc import Callable

import numpy as np

from gen2balance.evaluation.accuracy import wilson
from gen2balance.report.rows import Line
from gen2balance.report.specs import AdviceSpec
from gen2balance.store import Store
from gen2balance.synthesis.recipe import TURBO_OFFER
from gen2balance.synthesis.sharing import Dealing
from gen2balance.training import checkpoint
from gen2balance.training.spending import Recognition, allocate

SMALLEST_GAIN = 1.0
"""In points of overall accuracy. Less than this is lost in the noise of most test sets."""
MOST_OF_THE_GAIN = 0.9
ALL = "(all classes)"


def worth_making(known: Recognition, counts: list[int], lacking: list[int]) -> list[int]:
    """For each class: its share of the fewest clips that bring most of the gain, or none if that gain is slight."""
    sizes = np.array(counts, float)
    order = np.array(allocate(known.errors(), sizes, lacking, sum(lacking)), np.int64)
    lengths = np.unique(np.linspace(0, len(order), 101).round().astype(int))
    added = [np.bincount(order[:length], minlength=len(counts)) for length in lengths]
    gains = np.array([100 * known.gains(sizes, own.astype(float)).mean() for own in added])
    chosen = np.argmax(gains >= MOST_OF_THE_GAIN * gains.max()) if gains.max() >= SMALLEST_GAIN else 0
    return added[chosen].tolist()


class Advice:
    def __init__(self, store: Store, spec: AdviceSpec) -> None:
        record = checkpoint.read_record(store.checkpoint(spec.model))
        self.spec = spec
        self.known = Recognition(**record["recognition"])
        self.suspects: dict[str, list[int]] = record["suspects"]
        self.make = worth_making(self.known, spec.counts, spec.lacking)
        sizes = np.array(spec.counts, float)
        self.gain_if_filled = 100 * self.known.gains(sizes, np.array(spec.lacking, float))
        self.gain = 100 * float(self.known.gains(sizes, np.array(self.make, float)).mean())
        self.accuracies = self.known.accuracies()
        measured = [100 * accuracy for accuracy in self.accuracies if accuracy is not None]
        self.accuracy = statistics.fmean(measured) if measured else None

    def _hours(self, seconds: Callable[[Dealing], float]) -> dict[str, float]:
        """A column for each preset."""
        return {
            f"gpu_hours_{preset}".rstrip("_"): round(seconds(dealing) / 3600, 3)
            for preset, dealing in self.spec.dealings.items()
        }

    @property
    def total_hours(self) -> dict[str, float]:
        """With the loading, which classes may share."""
        return self._hours(lambda dealing: dealing.seconds(self.make))

    def recommendation(self) -> str:
        if self.accuracy is None:
            return "The real clips come from too few sources to hold any out, so nothing is known yet. Add real clips."
        start = f"The free model, results/best/real, should score about {self.accuracy:.0f}%."
        if not any(self.spec.lacking):
            return f"{start} No class is below B, so there is nothing to generate."
        if not any(self.make):
            best = max(0.0, float(self.gain_if_filled.mean()))
            return f"{start} Generate nothing: even clips as good as real ones would add about {best:.1f} points."
        hours = zip(self.spec.dealings, self.total_hours.values(), strict=True)
        price = " or ".join(f"{own:,.2f} GPU hours{f' with {name}' if name else ''}" for name, own in hours if own)
        offer = f" {TURBO_OFFER}" if "turbo" in self.spec.dealings else ""
        return (
            f"{start} Set fill.budget to {sum(self.make)}{f', which costs {price}' if price else ''}. If those clips "
            f"are as good as real ones they add about {self.gain:.1f} points, and generated ones add less. "
            f"Look at a few of {self.spec.classes[int(np.argmax(self.make))]} first, with `gen2balance try`.{offer}"
        )

    def _class_line(self, label: int, suspects: list[str]) -> Line:
        spec = self.spec
        line: Line = {"class": spec.classes[label], "clips": spec.counts[label], "sources": self.known.sources[label]}
        line |= dict.fromkeys(["accuracy", "accuracy_low", "accuracy_high"])
        if (accuracy := self.accuracies[label]) is not None:
            trials = self.known.sources[label]  # Clips of one source tend to be right or wrong together.
            low, high = wilson(round(accuracy * trials), trials)
            figures = (accuracy, min(low, accuracy), max(high, accuracy))
            line |= {name: round(100 * own, 1) for name, own in zip(list(line)[3:], figures, strict=True)}
        line["taken_for"] = "; ".join(spec.classes[rival] for rival in self.known.taken_for(label))
        line |= {"gain_if_filled": round(float(self.gain_if_filled[label]), 1), "make": self.make[label]}
        line |= self._hours(lambda dealing: self.make[label] * dealing.speed.seconds)
        return line | {"look_mislabelled": "; ".join(suspects)}

    def lines(self) -> list[Line]:
        """One for each class, those with most to gain first, and a last one for them all."""
        suspects: dict[int, list[str]] = {}
        for uid, (label, other) in self.suspects.items():
            suspects.setdefault(label, []).append(f"{self.spec.paths[uid]} looks like {self.spec.classes[other]}")
        order = np.argsort(-self.gain_if_filled, kind="stable")
        total: Line = {
            "class": ALL,
            "clips": sum(self.spec.counts),
            "accuracy": self.accuracy and round(self.accuracy, 1),
        }
        total |= {"gain_if_filled": round(float(self.gain_if_filled.mean()), 1), "make": sum(self.make)}
        total |= self.total_hours | {"recommendation": self.recommendation()}
        return [*(self._class_line(n, suspects.get(n, [])) for n in order.tolist()), total]
