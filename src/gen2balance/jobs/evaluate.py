from dataclasses import dataclass

from gen2balance.config import VIEWING, Precision, Settings
from gen2balance.jobs.base import Job
from gen2balance.jobs.clips import ClipSet
from gen2balance.names import digest
from gen2balance.store import Store


@dataclass(frozen=True)
class TestedModel:
    key: str
    """Names its predictions in the store."""
    stage: str
    """The key of its checkpoint."""
    adjust: str
    tau: float


@dataclass(frozen=True, eq=False)
class Evaluate(Job):
    """Tests models that share a trunk, so that the trunk runs once for them all."""

    kind = "evaluate"
    gpu = True
    threads = 8
    keyed_by_code = True

    settings: Settings
    precision: Precision
    classes: list[str]
    counts: list[int]
    clips: ClipSet
    models: list[TestedModel]

    @property
    def name(self) -> str:
        return digest([model.key for model in self.models])

    def done(self, store: Store) -> bool:
        return all(store.result(model.key).exists() for model in self.models)

    def run(self, store: Store) -> None:
        from tqdm import tqdm

        from gen2balance.evaluation.predict import AdjustedClassifier, probabilities
        from gen2balance.features.network import Network
        from gen2balance.hardware import prefetch_map
        from gen2balance.training import checkpoint

        models = [model for model in self.models if not store.result(model.key).exists()]
        if not models:  # A rival run has tested them meanwhile.
            return
        network = Network(store, self.settings, self.precision)
        tops = {model.stage: network.top(len(self.classes)) for model in models}
        for key, top in tops.items():
            checkpoint.restore(top, store.checkpoint(key))
        classifiers = [AdjustedClassifier(tops[m.stage], self.counts, m.adjust, m.tau) for m in models]
        extractor = network.extractor()
        examples = self.clips.examples(store)
        answers = prefetch_map(
            lambda clip: probabilities(extractor, classifiers, clip.path).argmax(1).tolist(), examples
        )
        by_clip = list(tqdm(answers, "Evaluating", len(examples), delay=2, unit="clip"))
        viewing = self.settings.model_dump(include=VIEWING, exclude={"backbone": {"model"}})
        for number, model in enumerate(models):
            about = {"classes": self.classes, "counts": self.counts, "adjust": model.adjust, "tau": model.tau}
            result = {
                "model": model.stage,
                "about": about | {"settings": viewing},
                "clips": [example.uid for example in examples],
                "labels": [example.label for example in examples],
                "predicted": [answer[number] for answer in by_clip],
            }
            store.put_json(store.result(model.key), result)
