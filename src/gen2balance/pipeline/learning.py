"""The jobs that run a network over clips: caching, training, evaluating and scoring."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from gen2balance import device, hub
from gen2balance.config import VIEWING, Stage, validated
from gen2balance.errors import UserError
from gen2balance.evaluation.predict import Judge, probabilities
from gen2balance.features import sources, weights
from gen2balance.features.cache import TokenCache
from gen2balance.features.layout import Example
from gen2balance.features.shape import shape_of
from gen2balance.features.thinning import Thinner
from gen2balance.features.viewer import Viewer
from gen2balance.features.vit import Top
from gen2balance.files import read_json
from gen2balance.scoring.selection import select
from gen2balance.store import Store
from gen2balance.training import checkpoint, loop

Recipe = dict[str, Any]


def _examples(rows: Iterable[list[Any]]) -> list[Example]:
    return [Example(*row) for row in rows]


class _Network:
    def __init__(self, store: Store, recipe: Recipe) -> None:
        self.store, self.recipe, self.settings, self.where = store, recipe, validated(recipe["settings"]), device.best()
        self.folder = hub.locate(self.settings.backbone.model, store)
        self.shape = shape_of(self.folder, self.settings.backbone)

    def viewer(self) -> Viewer:
        return Viewer(weights.load_trunk(self.folder, self.shape), self.settings, self.where)

    def thinner(self) -> Thinner:
        return Thinner(self.viewer(), weights.load_top(self.folder, self.shape, 1))

    def cache(self) -> TokenCache:
        return TokenCache(
            self.store.cache / "tokens" / self.recipe["cache"], self.shape, self.settings.cache, self.thinner
        )

    def top(self, trained: str | None) -> Top:
        top = weights.load_top(self.folder, self.shape, len(self.recipe["classes"]))
        if trained:
            checkpoint.restore(top, self.store.checkpoint(trained))
        return top.to(self.where)


def cache(store: Store, recipe: Recipe) -> None:
    _Network(store, recipe).cache().build(_examples(recipe["examples"]))


def _lesson(store: Store, recipe: Recipe, network: _Network) -> loop.Lesson:
    stage = Stage(**recipe["stage"])
    scores = {name: read_json(store.result(key)) for name, key in recipe["scores"].items()}
    candidates, accepted = _examples(recipe["examples"]), set(recipe["accepted"])
    examples, shares = select(
        candidates, recipe["needed"], scores.get("quality", {}), accepted, network.settings.filter
    )
    if not examples:
        raise UserError(f"A stage that trains on {stage.data} clips has none. Raise B, or reject fewer clips.")
    if (dropped := sum(recipe["needed"]) - sum(example.generated for example in examples)) > 0:
        print(f"Training with {dropped} generated clips fewer than B asks for. filter.refill makes spares.")
    doubts = [scores.get("doubt", {}).get(example.uid, 0.0) for example in examples]
    own_loss = None
    if recipe["own_loss"]:
        file, _, function = stage.loss.rpartition(":")
        names: dict[str, Any] = {"__name__": "own_loss"}
        exec(compile(recipe["own_loss"], file, "exec"), names)
        if not callable(own_loss := names.get(function)):
            raise UserError(f"{file} has no function `{function}`.")
    return loop.Lesson(stage, examples, recipe["counts"], recipe["seed"], recipe["depth"], shares, doubts, own_loss)


def train(store: Store, recipe: Recipe) -> None:
    key = recipe["key"]
    with store.claim("stage", key):
        if store.checkpoint(key).exists():
            return
        network = _Network(store, recipe)
        settings, top, lesson = network.settings, network.top(recipe["parent"]), _lesson(store, recipe, network)
        source: sources.Source
        if settings.train.mode == "exact":
            source = sources.Exact(network.viewer(), lesson.examples)
        else:
            source = sources.Cached(network.cache(), lesson.examples, settings.train.repeats, network.where)
        resume = store.root / "resume" / f"{key}.pt"
        curve = loop.run(
            top, source, lesson, settings.train, resume, f"{lesson.stage.loss} on {lesson.stage.data} clips"
        )
        generated = sum(example.generated for example in lesson.examples)
        record = {name: recipe[name] for name in ("parent", "stage", "seed", "classes", "counts", "backbone_key")} | {
            "curve": curve,
            "clips": {"real": len(lesson.examples) - generated, "generated": generated},
            "backbone": settings.backbone.model,
            "revision": hub.revision(settings.backbone.model, store),
            "settings": settings.model_dump(include={"video", "augment", "train", "cache", "filter"}),
        }
        store.put(store.checkpoint(key), checkpoint.encode(top, record))
        resume.unlink(missing_ok=True)


def evaluate(store: Store, recipe: Recipe) -> None:
    if not (tests := [test for test in recipe["tests"] if not store.result(test["key"]).exists()]):
        return
    network, examples = _Network(store, recipe), _examples(recipe["examples"])
    viewer, tops = network.viewer(), {key: network.top(key) for key in {test["model"] for test in tests}}
    judges = [Judge(tops[test["model"]], recipe["counts"], test["adjust"], test["tau"]) for test in tests]
    answers = device.ahead(lambda example: probabilities(viewer, judges, example.path).argmax(1).tolist(), examples)
    predicted = list(tqdm(answers, "Evaluating", len(examples), delay=2, unit="clip"))
    seen = network.settings.model_dump(include=VIEWING, exclude={"backbone": {"model"}})
    truth = {"clips": [example.uid for example in examples], "labels": [example.label for example in examples]}
    for test, own in zip(tests, zip(*predicted, strict=True), strict=True):
        about = {
            "classes": recipe["classes"],
            "counts": recipe["counts"],
            "adjust": test["adjust"],
            "tau": test["tau"],
            "settings": seen,
        }
        store.put_json(store.result(test["key"]), {"model": test["model"], "about": about, **truth, "predicted": own})


def score(store: Store, recipe: Recipe) -> None:
    from gen2balance.scoring.scorer import Scorer

    scorer = Scorer(validated(recipe["settings"]).scoring, recipe["classes"], store, recipe["encoders"])
    clips = {name: _examples(rows) for name, rows in recipe["clips"].items()}
    store.put_json(store.result(recipe["key"]), getattr(scorer, recipe["question"])(**clips, **recipe["options"]))
