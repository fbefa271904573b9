"""How often the 95% interval of a gain covers the true gain, in simulated test sets, and how wide it is."""

import argparse
import json
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gen2balance.evaluation.accuracy import paired_interval


@dataclass(frozen=True)
class World:
    """A clip is right if its class's ease, plus unit normal noise, is above 0. Two rows share most of the noise."""

    classes: int = 10
    clips: tuple[int, int] = (1, 3)
    """The fewest and the most test clips of a class."""
    per_source: int = 3
    by_source: float = 0.7
    """The share of the noise that the clips of a source have in common."""
    agreement: float = 0.7
    """The correlation of the two rows' noise."""
    lift: float = 0.4
    """How much easier the second row finds a class, on average."""
    lift_spread: float = 0.7
    ease: float = 0.3
    across_classes: bool = False
    """Whether a source has clips of several classes."""


WORLDS = {
    "1 to 3 clips": World(),
    "1 to 3 clips, 5 classes": World(classes=5),
    "1 to 3 clips, 50 classes": World(classes=50),
    "1 clip": World(clips=(1, 1)),
    "2 clips of 2 sources": World(classes=16, clips=(2, 2), per_source=1),
    "1 to 3 clips, equal within a source": World(by_source=1, per_source=2),
    "1 to 3 clips, sources across classes": World(classes=20, per_source=5, across_classes=True),
    "1 to 3 clips, rows that seldom differ": World(agreement=0.98, ease=1, lift=0.3),
    "1 to 3 clips, a row that is never worse": World(classes=15, per_source=2, agreement=1, lift_spread=0),
    "1 to 3 clips, never worse and seldom better": World(classes=40, agreement=1, lift=0.2, lift_spread=0),
    "1 to 3 clips, a large gain": World(lift=1.5, ease=-0.5),
    "1 to 3 clips, no gain": World(lift=0, agreement=0.3),
    "50 clips": World(clips=(50, 50), per_source=5),
    "50 clips, each its own source": World(clips=(50, 50), per_source=1),
}


def simulate(world: World, trials: int, seed: int = 0) -> dict[str, float]:
    """`width` is over that of an interval that knew the estimate's true standard deviation."""
    rng = np.random.default_rng(seed)
    covered, widths, errors = [], [], []
    for _ in range(trials):
        ease = rng.normal(world.ease, 0.7, world.classes)
        eases = np.stack([ease, ease + world.lift * rng.normal(1, world.lift_spread, world.classes)])
        truth = 100 * np.diff(stats.norm.cdf(eases).mean(1))[0]
        sizes = rng.integers(world.clips[0], world.clips[1] + 1, world.classes)
        labels = np.repeat(np.arange(world.classes), sizes)
        if world.across_classes:
            sources = rng.permutation(len(labels)) // world.per_source
        else:
            sources = labels * sizes.max() + np.concatenate([np.arange(size) // world.per_source for size in sizes])
        noise = np.sqrt(world.by_source) * rng.normal(size=(3, sources.max() + 1))[:, sources]
        noise += np.sqrt(1 - world.by_source) * rng.normal(size=(3, len(labels)))
        right = eases[:, labels] + np.sqrt(world.agreement) * noise[0] + np.sqrt(1 - world.agreement) * noise[1:] > 0
        gaps = np.diff(right.astype(int), axis=0)
        low, high = paired_interval(labels.tolist(), gaps, sources.tolist())
        covered.append(low <= truth <= high)
        widths.append(high - low)
        errors.append(100 * (np.bincount(labels, gaps[0]) / sizes).mean() - truth)
    return {"coverage": float(np.mean(covered)), "width": round(float(np.mean(widths) / (3.92 * np.std(errors))), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(json.dumps({name: simulate(world, args.trials, args.seed) for name, world in WORLDS.items()}, indent=1))


if __name__ == "__main__":
    main()
