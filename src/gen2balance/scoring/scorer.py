"""The four questions that are asked about generated clips. Each answer is plain data for the store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gen2balance import hub
from gen2balance.config import Scoring
from gen2balance.data.splits import phrase
from gen2balance.features.layout import Example
from gen2balance.scoring import encoders, measures
from gen2balance.scoring.measures import Vectors
from gen2balance.store import Store

Clips = Sequence[Example]
KNOWN_COPIES = 32


class Scorer:
    def __init__(self, settings: Scoring, classes: Sequence[str], store: Store, keys: Mapping[str, str]) -> None:
        """`keys` names each encoder's folder in the cache, by its setting."""
        self.settings, self.classes, self.store, self.keys = settings, classes, store, keys

    @cached_property
    def image_model(self) -> encoders.Encoder:
        return encoders.ImageModel(hub.locate(self.settings.image_model, self.store))

    @cached_property
    def text_model(self) -> encoders.Encoder:
        return encoders.TextModel(hub.locate(self.settings.text_model, self.store))

    @cached_property
    def i3d(self) -> encoders.Encoder:
        return encoders.I3D(Path(self.settings.i3d or ""), self.settings.i3d_sha256)

    @cached_property
    def viclip(self) -> encoders.Encoder:
        return encoders.ViCLIP(Path(self.settings.viclip or ""), agreed=self.settings.run_viclip_code)

    def vectors(self, encoder: str, clips: Clips) -> Vectors:
        return getattr(self, encoder).clips(clips, self.store.cache / "vectors" / self.keys[encoder])

    def _names(self, encoder: str) -> Vectors:
        return getattr(self, encoder).texts([phrase(name) for name in self.classes])

    def doubt(self, made: Clips) -> dict[str, Any]:
        encoder = "viclip" if self.settings.viclip else "text_model"
        doubts = measures.doubt(measures.text_chances(self.vectors(encoder, made), self._names(encoder)))
        return {clip.uid: round(float(value), 5) for clip, value in zip(made, doubts, strict=True)}

    def quality(self, made: Clips, real: Clips, text_weight: float) -> dict[str, Any]:
        vectors, labels = self.vectors("image_model", made), [clip.label for clip in made]
        seen = measures.likeness(
            vectors, labels, self.vectors("image_model", real), [c.label for c in real], len(self.classes)
        )
        likenesses = [(1 - text_weight, seen)]
        if text_weight:
            read = measures.unit(self.vectors("text_model", made)) @ measures.unit(self._names("text_model")).T
            likenesses.append((text_weight, read))
        scores, twins = measures.quality(likenesses, labels), measures.duplicates(vectors, labels)
        return {
            clip.uid: {"quality": round(float(score), 5), "duplicate_of": made[twins[n]].uid if n in twins else None}
            for n, (clip, score) in enumerate(zip(made, scores, strict=True))
        }

    def distance(self, made: Clips, reference: Clips, control: Clips) -> dict[str, Any]:
        """The three sets are of equal size, class by class. The control is real too, and gives the floor."""
        looks, reads = "i3d" if self.settings.i3d else "image_model", "viclip" if self.settings.viclip else "text_model"
        base, texts = self.vectors(looks, reference), self._names(reads)
        return {
            "distance": measures.frechet(self.vectors(looks, made), base),
            "floor": measures.frechet(self.vectors(looks, control), base),
            "alignment": measures.alignment(self.vectors(reads, made), texts[[clip.label for clip in made]]),
        }

    def leaks(self, made: Clips, real: Clips, test: Clips) -> dict[str, Any]:
        """Each test clip's closest generated clip, beside its closest real training clip as a control."""
        vectors, generated, tests = (self.vectors("image_model", clips) for clips in (real, made, test))
        known = np.linspace(0, len(test) - 1, min(len(test), KNOWN_COPIES)).astype(int)
        copies = np.stack([self.image_model.clip(test[n].path, crop=0.05) for n in known])
        threshold = float(np.quantile((measures.unit(copies) * measures.unit(tests[known])).sum(1), 0.1))
        closest, cosines = measures.nearest(tests, generated)
        sizes = Counter(clip.label for clip in real) & Counter(clip.label for clip in made)
        equal = [
            measures.nearest(tests, pool[_first(clips, sizes)])[1]
            for pool, clips in ((generated, made), (vectors, real))
        ]
        pairs = [
            {
                "test": clip.uid,
                "generated": made[index].uid,
                "cosine": round(float(cosine), 5),
                "control": round(float(control), 5),
            }
            for clip, index, cosine, control in zip(
                test, closest, cosines, measures.nearest(tests, vectors)[1], strict=True
            )
        ]
        quantiles = {
            kind: np.quantile(values, [0.5, 0.95, 1]).round(4).tolist()
            for kind, values in zip(("generated", "real"), equal, strict=True)
        }
        return {
            "threshold": threshold,
            "quantiles": quantiles,
            "pairs": sorted(pairs, key=lambda pair: pair["cosine"], reverse=True),
        }


def _first(clips: Clips, sizes: Mapping[int, int]) -> list[int]:
    taken, chosen = Counter[int](), []
    for number, clip in enumerate(clips):
        if taken[clip.label] < sizes.get(clip.label, 0):
            taken[clip.label] += 1
            chosen.append(number)
    return chosen
