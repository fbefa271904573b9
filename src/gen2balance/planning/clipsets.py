"""The sets of clips that stages, tests and scores read."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from itertools import cycle, groupby, islice

from gen2balance.config import Cache, Settings
from gen2balance.data.manifest import Manifest
from gen2balance.features.layout import views_for
from gen2balance.jobs.clips import ClipSet, GeneratedClips, RealClips
from gen2balance.names import clip_uid, digest, identity
from gen2balance.planning.selection import ClassClips, Selection
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.judgements import Judgements


def _joined(first: ClipSet, second: ClipSet) -> ClipSet:
    key = digest([first.key, second.key])
    return ClipSet(key, first.real + second.real, first.generated + second.generated, first.splits + second.splits)


class ClipSets:
    """Numbers the classes, and builds sets of their clips. A class's label is its place among the sorted names."""

    def __init__(self, workspace: Workspace, manifest: Manifest | None = None, *, described: bool = False) -> None:
        """A `manifest` splits the workspace's clips another way: for a further fold, or for the final fit."""
        self.workspace = workspace
        self.manifest = manifest or workspace.manifest
        counts = self.manifest.all_counts if described else self.manifest.counts
        self.classes = sorted(counts, key=identity)
        self.labels = {name: label for label, name in enumerate(self.classes)}
        self.counts = [counts[name] for name in self.classes]
        self.real = cache(self._real)

    @cached_property
    def with_described(self) -> "ClipSets":
        """With the classes that have a description and no real clip, which only a frozen row can learn."""
        is_same = len(self.classes) == len(self.manifest.all_counts)
        return self if is_same else ClipSets(self.workspace, self.manifest, described=True)

    @cached_property
    def unstored_verdicts(self) -> dict[str, dict[str, str]]:
        """By COLLECTION/CLASS and id, the verdicts on clips that the store does not know."""
        found: dict[str, dict[str, str]] = {}
        for name, verdict in Judgements(self.workspace).unstored_verdicts().items():
            folder, _, clip = name.rpartition("/")
            found.setdefault(folder, {})[clip] = verdict
        return found

    def _judged(self, source: ClassClips, verdict: str) -> set[str]:
        verdicts = source.verdicts | self.unstored_verdicts.get(str(source.clip_dir), {})
        return {clip for clip, said in verdicts.items() if said == verdict}

    def _real(self, split: str, cache: Cache) -> ClipSet:
        known = (clip for clip in self.manifest.split(split) if clip.label in self.labels)
        clips = sorted(known, key=lambda clip: self.labels[clip.label])
        if split == "full":
            clips = [clip for clip in clips if clip.uid not in self.manifest.barred]
        groups = []
        for name, members in groupby(clips, lambda clip: clip.label):
            own = list(members)
            uids = [clip.uid for clip in own]
            paths = list(map(self.workspace.survey.path, own))
            groups.append(RealClips(self.labels[name], uids, paths, views_for(len(own), cache)))
        contents = [(self.labels[clip.label], clip.sha256) for clip in clips]
        return ClipSet(digest([list(map(identity, self.classes)), contents]), groups, splits=(split,))

    def generated(self, selections: Mapping[str, Selection], cache: Cache, *, with_rejected: bool = False) -> ClipSet:
        groups = []
        keys = []
        for label, name in enumerate(self.classes):
            selection = selections.get(name)
            if not selection or not selection.needed:
                continue
            clip_dir = selection.source.clip_dir
            rejected = None if with_rejected else self._judged(selection.source, "reject") | self.manifest.barred
            kept = replace(selection, ids=[c for c in selection.ids if c not in rejected]) if rejected else selection
            if selection.ids:
                keys.append((label, kept.key))
            views = views_for(self.counts[label] + selection.needed, cache)
            groups.append(
                GeneratedClips(label, clip_dir.collection, clip_dir.name, kept.ids, views, selection.needed, kept.paths)
            )
        return ClipSet(digest(keys), [], groups)

    def accepted(self, selections: Iterable[Selection]) -> list[str]:
        """The uids of those clips that a person accepted."""
        return sorted(
            clip_uid(str(selection.source.clip_dir), clip)
            for selection in selections
            for clip in self._judged(selection.source, "accept").intersection(selection.ids)
        )

    def for_stage(self, data: str, settings: Settings, selections: Mapping[str, Selection]) -> ClipSet:
        if data == "full":
            return self.real("full", settings.cache)
        real = self.real("train", settings.cache)
        if data == "real":
            return real
        if data == "repeated":
            return _joined(real, self._repeats(real, self.manifest.lacking(settings)))
        made = self.generated(selections, settings.cache)
        if data == "generated":
            return made
        return _joined(real, made) if made.generated else real

    def _repeats(self, real: ClipSet, lacking: Mapping[str, int]) -> ClipSet:
        groups = []
        for clips in real.real:
            count = lacking[self.classes[clips.label]]
            uids = list(islice(cycle(clips.uids), count))
            paths = list(islice(cycle(clips.paths), count))
            groups.append(replace(clips, uids=uids, paths=paths))
        return ClipSet(digest([lacking[name] for name in self.classes]), groups)

    def halves(self, selections: Mapping[str, Selection], cache: Cache) -> tuple[ClipSet, ClipSet, ClipSet]:
        """Generated clips and two disjoint sets of test clips, all equal in size class by class."""
        tests = {self.classes[clips.label]: clips for clips in self.real("test", cache).real}
        sizes = {name: min(len(tests[name].uids) // 2, own.needed) for name, own in selections.items() if name in tests}
        made = {
            name: Selection(selections[name].source, size, selections[name].ids[:size]) for name, size in sizes.items()
        }

        def half(number: int) -> ClipSet:
            parts = {name: slice(number * size, (number + 1) * size) for name, size in sizes.items()}
            groups = [
                replace(tests[n], uids=tests[n].uids[part], paths=tests[n].paths[part]) for n, part in parts.items()
            ]
            return ClipSet(
                digest([(uid, clips.label) for clips in groups for uid in clips.uids]), groups, splits=("test",)
            )

        return self.generated(made, cache, with_rejected=True), half(0), half(1)
