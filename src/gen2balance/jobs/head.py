"""Jobs that fit a head on stored embeddings."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from gen2balance import hub
from gen2balance.config import Filter, Precision
from gen2balance.errors import UserError
from gen2balance.features.layout import Example
from gen2balance.jobs.base import Job
from gen2balance.jobs.clips import ClipSet
from gen2balance.jobs.embed import stores_of
from gen2balance.scoring.named import NamedEncoder
from gen2balance.store import Store
from gen2balance.training.wordings import Wordings

if TYPE_CHECKING:
    from gen2balance.scoring.measures import Vectors
    from gen2balance.training.probe import Probe, TrainingClips
    from gen2balance.training.stored import StoredFeatures

Weights = dict[str, "Vectors"]


@dataclass(frozen=True, eq=False)
class HeadInputs:
    """All that a head is fitted on."""

    encoders: list[NamedEncoder]
    precision: Precision
    classes: list[str]
    counts: list[int]
    wordings: Wordings
    clips: ClipSet
    sources: dict[str, str]
    """By uid, the source of each clip that shares it with another."""
    seed: int
    filter: Filter
    quality: str | None
    """The key of the generated clips' scores, if the filter reads them."""
    accepted: list[str]

    def examples(self, store: Store) -> tuple[list[Example], list[float]]:
        return self.clips.passing(store, self.filter, self.quality, self.accepted)

    def stored(self, store: Store, any_clip: Example) -> "StoredFeatures":
        from gen2balance.training.stored import StoredFeatures

        shares = [encoder.family(store).text_share for encoder in self.encoders]
        return StoredFeatures(stores_of(self.encoders, self.precision, store), shares, any_clip.uid)

    def probe(
        self, stored: "StoredFeatures", examples: list[Example], weights: list[float], *, every_fold: bool = False
    ) -> tuple["Probe", "TrainingClips"]:
        from gen2balance.training.probe import fit_probe, zero_shot

        wordings = stored.wordings(self.wordings)
        if not examples and not wordings:
            raise UserError("A row with no training clip needs an encoder that reads text, such as SigLIP 2.")
        sources = [self.sources.get(example.uid, example.uid) for example in examples]
        clips = stored.training_clips(examples, sources, weights, len(self.classes))
        if not examples:
            return zero_shot(stored.layout, wordings, len(self.classes)), clips
        return fit_probe(clips, stored.layout, wordings, self.seed, every_fold=every_fold), clips


@dataclass(frozen=True, eq=False)
class FitHead(Job):
    """Fits a head on stored embeddings, and tests it."""

    kind = "head"
    keyed_by_code = True

    key: str
    """Names its checkpoint."""
    test_key: str
    inputs: HeadInputs
    tested: ClipSet
    shape_from: ClipSet
    """Embedded clips that give the encoders' widths, even if it trains and tests on none."""
    seconds: float
    """The length of a typical clip."""

    @property
    def name(self) -> str:
        return self.test_key

    @property
    def uses_all_cores(self) -> bool:
        return False

    def done(self, store: Store) -> bool:
        return store.checkpoint(self.key).exists() and store.result(self.test_key).exists()

    def fit(
        self, stored: "StoredFeatures", examples: list[Example], weights: list[float]
    ) -> tuple[Weights, dict[str, Any]]:
        """The weights, and what the checkpoint says of them."""
        from gen2balance.training.spending import Recognition, look_mislabelled

        probe, clips = self.inputs.probe(stored, examples, weights)
        tensors = {"weight": probe.linear.weight, "bias": probe.linear.bias}
        about = {"head": "linear", "threshold": probe.threshold, "chosen": probe.chosen}
        about["recognition"] = asdict(Recognition.of(probe, clips))
        about["suspects"] = {
            examples[row].uid: [examples[row].label, other] for row, other in look_mislabelled(probe, clips.labels)
        }
        return tensors, about | {"curve": [] if probe.loss is None else [probe.loss]}

    def probabilities(self, weights: Weights, stored: "StoredFeatures", examples: list[Example]) -> "Vectors":
        from scipy import special

        return special.softmax(stored.features(examples) @ weights["weight"] + weights["bias"], 1)

    def run(self, store: Store) -> None:
        from gen2balance.training import checkpoint

        inputs = self.inputs
        stored = inputs.stored(store, self.shape_from.examples(store)[0])
        with store.claim("head", self.key):
            if not store.checkpoint(self.key).exists():
                trained_on, clip_weights = inputs.examples(store)
                weights, about = self.fit(stored, trained_on, clip_weights)
                record = self._record(stored, trained_on, store) | about
                store.put(store.checkpoint(self.key), checkpoint.encode_arrays(weights, record))
        weights, _ = checkpoint.read(store.checkpoint(self.key))
        examples = self.tested.examples(store)
        answers = list(self.probabilities(weights, stored, examples)) if examples else []
        result = {
            "model": self.key,
            "about": {"classes": inputs.classes, "counts": inputs.counts, "seconds": self.seconds},
            "clips": [example.uid for example in examples],
            "labels": [example.label for example in examples],
            "predicted": [int(answer.argmax()) for answer in answers],
            "confidence": [round(float(answer.max()), 4) for answer in answers],
        }
        store.put_json(store.result(self.test_key), result)

    def _record(self, stored: "StoredFeatures", examples: list[Example], store: Store) -> dict[str, Any]:
        inputs = self.inputs
        generated = sum(example.generated for example in examples)
        encoders = [
            {
                "settings": encoder.settings.model_dump(),
                "identity": encoder.identity,
                "revision": hub.revision(encoder.hub_id, store) if encoder.hub_id else None,
                "shape": shape,
            }
            for encoder, shape in zip(inputs.encoders, stored.shapes, strict=True)
        ]
        return {
            "parent": None,
            "seed": inputs.seed,
            "classes": inputs.classes,
            "counts": inputs.counts,
            "clips": {"real": len(examples) - generated, "generated": generated},
            "encoders": encoders,
            "precision": inputs.precision,
        }


@dataclass(frozen=True, eq=False)
class TrainMove(FitHead):
    """Trains MOVE on stored embeddings, and tests it."""

    kind = "move"
    gpu = True
    threads = 2

    def fit(
        self, stored: "StoredFeatures", examples: list[Example], weights: list[float]
    ) -> tuple[Weights, dict[str, Any]]:
        from gen2balance.training import move

        labels = [example.label for example in examples]
        tensors, curve = move.train(stored.steps(examples), labels, len(self.inputs.classes), self.inputs.seed)
        return tensors, {"head": "move", "threshold": 0.5, "chosen": {}, "curve": curve}

    def probabilities(self, weights: Weights, stored: "StoredFeatures", examples: list[Example]) -> "Vectors":
        from gen2balance.training import move

        return move.probabilities(weights, stored.steps(examples))
