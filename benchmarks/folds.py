"""Validation folds of a long-tailed set and its pool, for choosing defaults without the test clips."""

import argparse
import copy
import csv
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save
from scipy import stats

from gen2balance import hardware, hub
from gen2balance.config import VIEWING, Settings
from gen2balance.data import listing, splits
from gen2balance.data.groups import groups
from gen2balance.data.per_class import accuracy_by_class
from gen2balance.evaluation import accuracy
from gen2balance.evaluation.predict import AdjustedClassifier, probabilities
from gen2balance.features import sources, weights
from gen2balance.features.backbones import read_config
from gen2balance.features.cache import TokenCache
from gen2balance.features.extractor import FeatureExtractor
from gen2balance.features.layout import Example, views_for
from gen2balance.features.token_sampler import TokenSampler
from gen2balance.files import file_hash, parse_yaml, replace
from gen2balance.names import digest
from gen2balance.planning.code import Code
from gen2balance.training import loop
from gen2balance.training.methods import METHODS, scheduled


def arguments(description: str, runs: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with train/ and pool/, each of class folders")
    parser.add_argument("--runs", type=int, default=runs, help="folds, each with its own seed")
    parser.add_argument("--first", type=int, default=0, help="the first fold's seed")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a further setting")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep views and results between calls")
    return parser


def overrides(assignments: Sequence[str]) -> dict:
    return {key: parse_yaml(value, key) for key, _, value in (text.partition("=") for text in assignments)}


def read_part(data: Path, part: str) -> list[listing.Entry]:
    """The clips of a folder, with the sources that PART.csv gives if it is there."""
    table = data / f"{part}.csv"
    rows = csv.DictReader(table.read_text().splitlines()) if table.exists() else []
    given = {row["path"]: row["source"] for row in rows}
    return [
        entry._replace(
            path=str(data / part / entry.path), source=given.get(f"{part}/{entry.path}") or entry.source or entry.path
        )
        for entry in listing.list_folder(data / part).entries
    ]


@dataclass(frozen=True)
class Fold:
    seed: int
    real: list[Example]
    added: list[Example]
    held: list[Example]
    counts: list[int]


class Bench:
    def __init__(
        self, data: Path, settings: Settings, scratch: Path, held_out: float = 0.25, classes: int | None = None
    ) -> None:
        """`classes` keeps only the first ones by name."""
        hardware.one_thread_each()
        self.data, self.settings, self.held_out = data, settings, held_out
        self.device, self.folder = hardware.best_device(), hub.locate(self.settings.backbone.model, download=True)
        self.config = read_config(self.folder, self.settings.backbone)
        self.extractor = FeatureExtractor(weights.load_trunk(self.folder, self.config), self.settings, self.device)
        self.token_sampler = TokenSampler(self.extractor, weights.load_top(self.folder, self.config, 1))
        train = read_part(data, "train")
        self.classes = sorted({entry.label for entry in train})[:classes]
        self.entries = [entry for entry in train + read_part(data, "pool") if entry.label in self.classes]
        self.profile = Counter(entry.label for entry in train if entry.label in self.classes)
        seen = VIEWING | {"augment": True, "train": {"drop_path", "precision"}}
        self.scratch = scratch / digest([Code().tokens(self.settings), self.settings.model_dump(include=seen)])
        self.extractor.scoring_views = partial(self._stored_scoring_views, self.extractor.scoring_views)

    def _stored_scoring_views(self, make, path: str):
        if not (file := self.scratch / "scoring" / file_hash(path)).exists():
            replace(file, save({"tokens": make(path)}))
        return load_file(file, str(self.device))["tokens"]

    def variant(self, settings: Settings) -> "Bench":
        """The same trunk and augmentation, with other settings of the cache or the loop."""
        other = copy.copy(self)
        other.settings = settings
        return other

    def fold(self, seed: int) -> Fold:
        """Holds out whole source videos, draws the real counts from the rest, and fills with what is left."""
        rest, held = splits.hold_out(self.entries, self.held_out, seed)
        classes = [splits.by_class(rest)[name] for name in self.classes]
        shuffled = [
            [own[n] for n in np.random.default_rng([seed, label]).permutation(len(own))]
            for label, own in enumerate(classes)
        ]
        return self._filled(seed, shuffled, held)

    def final(self, seed: int) -> Fold:
        """The real training set filled from the pool, and the test clips. Never for choosing anything."""
        classes = [splits.by_class(self.entries)[name] for name in self.classes]
        return self._filled(seed, classes, read_part(self.data, "test"))

    def _filled(self, seed: int, classes: list[list[listing.Entry]], held: list[listing.Entry]) -> Fold:
        real, added, counts = [], [], []
        for name, own in zip(self.classes, classes, strict=True):
            counts.append(count := min(len(own), self.profile[name]))
            filled = own[: max(count, self.settings.B or 0)]
            real += [self.example(entry, views_for(count, self.settings.cache)) for entry in own[:count]]
            added += [
                self.example(entry, views_for(len(filled), self.settings.cache), True) for entry in filled[count:]
            ]
        return Fold(seed, real, added, [self.example(entry) for entry in held], counts)

    def example(self, entry: listing.Entry, views: int = 0, generated: bool = False) -> Example:
        return Example(file_hash(entry.path)[:16], entry.path, self.classes.index(entry.label), views, generated)

    def cached(self, examples: Sequence[Example], depth: int) -> sources.Source:
        settings = self.settings.cache
        folder = self.scratch / f"{settings.tokens}-{'plain' if settings.plain_views else 'augmented'}"
        tokens = TokenCache(folder, self.config, settings, lambda: self.token_sampler)
        return sources.Cached(tokens, examples, self.settings.train.repeats, self.device)

    def run(self, fold: Fold, name: str = "gen2balance", source=None) -> dict[str, float]:
        """Accuracy on the held-out clips, overall and by group."""
        top = weights.load_top(self.folder, self.config, len(self.classes)).to(self.device)
        method = (METHODS | self.settings.methods)[name]
        for depth, stage in enumerate(method.stages):
            examples = {"real": fold.real, "filled": fold.real + fold.added, "generated": fold.added}[stage.data]
            inputs = loop.StageInputs(scheduled(stage, self.settings.train), examples, fold.counts, fold.seed, depth)
            loop.run(top, (source or self.cached)(examples, depth), inputs, self.settings.train)
        classifier = AdjustedClassifier(top, fold.counts, method.adjust, method.tau)
        right = [int(probabilities(self.extractor, [classifier], e.path).argmax()) == e.label for e in fold.held]
        per_class = accuracy_by_class([self.classes[e.label] for e in fold.held], right)
        return {group: v for group, v in accuracy.by_group(per_class, groups(self.profile)).items() if v is not None}


def interval(values: Sequence[float]) -> dict[str, float]:
    """The mean and its 90% interval, by Student's t."""
    mean = statistics.fmean(values)
    margin = float(stats.t.ppf(0.95, len(values) - 1) * stats.sem(values))
    return {"mean": round(mean, 2), "low": round(mean - margin, 2), "high": round(mean + margin, 2)}
