"""The jobs that fill one token cache for the stages that will train from it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gen2balance.errors import UserError
from gen2balance.features.backbones import likely_config
from gen2balance.features.layout import view_bytes
from gen2balance.features.packs import Packs
from gen2balance.jobs.base import JobId
from gen2balance.jobs.cache import CacheTokens
from gen2balance.jobs.clips import ClipSet, GeneratedClips, RealClips
from gen2balance.jobs.train import Train
from gen2balance.names import clip_uid, digest
from gen2balance.planning.generation import Generation
from gen2balance.planning.graph import JobGraph
from gen2balance.store import Store

VIEWS_PER_JOB = 10_000
Group = RealClips | GeneratedClips


def _groups(clips: ClipSet) -> list[Group]:
    return [*clips.real, *clips.generated]


def _names(group: Group) -> list[str]:
    return group.uids if isinstance(group, RealClips) else group.ids


def _owner(group: Group) -> str:
    """Groups with different owners share no clip. A real clip may be in several splits, so they all have one."""
    return "" if isinstance(group, RealClips) else group.folder


def _part(group: Group, places: Sequence[int]) -> Group:
    if isinstance(group, RealClips):
        return replace(group, uids=[group.uids[n] for n in places], paths=[group.paths[n] for n in places])
    return replace(group, ids=[group.ids[n] for n in places])


def _views(stage: Train) -> int:
    real = {uid: clips.views for clips in stage.clips.real for uid in clips.uids}
    return sum(real.values()) + sum(len(clips.ids) * clips.views for clips in stage.clips.generated)


class Caching:
    """Adds its jobs to the graph when it is made. The stages all have one `cache_key`."""

    def __init__(self, graph: JobGraph, generation: Generation, stages: Sequence[Train], store: Store) -> None:
        first = stages[0]
        self._packs = Packs(store.token_cache(first.cache_key))
        self._jobs: dict[str, list[JobId]] = {}
        self.problems: list[str] = []
        self.gigabytes = 0.0
        """The most that one of the stages needs."""
        distinct = {(stage.clips.key, stage.settings.cache): stage for stage in stages}.values()
        for stage in distinct:
            self._check_size(stage)
        lacking = self._lacking([group for stage in distinct for group in _groups(stage.clips)])
        for kind in (RealClips, GeneratedClips):  # Apart, so that real clips are cached while the others are made.
            for chunk in _chunks([group for group in lacking if isinstance(group, kind)]):
                real = [group for group in chunk if isinstance(group, RealClips)]
                generated = [group for group in chunk if isinstance(group, GeneratedClips)]
                clips = ClipSet(
                    digest([(_owner(group), group.views, " ".join(_names(group))) for group in chunk]), real, generated
                )
                needs = generation.makers(clips) + graph.fetch(first.settings.backbone.model)
                job = graph.add(CacheTokens(first.cache_key, first.settings, first.precision, clips), needs)
                for group in chunk:
                    self._jobs.setdefault(_owner(group), []).append(job)

    def jobs_for(self, clips: ClipSet) -> list[JobId]:
        owners = dict.fromkeys(_owner(group) for group in _groups(clips))
        return [job for owner in owners for job in self._jobs.get(owner, ())]

    def _check_size(self, stage: Train) -> None:
        settings = stage.settings
        try:
            gigabytes = _views(stage) * view_bytes(likely_config(settings.backbone), settings.cache) / 1e9
        except UserError as error:
            self.problems.append(str(error))
            return
        self.gigabytes = max(self.gigabytes, gigabytes)
        if gigabytes > settings.cache.disk_gb:
            self.problems.append(
                f"A row's cached views need {gigabytes:.3g} GB, over cache.disk_gb. Raise that, or lower "
                "cache.class_views or cache.tokens."
            )

    def _lacking(self, groups: list[Group]) -> list[Group]:
        """Each clip that lacks a view, once, with the most views that any stage wants of it."""
        seen: dict[str, set[str]] = {}
        lacking = []
        for group in sorted(groups, key=lambda group: -group.views):
            names = _names(group)
            taken = seen.setdefault(_owner(group), set())
            places = list({name: n for n, name in enumerate(names) if name not in taken}.values())
            taken.update(names)
            if not self._packs.is_empty:
                uids = names if isinstance(group, RealClips) else [clip_uid(group.folder, clip) for clip in names]
                places = [n for n in places if self._packs.missing(uids[n], group.views)]
            if places:
                lacking.append(_part(group, places))
        return sorted(lacking, key=lambda group: group.label)


def _chunks(groups: list[Group]) -> Iterator[list[Group]]:
    """Parts of about equal work, none much over VIEWS_PER_JOB."""
    total = sum(len(_names(group)) * group.views for group in groups)
    size = total / max(1, math.ceil(total / VIEWS_PER_JOB))
    chunk: list[Group] = []
    room = size
    for group in groups:
        start = 0
        while start < len(_names(group)):
            end = min(len(_names(group)), start + max(1, math.ceil(room / group.views)))
            chunk.append(_part(group, range(start, end)))
            room -= (end - start) * group.views
            start = end
            if room <= 0:
                yield chunk
                chunk = []
                room += size
    if chunk:
        yield chunk
