"""The rows that fit a head on frozen encoders: their jobs and keys, and the embedding that those need first."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from gen2balance.config import FrozenModel, Precision, Settings
from gen2balance.data.manifest import shared_sources
from gen2balance.errors import UserError
from gen2balance.jobs.base import JobId
from gen2balance.jobs.clips import ClipSet
from gen2balance.jobs.embed import Embed, lacks, lacks_texts, stores_of
from gen2balance.jobs.head import FitHead, HeadInputs, TrainMove
from gen2balance.names import digest, identity
from gen2balance.planning.clipsets import ClipSets
from gen2balance.planning.descriptions import descriptions
from gen2balance.planning.graph import JobGraph
from gen2balance.planning.keys import Keys
from gen2balance.planning.runs import HeadRun
from gen2balance.scoring.named import NamedEncoder
from gen2balance.store import Store
from gen2balance.training.wordings import Wordings
from gen2balance.workspace.folder import Workspace

DEFAULT_SECONDS = 2.0
NO_CLIPS = ClipSet("none")


class HeadMethod(NamedTuple):
    data: str
    """none, real or filled."""
    job: type[FitHead] = FitHead


HEADS = {
    "zero-shot": HeadMethod("none"),
    "probe": HeadMethod("real"),
    "probe-filled": HeadMethod("filled"),
    "move": HeadMethod("real", TrainMove),
}


class Frozen:
    """A key covers the encoders, the words, the clips and their sources, and the code. It holds no path."""

    def __init__(self, workspace: Workspace, keys: Keys) -> None:
        self.workspace = workspace
        self.keys = keys
        self._sources = cache(self._shared_sources)

    def encoders(self, settings: Settings, precision: Precision) -> list[NamedEncoder]:
        return [self._encoder(model, precision) for model in settings.encoders]

    def _encoder(self, model: FrozenModel, precision: Precision) -> NamedEncoder:
        own = self.workspace.own_encoder(model)
        known_as = self.workspace.encoder_identity(model) if own else self.keys.model_key(model.model)
        options = vars(model) | {"model": known_as}
        encoder = NamedEncoder(model, own, known_as, digest([options, precision, self.keys.code.embeddings()]))
        if not encoder.hub_id:
            encoder.family(None)  # Refuses a kind or an option that it does not have.
        return encoder

    def reads_text(self, settings: Settings) -> bool:
        return any(encoder.may_read_text for encoder in self.encoders(settings, "auto"))

    @cached_property
    def descriptions(self) -> dict[str, str]:
        return descriptions(self.workspace)

    @staticmethod
    def _shared_sources(sets: ClipSets, with_pool: bool) -> dict[str, str]:
        clips = sets.manifest.split("train") + (sets.manifest.split("pool") if with_pool else [])
        return shared_sources(clips)

    def inputs(self, settings: Settings, sets: ClipSets, clips: ClipSet) -> HeadInputs:
        """At this machine's precision, with seed 0 and with no filter."""
        precision = self.keys.machine.precision if settings.train.precision == "auto" else settings.train.precision
        uids = {uid for own in clips.real for uid in own.uids} | {clip for own in clips.generated for clip in own.ids}
        sources = self._sources(sets, bool(clips.generated))
        return HeadInputs(
            encoders=self.encoders(settings, precision),
            precision=precision,
            classes=sets.classes,
            counts=sets.counts,
            wordings=Wordings.of(sets.classes, self.descriptions),
            clips=clips,
            sources={uid: source for uid, source in sources.items() if uid in uids},
            seed=0,
            filter=settings.filter,
            quality=None,
            accepted=[],
        )

    def key_of(self, inputs: HeadInputs, job: type) -> str:
        filtered = [inputs.quality, inputs.filter.action, inputs.filter.threshold, inputs.accepted]
        data = [list(map(identity, inputs.classes)), inputs.counts, inputs.clips.key, inputs.sources, inputs.seed]
        words = [inputs.wordings.sentences, inputs.wordings.shares]
        encoders = [encoder.key for encoder in inputs.encoders]
        return digest([job.__name__, encoders, words, data, inputs.quality and filtered, self.keys.code.head(job)])

    def at_stored_precision(
        self, settings: Settings, inputs: HeadInputs, key: Callable[[HeadInputs], str]
    ) -> HeadInputs:
        """Under `auto`, a result that is stored at another precision is used as it is."""

        def at(precision: Precision) -> HeadInputs:
            return replace(inputs, precision=precision, encoders=self.encoders(settings, precision))

        store = self.workspace.store
        precision, _ = self.keys.choose(settings.train.precision, lambda own: [key(at(own))], store.result)
        return at(precision)

    def run(self, method: HeadMethod, settings: Settings, sets: ClipSets, inputs: HeadInputs) -> HeadRun:
        tested = sets.real("test", settings.cache)
        train = sets.real("train", settings.cache)
        if method.job is TrainMove and not train.real and sets.manifest.clips:
            raise UserError("MOVE needs real training clips.")
        lengths = [clip.seconds for clip in sets.manifest.split("train") or sets.manifest.clips if clip.seconds]
        seconds = round(statistics.median(lengths), 2) if lengths else DEFAULT_SECONDS

        def test_key(own: HeadInputs) -> str:
            return digest([self.key_of(own, method.job), tested.key, seconds])

        inputs = self.at_stored_precision(settings, inputs, test_key)
        shape_from = tested if tested.real else inputs.clips if inputs.clips.real else train
        key = self.key_of(inputs, method.job)
        return HeadRun(method.job(key, test_key(inputs), inputs, tested, shape_from, seconds))


class Embedding:
    """What some heads need embedded. Clips that are here go in one job, and those still to be made in a second."""

    def __init__(self, store: Store) -> None:
        self._stores = cache(lambda keys: stores_of(self._jobs[keys].encoders, self._jobs[keys].precision, store))
        self._lacks = cache(lambda keys, clips: lacks(self._stores(keys), clips, store))
        self._jobs: dict[tuple[str, ...], Embed] = {}
        self._sets: dict[str, ClipSet] = {}
        self._makers: dict[tuple[tuple[str, ...], str | None], JobId] = {}

    @staticmethod
    def _keys(inputs: HeadInputs) -> tuple[str, ...]:
        return tuple(encoder.key for encoder in inputs.encoders)

    def _parts(self, sets: Iterable[ClipSet]) -> list[ClipSet]:
        """The real and the generated clips apart, so that a row of real clips waits for no generator."""
        parts = [replace(own, key=f"{own.key}.real", generated=[]) for own in sets if own.real or own.splits]
        parts += [ClipSet(f"{own.key}.made", [], own.generated) for own in sets if own.generated]
        return [self._sets.setdefault(part.key, part) for part in parts]

    def require(self, inputs: HeadInputs, *others: ClipSet) -> None:
        keys = self._keys(inputs)
        job = self._jobs.setdefault(keys, Embed(inputs.encoders, inputs.precision, [], []))
        for part in self._parts([inputs.clips, *others]):
            is_absent = part.splits and not part.real
            if part not in job.clips and (is_absent or self._lacks(keys, part)):
                job.clips.append(part)
        if lacks_texts(self._stores(keys), inputs.wordings.flat()):
            job.texts[:] = sorted({*job.texts, *inputs.wordings.flat()})

    @property
    def read(self) -> list[ClipSet]:
        return [clips for job in self._jobs.values() for clips in job.clips]

    def add_to(self, graph: JobGraph, makers: Callable[[ClipSet], list[JobId]]) -> None:
        for keys, job in self._jobs.items():
            here = [clips for clips in job.clips if not makers(clips)]
            coming = [clips for clips in job.clips if makers(clips)]
            earlier: list[JobId] = []
            for sets, texts in ((here, job.texts), (coming, [])):
                if sets or texts:
                    needs = [maker for clips in sets for maker in makers(clips)] + earlier
                    needs += graph.fetch(*(encoder.hub_id for encoder in job.encoders))
                    earlier = [graph.add(replace(job, clips=sets, texts=texts), needs)]
                    names: Sequence[str | None] = [*(clips.key for clips in sets), *([None] if texts else [])]
                    self._makers |= {(keys, name): earlier[0] for name in names}

    def jobs_for(self, graph: JobGraph, inputs: HeadInputs, *others: ClipSet) -> list[JobId]:
        names = [None, *(part.key for part in self._parts([inputs.clips, *others]))]
        found = [self._makers[wanted] for name in names if (wanted := (self._keys(inputs), name)) in self._makers]
        return found + graph.fetch(*(encoder.hub_id for encoder in inputs.encoders))
