"""The jobs for whatever a demand asks for and the store lacks."""

from collections.abc import Iterable
from dataclasses import replace

from gen2balance.config import VIEWING
from gen2balance.jobs.base import JobId
from gen2balance.jobs.clips import ClipSet
from gen2balance.jobs.evaluate import Evaluate
from gen2balance.jobs.head import FitHead
from gen2balance.jobs.score import Score, clip_sets
from gen2balance.jobs.train import Train
from gen2balance.names import digest
from gen2balance.planning.caching import Caching
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.frozen import Embedding
from gen2balance.planning.generation import Generation
from gen2balance.planning.graph import JobGraph
from gen2balance.planning.runs import Experiment, Run
from gen2balance.planning.selection import Selection
from gen2balance.planning.targets import Demand
from gen2balance.store import Store


def _pending_stages(demand: Demand, store: Store) -> list[Train]:
    """Parents come first. A stage is not needed if one after it is stored."""
    pending: dict[str, Train] = {}
    for run in (run for experiment in demand.experiments for run in experiment.runs):
        stored = [stage.depth for stage in run.stages if stage.done(store)]
        pending |= {stage.key: stage for stage in run.stages[max(stored, default=-1) + 1 :]}
    return sorted(pending.values(), key=lambda stage: stage.depth)


def _pending_scores(demand: Demand, stages: list[Train], heads: list[FitHead], store: Store) -> list[Score]:
    read = {key for stage in stages for key in (stage.quality, stage.entropies)}
    read |= {head.inputs.quality for head in heads}
    wanted = list(demand.scores)
    for experiment in demand.experiments:
        wanted += [score for key, score in experiment.scores.items() if key in read]
        wanted += [experiment.distance] if experiment.distance else []
    return list({score.key: score for score in wanted if not score.done(store)}.values())


def _pending_tests(demand: Demand, store: Store) -> list[Evaluate]:
    """One job tests all the models that share a trunk and a test set."""
    groups: dict[str, dict[str, Evaluate]] = {}
    runs = (run for experiment in demand.experiments for run in experiment.runs if isinstance(run, Run))
    for run in (run for run in runs if not run.test.done(store)):
        shared = [run.test.settings.model_dump(include=VIEWING), run.test.precision, run.test.clips.key]
        groups.setdefault(digest(shared), {})[run.test_key] = run.test
    merged = (list(tests.values()) for tests in groups.values())
    return [replace(tests[0], models=[model for test in tests for model in test.models]) for tests in merged]


class Schedule:
    """Works back from the demand to what is missing, and then adds the jobs in the order in which data flows."""

    def __init__(self, demand: Demand, experiments: Experiments) -> None:
        workspace = experiments.workspace
        store = workspace.store
        self.graph = JobGraph()
        self._producers: dict[str, JobId] = {}
        self.stages = _pending_stages(demand, store)
        heads = [head for experiment in demand.experiments for head in experiment.heads if not head.done(store)]
        embedding = Embedding(store)
        for head in heads:
            embedding.require(head.inputs, head.tested, head.shape_from)
        for due in demand.rounds:
            embedding.require(due.inputs, due.shape_from)
        scores = _pending_scores(demand, self.stages, heads, store)
        tests = _pending_tests(demand, store)

        read = [stage.clips for stage in self.stages] + [test.clips for test in tests] + embedding.read
        read += [stage.validation for stage in self.stages if stage.validation]
        read += [clips for score in scores for clips in clip_sets(score.question).values()]
        splits = dict.fromkeys(split for clip_set in read for split in clip_set.splits)
        read = list({clips.key: clips for clips in read}.values())
        sources = experiments.selector.by_folder
        clips = [Selection(sources[g.folder], g.needed, g.ids) for clip_set in read for g in clip_set.generated]
        self.generation = Generation(
            self.graph,
            experiments,
            clips=[*demand.clips, *clips],
            prompts=demand.prompts,
            profiles=demand.profiles,
        )
        self._makers = {clip_set.key: self.generation.makers(clip_set) for clip_set in read}

        for score in scores:
            needs = self._reads(*clip_sets(score.question).values()) + self.graph.fetch(*score.models)
            self._producers[score.key] = self.graph.add(score, needs)

        by_cache: dict[str, list[Train]] = {}
        for stage in self.stages:
            if stage.settings.train.mode == "cached":
                by_cache.setdefault(stage.cache_key, []).append(stage)
        self.caches = {key: Caching(self.graph, self.generation, own, store) for key, own in by_cache.items()}

        for stage in self.stages:
            needs = self._reads(stage.clips) + self.graph.fetch(stage.settings.backbone.model)
            needs += self.producers([stage.parent, stage.quality, stage.entropies])
            if stage.settings.train.mode == "cached":
                needs += self.caches[stage.cache_key].jobs_for(stage.clips)
            self._producers[stage.key] = self.graph.add(stage, needs)

        for test in tests:
            needs = self._reads(test.clips) + self.graph.fetch(test.settings.backbone.model)
            job = self.graph.add(test, needs + self.producers(model.stage for model in test.models))
            self._producers |= {model.key: job for model in test.models}

        embedding.add_to(self.graph, self._reads)
        for head in heads:
            needs = embedding.jobs_for(self.graph, head.inputs, head.tested, head.shape_from)
            self._producers[head.test_key] = self.graph.add(head, needs + self.producers([head.inputs.quality]))

        for due in demand.rounds:
            needs = embedding.jobs_for(self.graph, due.inputs, due.shape_from)
            self.graph.add(due, needs + self.producers([due.inputs.quality]))

        earlier = list(self.graph.jobs)
        for other in demand.jobs:
            if not other.done(store):
                self.graph.add(other, earlier)

        absent = workspace.survey.absent
        self.problems = [absent[split] for split in splits if split in absent] + self.generation.problems
        self.problems += [problem for cache in self.caches.values() for problem in cache.problems]

    def _reads(self, *sets: ClipSet) -> list[JobId]:
        return [job for clips in sets for job in self._makers[clips.key]]

    def producers(self, keys: Iterable[str | None]) -> list[JobId]:
        """The jobs that make any of these checkpoints, predictions or scores."""
        return [self._producers[key] for key in keys if key in self._producers]

    def jobs_of(self, experiment: Experiment) -> list[JobId]:
        """The last jobs that a row waits for."""
        keys = [key for run in experiment.runs for key in (run.model_keys[-1], run.test_key)]
        return self.producers([*keys, experiment.distance.key if experiment.distance else None])
