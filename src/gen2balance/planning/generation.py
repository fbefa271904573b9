"""The jobs that write the missing prompts and make the missing clips."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gen2balance.clipdir import id_of
from gen2balance.errors import UserError
from gen2balance.jobs.base import JobId
from gen2balance.jobs.clips import ClipSet
from gen2balance.jobs.copy_pool import CopyPool
from gen2balance.jobs.generate import Generate
from gen2balance.jobs.write_prompts import ClassPrompts, WritePrompts
from gen2balance.planning.cost import Prices, prompts_for
from gen2balance.planning.graph import JobGraph
from gen2balance.planning.selection import ClassClips, Collection, Selection, Selector, by_source, missing_clips
from gen2balance.prompts import registry
from gen2balance.prompts.log import PromptLog
from gen2balance.synthesis.generators import backend_of
from gen2balance.workspace import ledger

LOAD_SECONDS = 900
"""Set aside in each job for loading and compiling a large model."""


class Generation:
    """Adds its jobs to the graph when it is made. One job serves every row that needs its clips."""

    def __init__(
        self,
        graph: JobGraph,
        selector: Selector,
        prices: Prices,
        job_minutes: float,
        *,
        clips: Sequence[Selection],
        prompts: Sequence[Selection],
        profiles: Sequence[Selection],
    ) -> None:
        self.selector = selector
        self.workspace = selector.workspace
        self.missing = missing_clips(clips)
        self.problems = self._pool_shortages(clips)
        self.conditions: list[str] = []
        """What the writer lacks, which is no fault of the workspace: a key, or leave to send videos."""
        self._ledger = self.workspace.ledger
        sources = by_source(clips)
        unpulled = dict.fromkeys(source for source, ids in self.missing.items() if self._is_unpulled(source, ids))
        for source in unpulled:
            self.problems.append(f"Clips of {source.collection.name} that were made before are not here. {ledger.PULL}")
        for source in filter(self._lacks_judgements, [*sources, *by_source([*prompts, *profiles])]):
            self.problems.append(f"Verdicts or corrections for {source.collection.name} are not here. Run `dvc pull`.")

        counts = {source: 0 for source, ids in missing_clips(profiles).items() if prompts_for(ids)}
        for unmade in (missing_clips(prompts), {s: ids for s, ids in self.missing.items() if s not in unpulled}):
            counts |= {s: max(count, counts.get(s, 0)) for s, ids in unmade.items() if (count := prompts_for(ids))}
        self.writers = self._prompt_jobs({s: count for s, count in counts.items() if not s.collection.is_pool})
        writing = {(job.prompt_set, own.log): graph.add(job) for job in self.writers for own in job.classes}

        for collection in dict.fromkeys(source.collection for source in self.missing):
            self.problems += self._faults(collection)
        self._makers: dict[str, list[tuple[set[str], JobId]]] = {}
        for source, ids in self.missing.items():
            if source.collection.is_pool:
                continue
            recipe = source.collection.recipe
            needs = graph.fetch(recipe.model, recipe.lora) if not source.collection.own_generator else []
            if writer := writing.get((source.collection.prompt_set, source.prompt_log.name)):
                needs.append(writer)
            chunks = _chunks(ids, prices.speed(source.collection).seconds, job_minutes)
            self._makers[str(source.clip_dir)] = [(set(c), graph.add(self._clip_job(source, c), needs)) for c in chunks]
        for source, wanted in sources.items():
            if source.pool_is_here and source.collection.settings.generator.publish_pool:
                paths = {clip: source.pool[clip] for clip in sorted(wanted - source.clip_dir.made())}
                if paths:
                    graph.add(CopyPool(source.name, source.collection.name, source.clip_dir.name, paths))

    def makers(self, clips: ClipSet) -> list[JobId]:
        """The jobs that make any of these clips."""
        return [
            job
            for group in clips.generated
            for ids, job in self._makers.get(group.folder, ())
            if not ids.isdisjoint(group.ids)
        ]

    def _pool_shortages(self, selections: Sequence[Selection]) -> list[str]:
        counts = self.workspace.manifest.counts
        return [
            f"The pool has {len(source.pool)} clips of {source.name}, and B needs {selection.needed}. "
            f"Add clips, or lower B to {len(source.pool) + counts[source.name]}."
            for selection in selections
            if (source := selection.source).collection.is_pool and len(source.pool) < selection.needed
        ]

    def _is_unpulled(self, source: ClassClips, ids: list[str]) -> bool:
        if source.collection.is_pool:
            return False
        folder = str(source.clip_dir)
        held = len(set(map(id_of, source.made | source.clip_dir.lost())))
        absent = self._ledger.absent_files(folder, source.clip_dir.folder)
        return held < self._ledger.clips.get(folder, 0) or bool(absent) or not all(map(str.isdecimal, ids))

    def _lacks_prompts(self, log: PromptLog) -> bool:
        return len(log) < self._ledger.prompts.get(str(log), 0) or bool(self._ledger.absent_files(str(log), log.folder))

    def _lacks_judgements(self, source: ClassClips) -> bool:
        uncorrected = replace(source.prompt_log, name=source.prompt_log.name.partition(".")[0])
        absent = self._ledger.absent_files(str(source.clip_dir), source.clip_dir.folder)
        absent += [] if source.collection.is_pool else self._ledger.absent_files(str(uncorrected), uncorrected.folder)
        return any(name.startswith(ledger.JUDGEMENTS) for name in absent)

    def _faults(self, collection: Collection) -> list[str]:
        if collection.is_pool:
            absent = self.workspace.survey.absent
            return [absent["pool"]] if "pool" in absent else []
        try:
            backend_of(collection.settings.generator, collection.own_generator).check(collection.recipe)
        except UserError as error:
            return [str(error)]
        return []

    def _clip_job(self, source: ClassClips, ids: list[str]) -> Generate:
        collection = source.collection
        folder = source.clip_dir.name
        generator = collection.settings.generator
        return Generate(
            source.name, collection.prompt_set, collection.name, folder, ids, generator, collection.own_generator
        )

    def _prompt_jobs(self, counts: Mapping[ClassClips, int]) -> list[WritePrompts]:
        """Several collections may draw on one prompt set. Each log is then written to the longest length asked for."""
        store = self.workspace.store
        by_set: dict[str, dict[str, ClassClips]] = {}
        for source in sorted(counts, key=counts.__getitem__):
            by_set.setdefault(source.collection.prompt_set, {})[source.prompt_log.name] = source
        jobs = []
        for prompt_set, sources in by_set.items():
            collection = next(iter(sources.values())).collection
            job = WritePrompts(prompt_set, collection.settings.prompts, collection.own_writer, [])
            shown = registry.shows_videos(job.settings, job.writer)
            wanted = [self._class_prompts(source, counts[source], shown) for _, source in sorted(sources.items())]
            job = replace(job, classes=[own for own in wanted if job.lacks_anything(own, store)])
            if not job.classes:
                continue
            jobs.append(job)
            self.conditions += job.obstacles(store)
            logs = [job.log(own, store) for own in job.classes]
            if any(map(self._lacks_prompts, logs)):
                self.problems.append(f"Prompts of {prompt_set} that were written before are not here. {ledger.PULL}")
            if shown and job.unprofiled(store) and "train" in self.workspace.survey.absent:
                self.problems.append(self.workspace.survey.absent["train"])
        return jobs

    def _class_prompts(self, source: ClassClips, count: int, shown: bool) -> ClassPrompts:
        clips = self.selector.real_clips("train", source.name)[: registry.EXEMPLARS] if shown else []
        exemplars = {clip.sha256: self.workspace.survey.path(clip) for clip in clips}  # By hash, which is a fair draw.
        return ClassPrompts(source.name, source.prompt_log.name, count, exemplars, source.corrected)


def _chunks(ids: list[str], seconds: float, job_minutes: float) -> list[list[str]]:
    """Parts that each fit in a job. They are equal, so that none is too small to repay loading the model."""
    if seconds < 1:
        return [ids]
    room = max(1, int((0.9 * 60 * job_minutes - LOAD_SECONDS) / seconds))
    count = math.ceil(len(ids) / room)
    return [ids[n * len(ids) // count : (n + 1) * len(ids) // count] for n in range(count)]
