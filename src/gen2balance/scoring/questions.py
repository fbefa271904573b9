"""The four questions that are asked about generated clips. Each answer is plain data for the store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gen2balance import video
from gen2balance.features.layout import Example
from gen2balance.scoring import measures
from gen2balance.scoring.embeddings import Embeddings
from gen2balance.scoring.measures import Vectors

Clips = Sequence[Example]
KNOWN_COPIES = 32
COPY_MARGIN = 0.05


def entropies(text_model: Embeddings, classes: Sequence[str], made: Clips) -> dict[str, Any]:
    """How unsure the class names leave a text model about each clip, from 0 to 1."""
    values = measures.entropy(measures.text_probabilities(text_model.clips(made), text_model.class_names(classes)))
    return {clip.uid: round(float(value), 5) for clip, value in zip(made, values, strict=True)}


def name_likeness(text_model: Embeddings, classes: Sequence[str], made: Clips) -> Vectors:
    """(clips, classes): each clip's cosine to each class's name."""
    return measures.unit(text_model.clips(made)) @ measures.unit(text_model.class_names(classes)).T


def quality(
    image_model: Embeddings,
    classes: int,
    made: Clips,
    real: Clips,
    by_name: Vectors | None = None,
    text_weight: float = 0,
) -> dict[str, Any]:
    """Each clip's quality, and any earlier clip that it nearly repeats. `by_name` comes from `name_likeness`."""
    vectors = image_model.clips(made)
    labels = [clip.label for clip in made]
    by_look = measures.likeness(vectors, labels, image_model.clips(real), [clip.label for clip in real], classes)
    likenesses = [(1 - text_weight, by_look)]
    if by_name is not None:
        likenesses.append((text_weight, by_name))
    scores = measures.quality(likenesses, labels)
    twins = measures.duplicates(vectors, labels)
    return {
        clip.uid: {"quality": round(float(score), 5), "duplicate_of": made[twins[n]].uid if n in twins else None}
        for n, (clip, score) in enumerate(zip(made, scores, strict=True))
    }


def distance(
    image_model: Embeddings,
    text_model: Embeddings,
    classes: Sequence[str],
    made: Clips,
    reference: Clips,
    control: Clips,
) -> dict[str, Any]:
    """The three sets are of equal size, class by class. The control is real too, and gives the floor."""
    base = image_model.clips(reference)
    texts = text_model.class_names(classes)
    return {
        "distance": measures.frechet(image_model.clips(made), base),
        "floor": measures.frechet(image_model.clips(control), base),
        "alignment": measures.alignment(text_model.clips(made), texts[[clip.label for clip in made]]),
    }


def leaks(image_model: Embeddings, made: Clips, real: Clips, test: Clips) -> dict[str, Any]:
    """Each test clip's closest generated clip, beside its closest real training clip as a control."""
    real_vectors = image_model.clips(real)
    made_vectors = image_model.clips(made)
    test_vectors = image_model.clips(test)
    known = np.linspace(0, len(test) - 1, min(len(test), KNOWN_COPIES)).astype(int)
    copies = np.stack([_cropped_copy(image_model, test[n]) for n in known])
    threshold = float(np.quantile((measures.unit(copies) * measures.unit(test_vectors[known])).sum(1), 0.1))
    closest, cosines = measures.nearest(test_vectors, made_vectors)
    _, controls = measures.nearest(test_vectors, real_vectors)
    pairs = [
        {
            "test": clip.uid,
            "generated": made[index].uid,
            "cosine": round(float(cosine), 5),
            "control": round(float(control), 5),
        }
        for clip, index, cosine, control in zip(test, closest, cosines, controls, strict=True)
    ]
    sizes = Counter(clip.label for clip in real) & Counter(clip.label for clip in made)
    equal_pools = {"generated": made_vectors[_first(made, sizes)], "real": real_vectors[_first(real, sizes)]}
    quantiles = {
        kind: np.quantile(measures.nearest(test_vectors, pool)[1], [0.5, 0.95, 1]).round(4).tolist()
        for kind, pool in equal_pools.items()
    }
    pairs.sort(key=lambda pair: pair["cosine"], reverse=True)
    return {"threshold": threshold, "quantiles": quantiles, "pairs": pairs}


def _cropped_copy(image_model: Embeddings, clip: Example) -> Vectors:
    encoder = image_model.encoder
    frames = video.spread(clip.path, encoder.frames, side=encoder.side)
    height, width = frames.shape[1:3]
    top, left = int(height * COPY_MARGIN), int(width * COPY_MARGIN)
    return encoder.embed(frames[:, top : height - top, left : width - left]).mean(0)


def _first(clips: Clips, sizes: Mapping[int, int]) -> list[int]:
    taken = Counter[int]()
    chosen = []
    for number, clip in enumerate(clips):
        if taken[clip.label] < sizes.get(clip.label, 0):
            taken[clip.label] += 1
            chosen.append(number)
    return chosen
