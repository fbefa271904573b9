"""The jobs for the stages, tests and scores that the store lacks."""

import math
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from gen2balance import hub
from gen2balance.config import VIEWING, Backbone, Settings
from gen2balance.errors import UserError
from gen2balance.features.layout import Example, Layout, view_bytes
from gen2balance.features.shape import Shape, shape_of
from gen2balance.files import digest, names_in
from gen2balance.pipeline import keys
from gen2balance.pipeline.clipsets import ClipSet
from gen2balance.pipeline.experiments import Designer, Experiment, Run, Score, Test
from gen2balance.pipeline.jobs import Job

VIEWS_PER_JOB = 10_000
_KNOWN = {
    "facebook/dinov2-small": Shape("dinov2", width=384, patch=14, tubelet=1),
    "facebook/vjepa2-vitl-fpc64-256": Shape("vjepa2", width=1024),
}


def likely_shape(backbone: Backbone) -> Shape:
    """Enough to size a cache before the download: a hub model that is not known is taken for ViT-B."""
    if hub.is_local(backbone.model):
        return shape_of(hub.locate(backbone.model), backbone)
    return replace(_KNOWN.get(backbone.model, Shape()), frames=backbone.frames, size=backbone.size)


class Scheduler:
    def __init__(self, designer: Designer) -> None:
        self.designer, self.supply, self.workspace = designer, designer.supply, designer.workspace
        self.board, self.store, self.sets = self.supply.board, self.workspace.store, designer.sets
        self._tests: dict[str, Job] = {}
        self._views: dict[str, dict[str, tuple[int, Job]]] = {}
        self._cached: dict[tuple[str, ClipSet], list[Job]] = {}
        self._gigabytes: dict[str, float] = {}
        self._present = cache(lambda key: Layout(self.store.cache / "tokens" / key).present())

    def done(self, experiment: Experiment) -> bool:
        results = [*(test.key for test in experiment.tests), *(score.key for score in experiment.scores)]
        models = [self.store.checkpoint(test.run.key) for test in experiment.tests]
        return all(path.exists() for path in [*map(self.store.result, results), *models])

    def jobs(self, experiments: Sequence[Experiment]) -> list[Job]:
        """One job tests all the models that share a trunk and a test set, so the trunk runs once for them."""
        pending = [experiment for experiment in experiments if not self.done(experiment)]
        self.supply.want(lot for experiment in pending for lot in experiment.lots.values())
        self.supply.want(lot for experiment in pending for lot in experiment.tests[0].clips.lots)
        jobs, groups = list[Job](), dict[str, dict[str, Test]]()
        for experiment in pending:
            jobs += [job for score in experiment.scores for job in self.score(score)]
            for test in experiment.tests:
                jobs += self._train(test.run)
                if test.key in self._tests:
                    jobs.append(self._tests[test.key])
                elif not self.store.result(test.key).exists():
                    how = test.run.settings.model_dump(include=VIEWING)
                    groups.setdefault(digest([how, test.clips.key]), {})[test.key] = test
        return list(dict.fromkeys(jobs + [self._evaluate(list(tests.values())) for tests in groups.values()]))

    def _reads(self, clips: ClipSet, *, real: bool = True) -> list[Job]:
        absent = self.workspace.survey.absent
        self.board.block(*(absent[split] for split in clips.splits if real and split in absent))
        return [job for lot in clips.lots for job in self.supply.clip_jobs(lot)]

    def _common(self, settings: Settings) -> dict[str, Any]:
        return {"settings": settings.model_dump(), "classes": self.sets.classes, "counts": self.sets.counts}

    def score(self, score: Score) -> list[Job]:
        if self.store.result(score.key).exists():
            return []
        needs = [job for clips in score.clips.values() for job in self._reads(clips)]
        needs += self.board.fetch(*(getattr(score.settings.scoring, name) for name in score.encoders))

        def recipe() -> dict[str, Any]:
            clips = {name: clip_set.examples() for name, clip_set in score.clips.items()}
            asked = {"key": score.key, "question": score.question, "encoders": score.encoders, "options": score.options}
            return self._common(score.settings) | asked | {"clips": clips}

        return [self.board.add("score", f"{score.question}-{score.key}", recipe, needs)]

    def _train(self, run: Run) -> list[Job]:
        if self.store.checkpoint(run.key).exists():
            return []
        if ("train", run.key) in self.board.jobs:
            return [self.board.jobs["train", run.key]]
        settings, cache_key = run.settings, keys.token_cache(self.workspace, run.settings)
        needs = self._reads(run.clips) + self.board.fetch(settings.backbone.model)
        needs += [job for score in run.scores.values() for job in self.score(score)]
        needs += self._train(run.parent) if run.parent else []
        if settings.train.mode == "cached":
            if (cache_key, run.clips) not in self._cached:
                self._cached[cache_key, run.clips] = self._cache(cache_key, settings, run.clips)
            needs += self._cached[cache_key, run.clips]

        def recipe() -> dict[str, Any]:
            needed = {lot.line.name: lot.needed for lot in run.clips.lots}
            return self._common(settings) | {
                "key": run.key,
                "parent": run.parent and run.parent.key,
                "depth": run.depth,
                "stage": run.stage.model_dump(),
                "seed": run.seed,
                "cache": cache_key,
                "backbone_key": self.workspace.model_key(settings.backbone.model),
                "examples": run.clips.examples(),
                "needed": [needed.get(name, 0) for name in self.sets.classes],
                "scores": {name: score.key for name, score in run.scores.items()},
                "accepted": run.accepted,
                "own_loss": run.own_loss,
            }

        return [self.board.add("train", run.key, recipe, needs)]

    def _cache(self, key: str, settings: Settings, clips: ClipSet) -> list[Job]:
        examples, present, planned = clips.examples(), self._present(key), self._views.setdefault(key, {})
        try:
            views = sum({example.uid: example.views for example in examples}.values())
            gigabytes = views * view_bytes(likely_shape(settings.backbone), settings.cache) / 1e9
        except UserError as error:
            self.board.block(str(error))
            return []
        self._gigabytes[key] = max(gigabytes, self._gigabytes.get(key, 0))
        if gigabytes > settings.cache.disk_gb:
            self.board.block(
                f"A row's cached views need {gigabytes:.3g} GB, over cache.disk_gb. Raise that, or lower "
                "cache.class_views or cache.tokens."
            )
        lacking = [example for example in examples if Layout.lacking(example, present)]
        new = list({e.uid: e for e in lacking if e.views > planned.get(e.uid, (0,))[0]}.values())
        waits = {self.sets.labels[lot.line.name]: self.supply.clip_jobs(lot) for lot in clips.lots}
        for generated in (False, True):  # Apart, so that real clips are cached while the others are being made.
            kind = [example for example in new if example.generated == generated]
            for chunk in _chunks(kind, math.ceil(sum(example.views for example in kind) / VIEWS_PER_JOB)):
                needs = [job for label in {e.label for e in chunk if generated} for job in waits[label]]
                needs += [planned[e.uid][1] for e in chunk if e.uid in planned] + self.board.fetch(
                    settings.backbone.model
                )
                recipe = {"settings": settings.model_dump(), "cache": key, "examples": chunk}
                job = self.board.add("cache", f"{key}-{self.board.count('cache')}", recipe.copy, needs)
                planned |= {example.uid: (example.views, job) for example in chunk}
        return list(dict.fromkeys(planned[example.uid][1] for example in lacking))

    def make_room(self) -> None:
        """Removes the token caches of other settings, least recently used first, as far as the budget asks."""
        if not self._gigabytes:
            return
        folder = self.store.cache / "tokens"
        room = 1e9 * (self.workspace.settings.cache.disk_gb - sum(self._gigabytes.values()))
        for key in self._gigabytes:
            (folder / key).mkdir(parents=True, exist_ok=True)
            (folder / key).touch()
        others = [folder / key for key in names_in(folder) if key not in self._gigabytes]
        for other in sorted(others, key=lambda path: path.stat().st_mtime, reverse=True):
            first = next(other.glob("*/[!.]*"), None)
            room -= len(Layout(other).present()) * first.stat().st_size if first else 0
            if room < 0:
                shutil.rmtree(other, ignore_errors=True)

    def _evaluate(self, tests: list[Test]) -> Job:
        settings, clips = tests[0].run.settings, tests[0].clips
        needs = self._reads(clips) + self.board.fetch(settings.backbone.model)
        needs += [job for test in tests for job in self._train(test.run)]

        def recipe() -> dict[str, Any]:
            models = [{"key": t.key, "model": t.run.key, "adjust": t.method.adjust, "tau": t.method.tau} for t in tests]
            return self._common(settings) | {"tests": models, "examples": clips.examples()}

        job = self.board.add("evaluate", digest([test.key for test in tests]), recipe, needs)
        self._tests |= {test.key: job for test in tests}
        return job


def _chunks(examples: list[Example], count: int) -> Iterable[list[Example]]:
    return (examples[n * len(examples) // count : (n + 1) * len(examples) // count] for n in range(count))
