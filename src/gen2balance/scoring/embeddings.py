"""The store of embeddings, which the `best` table, the quality filter and the leak check all read."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from gen2balance.features.layout import Example
from gen2balance.files import names_in, replace
from gen2balance.hardware import prefetch_map
from gen2balance.names import digest, phrase
from gen2balance.store import Store

if TYPE_CHECKING:
    from gen2balance.scoring.encoders.base import Encoder
    from gen2balance.scoring.measures import Vectors

SAVE_SECONDS = 30
"""The most work that a kill can cost."""


def folder_for(store: Store, key: str) -> Path:
    return store.cache / "vectors" / key


def text_name(text: str) -> str:
    return f"text-{digest(text)}"


class Embeddings:
    """One encoder's vectors for clips and texts, in a folder named after its key.

    Each file holds many, and files are only added. A damaged one is passed over, so its clips are embedded again.
    """

    def __init__(self, open_encoder: Callable[[], "Encoder"], folder: Path) -> None:
        self._open_encoder = open_encoder
        self.folder = folder

    @cached_property
    def encoder(self) -> "Encoder":
        return self._open_encoder()

    @cached_property
    def index(self) -> dict[str, Path]:
        """The file of each clip by its uid, and of each text by `text_name`."""
        found: dict[str, Path] = {}
        for path in (self.folder / name for name in names_in(self.folder) if name.endswith(".safetensors")):
            with suppress(SafetensorError, OSError), safe_open(path, "np") as file:
                found |= dict.fromkeys(file.keys(), path)
        return found

    def add(self, vectors: Mapping[str, "Vectors"]) -> None:
        from safetensors.numpy import save

        if vectors:
            path = self.folder / f"{uuid.uuid4().hex}.safetensors"
            replace(path, save({name: vector.copy() for name, vector in vectors.items()}))
            self.index.update(dict.fromkeys(vectors, path))

    def _stored(self, names: Sequence[str]) -> Iterator[tuple[int, "Vectors"]]:
        places: dict[Path, list[int]] = {}
        for place, name in enumerate(names):
            places.setdefault(self.index[name], []).append(place)
        for path, own in places.items():
            with safe_open(path, "np") as file:
                yield from ((place, file.get_tensor(names[place])) for place in own)

    def read(self, names: Sequence[str]) -> "Vectors":
        """Stored vectors, stacked in order: (clips, steps, width) or (texts, width)."""
        import numpy as np

        stacked = None
        for place, vector in self._stored(names):
            if stacked is None:
                stacked = np.empty((len(names), *vector.shape), vector.dtype)
            stacked[place] = vector
        return np.empty((0, 1, 0), np.float32) if stacked is None else stacked

    def clips(self, examples: Sequence[Example]) -> "Vectors":
        """(clips, width): each clip's mean over time."""
        embed_clips([self], examples)
        return self.read([example.uid for example in examples]).mean(1, dtype="float32")

    def texts(self, texts: Sequence[str]) -> "Vectors":
        """Each is embedded alone, so that its vector does not depend on the others."""
        missing = sorted({text for text in texts if text_name(text) not in self.index})
        if missing:
            encoder = self.encoder
            vectors = prefetch_map(lambda text: encoder.embed_texts([text])[0], missing)
            self.add(dict(zip(map(text_name, missing), vectors, strict=True)))
        return self.read([text_name(text) for text in texts])

    def class_names(self, classes: Sequence[str]) -> "Vectors":
        return self.texts([phrase(name) for name in classes])


def embed_clips(stores: Sequence[Embeddings], examples: Iterable[Example]) -> None:
    """Adds whatever the stores lack. A clip is decoded once for them all."""
    paths = {clip.uid: clip.path for clip in examples if any(clip.uid not in own.index for own in stores)}
    if not paths:
        return
    from tqdm import tqdm

    from gen2balance.scoring.encoders.base import embed_video

    lacking = {uid: [own for own in stores if uid not in own.index] for uid in paths}
    encoders = {own: own.encoder for own in stores if any(own in wanted for wanted in lacking.values())}
    unsaved: dict[Embeddings, dict[str, Vectors]] = {own: {} for own in encoders}

    def save() -> None:
        for own, vectors in unsaved.items():
            own.add(vectors)
            vectors.clear()

    embedded = prefetch_map(lambda uid: embed_video([encoders[own] for own in lacking[uid]], paths[uid]), paths)
    saved_at = time.monotonic()
    try:
        for uid, vectors in zip(paths, tqdm(embedded, "Embedding", len(paths), delay=2, unit="clip"), strict=True):
            for own, steps in zip(lacking[uid], vectors, strict=True):
                unsaved[own][uid] = steps
            if time.monotonic() - saved_at > SAVE_SECONDS:
                save()
                saved_at = time.monotonic()
    finally:
        save()
