"""Named sets of clips. A set's key is known at once; its clips are listed only if a job needs them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import cycle, islice

from gen2balance.config import Cache, Settings
from gen2balance.data.groups import fill
from gen2balance.features.layout import Example, views_for
from gen2balance.files import digest, identity
from gen2balance.pipeline.supply import Lot, uid
from gen2balance.pipeline.workspace import Workspace
from gen2balance.scoring import verdicts

VERDICTS = "data/verdicts.csv"


@dataclass(frozen=True, eq=False)
class ClipSet:
    key: str
    examples: Callable[[], list[Example]]
    splits: tuple[str, ...] = ()
    """The real splits that it reads."""
    lots: list[Lot] = field(default_factory=list)

    def __add__(self, other: "ClipSet") -> "ClipSet":
        both = cache(lambda: self.examples() + other.examples())
        return ClipSet(digest([self.key, other.key]), both, self.splits + other.splits, self.lots + other.lots)


class ClipSets:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.manifest = workspace, workspace.manifest
        self.classes = sorted(self.manifest.counts, key=identity)
        self.labels = {name: label for label, name in enumerate(self.classes)}
        self.counts = [self.manifest.counts[name] for name in self.classes]
        self._sets: dict[tuple[str, Cache], ClipSet] = {}

    @cached_property
    def verdicts(self) -> dict[str, str]:
        return verdicts.read(self.workspace.root / VERDICTS)

    def real(self, split: str, views: Cache) -> ClipSet:
        if (split, views) not in self._sets:
            clips = sorted(self.manifest.split(split), key=lambda clip: self.labels[clip.label])

            @cache
            def examples() -> list[Example]:
                sizes, path = Counter(clip.label for clip in clips), self.workspace.survey.path
                return [
                    Example(c.sha256[:16], path(c), self.labels[c.label], views_for(sizes[c.label], views))
                    for c in clips
                ]

            key = digest([list(map(identity, self.classes)), [(self.labels[c.label], c.sha256) for c in clips]])
            self._sets[split, views] = ClipSet(key, examples, (split,))
        return self._sets[split, views]

    def generated(self, lots: Mapping[str, Lot], views: Cache, *, rejected: bool = False) -> ClipSet:
        """Without the clips that a person rejected, unless `rejected` is set."""
        kept = {name: lots[name] for name in self.classes if name in lots and lots[name].ids}
        if not rejected:
            kept = {name: self._unrejected(lot) for name, lot in kept.items()}
        key = digest([(self.labels[name], lot.key) for name, lot in kept.items()])

        @cache
        def examples() -> list[Example]:
            found = []
            for name, lot in kept.items():
                shelf, label = lot.line.shelf, self.labels[name]
                count, folder = views_for(self.counts[label] + lot.needed, views), str(shelf.folder)
                found += [Example(uid(shelf, clip), f"{folder}/{clip}.mp4", label, count, True) for clip in lot.ids]
            return found

        return self._sets.setdefault(
            (key, views), ClipSet(key, examples, (), [lot for lot in lots.values() if lot.needed])
        )

    @cached_property
    def _rejected(self) -> dict[str, set[str]]:
        shelves: dict[str, set[str]] = {}
        for name, verdict in self.verdicts.items():
            if verdict == "reject":
                shelf, _, clip = name.rpartition("/")
                shelves.setdefault(shelf, set()).add(clip)
        return shelves

    def _unrejected(self, lot: Lot) -> Lot:
        rejected = self._rejected.get(str(lot.line.shelf))
        return replace(lot, ids=[clip for clip in lot.ids if clip not in rejected]) if rejected else lot

    def accepted(self, lots: Iterable[Lot]) -> list[str]:
        pairs = ((lot.line.shelf, clip) for lot in lots for clip in lot.ids) if self.verdicts else ()
        return sorted(uid(shelf, clip) for shelf, clip in pairs if self.verdicts.get(f"{shelf}/{clip}") == "accept")

    def for_stage(self, data: str, settings: Settings, lots: Mapping[str, Lot]) -> ClipSet:
        if data == "full":
            return self.real("full", settings.cache)
        real = self.real("train", settings.cache)
        if data == "real":
            return real
        if data == "repeated":
            return real + self._repeats(real, fill(self.manifest.counts, settings.B))
        made = self.generated(lots, settings.cache)
        if data == "generated":
            return made
        return self._sets.setdefault(((both := real + made).key, settings.cache), both) if made.lots else real

    def _repeats(self, real: ClipSet, lacking: Mapping[str, int]) -> ClipSet:
        def examples() -> list[Example]:
            members: dict[int, list[Example]] = {}
            for example in real.examples():
                members.setdefault(example.label, []).append(example)
            return [e for label, own in members.items() for e in islice(cycle(own), lacking[self.classes[label]])]

        return ClipSet(digest([lacking[name] for name in self.classes]), examples)

    def halves(self, lots: Mapping[str, Lot], views: Cache) -> tuple[ClipSet, ClipSet, ClipSet]:
        """Generated clips and two disjoint sets of test clips, all equal in size class by class."""
        tests = self.real("test", views).examples()
        own = {name: [e for e in tests if e.label == self.labels[name]] for name in lots}
        sizes = {name: min(len(own[name]) // 2, lot.needed) for name, lot in lots.items()}
        made = {name: Lot(lots[name].line, n, lots[name].ids[:n]) for name, n in sizes.items()}
        first, second = ([e for name, n in sizes.items() for e in own[name][k * n : (k + 1) * n]] for k in (0, 1))
        reference = ClipSet(digest([(e.uid, e.label) for e in first]), lambda: first, ("test",))
        control = ClipSet(digest([(e.uid, e.label) for e in second]), lambda: second, ("test",))
        return self.generated(made, views, rejected=True), reference, control
