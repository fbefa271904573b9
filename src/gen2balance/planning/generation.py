"""The jobs that write the missing prompts and make the missing clips."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gen2balance.clipdir import id_of
from gen2balance.errors import UserError
from gen2balance.jobs.base import JobId
from gen2balance.jobs.clips import ClipSet
from gen2balance.jobs.copy_pool import CopyPool
from gen2balance.jobs.generate import Generate, Part
from gen2balance.jobs.write_prompts import ClassPrompts, WritePrompts, WritePromptsOnGpu
from gen2balance.names import digest
from gen2balance.planning.cost import by_collection, prompts_for
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.graph import JobGraph
from gen2balance.planning.machine import Machine
from gen2balance.planning.selection import ClassClips, Collection, Selection, by_source, missing_clips
from gen2balance.prompts import registry
from gen2balance.prompts.log import PromptLog
from gen2balance.synthesis.generators import backend_of
from gen2balance.synthesis.speed import canary_path
from gen2balance.workspace import ledger


class Generation:
    """Adds its jobs to the graph when it is made. One job serves every row that needs its clips."""

    def __init__(
        self,
        graph: JobGraph,
        experiments: Experiments,
        *,
        clips: Sequence[Selection],
        prompts: Sequence[Selection] = (),
        profiles: Sequence[Selection] = (),
    ) -> None:
        machine = experiments.machine
        self.selector = experiments.selector
        self.workspace = experiments.workspace
        self.missing = missing_clips(clips)
        self.problems: list[str] = []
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
        writing: dict[tuple[str, str], JobId] = {}
        for job in self.writers:
            added = graph.add(job, graph.fetch(job.model))
            writing |= {(job.prompt_set, own.log): added for own in job.classes}

        def needs(source: ClassClips) -> list[JobId]:
            recipe = source.collection.recipe
            models = graph.fetch(*recipe.files) if not source.collection.own_generator else []
            writer = writing.get((source.collection.prompt_set, source.prompt_log.name))
            return [*models, writer] if writer else models

        unfinished = by_collection(self.missing)
        for collection in unfinished:
            self.problems += self._faults(collection)
        self.costly = [collection for collection in unfinished if _is_costly(collection, machine)]
        """The collections whose clips are paid for."""
        for collection in self.costly:
            if canary := self._canary(unfinished[collection], machine):
                graph.add(canary, [job for source in unfinished[collection] for job in needs(source)])
        self._makers: dict[str, list[tuple[set[str], JobId]]] = {}
        for collection, classes in unfinished.items():
            for share in experiments.prices.jobs(collection, [len(self.missing[source]) for source in classes]):
                work = {classes[number]: self.missing[classes[number]][part] for number, part in share.items()}
                maker = graph.add(_clip_job(work), [job for source in work for job in needs(source)])
                for source, ids in work.items():
                    self._makers.setdefault(str(source.clip_dir), []).append((set(ids), maker))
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

    def _canary(self, sources: list[ClassClips], machine: Machine) -> Generate | None:
        """The job that tries a collection's recipe, unless it has made a clip on this hardware.

        Its clip stays among those of the class's own job, which will find it made.
        """
        collection = sources[0].collection
        setup = digest([machine.hardware, collection.recipe.offload, self.workspace.settings.device], 8)
        if canary_path(self.workspace.store, collection.name, setup).exists():
            return None
        sources = sorted(sources, key=lambda source: (-len(self.missing[source]), source.name))
        return replace(_clip_job({source: self.missing[source][:1] for source in sources}), setup=setup)

    def _prompt_jobs(self, counts: Mapping[ClassClips, int]) -> list[WritePrompts]:
        """Several collections may draw on one prompt set. Each log is then written to the longest length asked for."""
        store = self.workspace.store
        by_set: dict[str, dict[str, ClassClips]] = {}
        for source in sorted(counts, key=counts.__getitem__):
            by_set.setdefault(source.collection.prompt_set, {})[source.prompt_log.name] = source
        jobs = []
        for prompt_set, sources in by_set.items():
            collection = next(iter(sources.values())).collection
            writer = registry.writer_info(collection.settings.prompts, collection.own_writer)
            kind = WritePromptsOnGpu if writer.runs_model else WritePrompts
            job = kind(prompt_set, collection.settings.prompts, collection.own_writer, [])
            shown = registry.shows_videos(job.settings, writer)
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
        most = registry.EXEMPLARS * registry.ATTEMPTS
        clips = self.selector.real_clips("train", source.name)[:most] if shown else []
        exemplars = {clip.sha256: self.workspace.survey.path(clip) for clip in clips}  # By hash, which is a fair draw.
        awaited = 0 < count <= prompts_for(self.missing.get(source, []))
        description = self.workspace.manifest.descriptions.get(source.name, "")
        own_prompts = self.workspace.own_prompts(source.collection.settings.prompts.file).get(source.name, [])
        return ClassPrompts(
            source.name,
            source.prompt_log.name,
            count,
            exemplars,
            source.corrected,
            awaited,
            description,
            self.selector.taken_for(source.name),
            own_prompts,
        )


def _is_costly(collection: Collection, machine: Machine) -> bool:
    if collection.is_pool:
        return False
    return machine.has_gpu or not backend_of(collection.settings.generator, collection.own_generator).is_free


def _clip_job(work: Mapping[ClassClips, list[str]]) -> Generate:
    collection = next(iter(work)).collection
    parts = [Part(source.name, source.clip_dir.name, ids) for source, ids in work.items()]
    return Generate(
        collection.prompt_set, collection.name, parts, collection.settings.generator, collection.own_generator
    )
