from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from gen2balance import hub
from gen2balance.config import Precision, Settings, Stage
from gen2balance.errors import UserError, note
from gen2balance.files import read_json
from gen2balance.hardware import MAX_WORKERS
from gen2balance.jobs.base import Job
from gen2balance.jobs.clips import ClipSet
from gen2balance.names import digest, slug
from gen2balance.plugins import Plugin
from gen2balance.store import Store

if TYPE_CHECKING:
    from gen2balance.features.network import Network
    from gen2balance.features.sources import Source
    from gen2balance.training.loop import StageInputs


@dataclass(frozen=True, eq=False)
class Train(Job):
    """Runs one stage, and stores its checkpoint."""

    kind = "train"
    gpu = True
    threads = 4
    keyed_by_code = True

    settings: Settings
    stage: Stage
    own_loss: Plugin | None
    classes: list[str]
    counts: list[int]
    """Real training clips of each class."""
    clips: ClipSet
    accepted: list[str]
    """Clips that a person accepted, which the filter leaves alone."""
    quality: str | None
    """The key of the clips' quality scores, if the filter is on."""
    entropies: str | None
    """The key of the clips' entropies, if the stage smooths labels by them."""
    backbone_key: str
    code: dict[str, str]
    """How the code that it runs differs from the first release's, for its record."""
    validation: ClipSet | None = None
    """The clips that it is scored on after each epoch. They are no part of its key."""
    seed: int = 0
    parent: str | None = None
    """The key of the stage whose weights this one starts from."""
    depth: int = 0
    precision: Precision = "auto"
    key: str = ""
    cache_key: str = ""

    @property
    def name(self) -> str:
        return f"{slug(self.stage.loss)}-on-{self.stage.data}.stage{self.depth + 1}.seed{self.seed}.{self.key}"

    @property
    def cluster_threads(self) -> int:
        """`exact` decodes every clip at every step."""
        return MAX_WORKERS if self.settings.train.mode == "exact" else self.threads

    @property
    def uses_all_cores(self) -> bool:
        return self.settings.train.mode == "exact"

    @property
    def validation_key(self) -> str | None:
        """Names its validation curve in the store."""
        return digest(["validation", self.key, self.validation.key]) if self.validation else None

    def done(self, store: Store) -> bool:
        return store.checkpoint(self.key).exists()

    def record(self) -> dict[str, Any]:
        """What its checkpoint will say that it was made from."""
        settings = self.settings.changed({"train.precision": self.precision})
        return {
            "parent": self.parent,
            "stage": self.stage.model_dump(),
            "seed": self.seed,
            "classes": self.classes,
            "counts": self.counts,
            "backbone": settings.backbone.model,
            "backbone_key": self.backbone_key,
            "clips_key": self.clips.key,
            "code": self.code,
            "settings": settings.model_dump(include={"backbone", "video", "augment", "train", "cache", "filter"}),
        }

    def run(self, store: Store) -> None:
        from gen2balance.features.network import Network
        from gen2balance.training import checkpoint, loop
        from gen2balance.training.validation import Validation

        with store.claim("stage", self.key):
            if self.done(store):
                return
            network = Network(store, self.settings, self.precision)
            top = network.top(len(self.classes))
            if self.parent:
                checkpoint.restore(top, store.checkpoint(self.parent))
            inputs = self._inputs(store)
            resume = store.root / "resume" / f"{self.key}.pt"
            validate = Validation(network.extractor(), self.validation.examples(store)) if self.validation else None
            curves = loop.run(top, self._source(network, inputs), inputs, network.settings.train, resume, validate)
            if self.validation_key and len(curves.validation) == len(curves.loss):  # It may have started with none.
                store.put_json(store.result(self.validation_key), curves.validation)
            generated = sum(example.generated for example in inputs.examples)
            outcome = {
                "curve": curves.loss,
                "clips": {"real": len(inputs.examples) - generated, "generated": generated},
                "revision": hub.revision(self.settings.backbone.model, store),
            }
            store.put(store.checkpoint(self.key), checkpoint.encode(top, self.record() | outcome))
            resume.unlink(missing_ok=True)

    def _inputs(self, store: Store) -> "StageInputs":
        from gen2balance.training.loop import StageInputs

        examples, weights = self.clips.passing(store, self.settings.filter, self.quality, self.accepted)
        if not examples:
            raise UserError(f"A stage that trains on {self.stage.data} clips has none. Raise B, or reject fewer clips.")
        dropped = sum(clips.needed for clips in self.clips.generated) - sum(example.generated for example in examples)
        if dropped:
            note(f"Training with {dropped} generated clips fewer than B asks for. filter.refill makes spares.")
        by_clip = read_json(store.result(self.entropies)) if self.entropies else {}
        entropies = [by_clip.get(example.uid, 0.0) for example in examples]
        own_loss = partial(self.own_loss.call, options=self.stage.options) if self.own_loss else None
        return StageInputs(self.stage, examples, self.counts, self.seed, self.depth, weights, entropies, own_loss)

    def _source(self, network: "Network", inputs: "StageInputs") -> "Source":
        from gen2balance.features import sources

        train = self.settings.train
        if train.mode == "exact":
            return sources.Exact(network.extractor(), inputs.examples)
        cache = network.token_cache(self.cache_key)
        with network.store.claim("tokens", self.cache_key):  # If the cache was deleted, one stage fills it again.
            cache.build(inputs.examples)
        return sources.Cached(cache, inputs.examples, train.repeats, network.device)
