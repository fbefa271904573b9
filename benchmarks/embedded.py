"""Real clips, embedded once by the default encoders and by the peer, and long-tailed splits of them by source."""

import argparse
import csv
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import peer
import torch
from scipy import special

from gen2balance import hardware, hub
from gen2balance.config import Settings
from gen2balance.features.layout import Example
from gen2balance.files import file_hash
from gen2balance.names import digest
from gen2balance.scoring.embeddings import Embeddings, embed_clips
from gen2balance.scoring.named import NamedEncoder
from gen2balance.store import Store
from gen2balance.training.probe import Probe, fit_probe, zero_shot
from gen2balance.training.stored import StoredFeatures
from gen2balance.training.wordings import Wordings

FRESH = 1000
"""Splits from this seed on played no part in any choice. All defaults were chosen on seeds below 100."""
B = 24


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with jhmdb/, ucf10/ and wan_k100/")
    parser.add_argument("--cache", type=Path, required=True, help="keeps the embeddings between runs")
    parser.add_argument("--first", type=int, default=FRESH, help="the first split's seed")
    parser.add_argument("--splits", type=int, default=40)
    return parser


def summary(values):
    """The mean, and its standard error over the splits."""
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.2f}"


class Embedded:
    """Clips are given by their numbers among `paths`. A clip's class is its folder's name."""

    def __init__(self, paths, sources, cache, encoders=None):
        hardware.one_thread_each()
        self.cache = cache
        self.classes = sorted({path.parent.name for path in paths})
        self.labels = np.array([self.classes.index(path.parent.name) for path in paths])
        self.sources = np.array(sources)
        self.examples = [Example(file_hash(path)[:16], str(path), 0) for path in paths]
        named = [
            NamedEncoder(model, None, model.model, digest(model.model_dump()))
            for model in encoders or Settings().encoders
        ]
        for encoder in named:
            hub.obtain(encoder.settings.model, Store(cache))
        stores = [Embeddings(partial(encoder.open, "auto", None), cache / encoder.key) for encoder in named]
        embed_clips(stores, self.examples)
        self.stored = StoredFeatures(stores, [own.family(None).text_share for own in named], self.examples[0].uid)
        self.features = self.stored.features(self.examples)

    def wordings(self, descriptions=None, names=None):
        return self.stored.wordings(Wordings.of(names or self.classes, descriptions or {}))

    def training_clips(self, real, added=(), labels=None):
        """`labels` are those of the added clips, if they are not their own."""
        rows = np.concatenate([real, added]).astype(int)
        labels = self.labels[rows] if labels is None else np.concatenate([self.labels[real], labels])
        examples = [
            self.examples[row]._replace(label=labels[n], generated=n >= len(real)) for n, row in enumerate(rows)
        ]
        return self.stored.training_clips(examples, self.sources[rows], [1] * len(rows), len(self.classes))

    def fit(self, wordings, real, added=(), labels=None) -> Probe:
        if not len(real) + len(added):
            return zero_shot(self.stored.layout, wordings, len(self.classes))
        return fit_probe(self.training_clips(real, added, labels), self.stored.layout, wordings, seed=0)

    def probabilities(self, probe, rows):
        return special.softmax(probe.linear(self.features[rows]), 1)

    def accuracy(self, probe, rows):
        return peer.accuracy(self.probabilities(probe, rows), self.labels[rows])

    @cached_property
    def _of_peer(self):
        file = self.cache / f"peer-{digest([example.uid for example in self.examples])}.pt"
        if not file.exists():
            model = peer.Peer()
            torch.save((model.clips([example.path for example in self.examples]), model.names(self.classes)), file)
        return torch.load(file)

    def peer_accuracy(self, train, test):
        clips, names = self._of_peer
        logits = peer.probe(clips[train], torch.tensor(self.labels[train]), names, clips[test])
        return peer.accuracy(logits, self.labels[test])


@dataclass(frozen=True)
class Split:
    train: np.ndarray
    spare: list[np.ndarray]
    """For each class, its other clips that are not in the test set."""
    test: np.ndarray

    def added(self, counts):
        return np.concatenate([own[:count] for own, count in zip(self.spare, counts, strict=True)])


class Jhmdb(Embedded):
    """The training and pool clips of J-HMDB, followed by the generated clips of three of its classes."""

    def __init__(self, data, cache, encoders=None):
        folder = data / "jhmdb"
        rows = [row for name in ("train", "pool") for row in _rows(folder / f"{name}.csv")]
        made = sorted(folder.glob("wan/*/*.mp4"))
        sources = [row["source"] for row in rows] + [str(path) for path in made]
        super().__init__([folder / row["path"] for row in rows] + made, sources, cache, encoders)
        self.real = len(rows)
        self.wan = np.arange(len(rows), len(sources))
        self.descriptions = {row["class"]: row["description"] for row in _rows(folder / "descriptions.csv")}

    def split(self, seed) -> Split:
        """About a quarter of each class is held out, by source. The classes then get from 30 down to 2 clips."""
        rng, classes = np.random.default_rng(seed), len(self.classes)
        labels, sources = self.labels[: self.real], self.sources[: self.real]
        quota, held, test = np.bincount(labels) / 4, np.zeros(classes), np.zeros(self.real, bool)
        for source in rng.permutation(np.unique(sources)):
            more = np.bincount(labels[sources == source], minlength=classes)
            if ((held + more / 2 <= quota) | (more == 0)).all():
                held += more
                test |= sources == source
        sizes = rng.permutation(np.geomspace(30, 2, classes).round().astype(int))
        rest = [rng.permutation(np.flatnonzero((labels == label) & ~test)) for label in range(classes)]
        train = np.concatenate([own[:size] for own, size in zip(rest, sizes, strict=True)])
        return Split(train, [own[size:] for own, size in zip(rest, sizes, strict=True)], np.flatnonzero(test))

    def lacking(self, split):
        """For each class, the spare clips that fill it to B."""
        counts = np.bincount(self.labels[split.train], minlength=len(self.classes))
        return np.minimum(np.maximum(0, B - counts), list(map(len, split.spare)))

    def added_to_fill(self, split):
        return split.added(self.lacking(split))


def folders(data, name, parts, cache):
    """The clips of some folders of class folders, and the numbers of each folder's. UCF-101's names give sources."""
    paths = [sorted((data / name / part).glob("*/*.mp4")) for part in parts]
    every = [path for own in paths for path in own]
    sources = [path.stem.rpartition("_c")[0] or str(path) for path in every]
    return Embedded(every, sources, cache), np.split(np.arange(len(every)), np.cumsum(list(map(len, paths)))[:-1])


def _rows(file):
    with open(file, newline="") as lines:
        return list(csv.DictReader(lines))
