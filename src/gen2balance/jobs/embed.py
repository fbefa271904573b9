from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gen2balance import hardware
from gen2balance.config import Precision
from gen2balance.jobs.base import Job
from gen2balance.jobs.clips import ClipSet
from gen2balance.names import digest
from gen2balance.scoring.embeddings import Embeddings, embed_clips, folder_for, text_name
from gen2balance.scoring.named import NamedEncoder
from gen2balance.store import Store


def stores_of(encoders: Sequence[NamedEncoder], precision: Precision, store: Store) -> list[Embeddings]:
    return [Embeddings(partial(own.open, precision, store), folder_for(store, own.key)) for own in encoders]


def lacks(stores: Sequence[Embeddings], clips: ClipSet, store: Store) -> bool:
    uids = {example.uid for example in clips.examples(store)}
    return any(not uids <= own.index.keys() for own in stores)


def lacks_texts(stores: Sequence[Embeddings], texts: Sequence[str]) -> bool:
    return any(text_name(text) not in own.index for own in stores for text in texts)


@dataclass(frozen=True, eq=False)
class Embed(Job):
    """Runs the frozen encoders over clips and class names, each once."""

    kind = "embed"
    gpu = True
    threads = 8
    keyed_by_code = True

    encoders: list[NamedEncoder]
    precision: Precision
    clips: list[ClipSet]
    texts: list[str]

    @property
    def name(self) -> str:
        return digest([[own.key for own in self.encoders], [clips.key for clips in self.clips], self.texts])

    def done(self, store: Store) -> bool:
        stores = stores_of(self.encoders, self.precision, store)
        return not lacks_texts(stores, self.texts) and not any(lacks(stores, own, store) for own in self.clips)

    def run(self, store: Store) -> None:
        hardware.one_thread_each()
        stores = stores_of(self.encoders, self.precision, store)
        for own in stores:
            own.texts(self.texts)
        embed_clips(stores, [example for clips in self.clips for example in clips.examples(store)])
