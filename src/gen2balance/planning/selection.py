"""Which generated clips each class takes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

from gen2balance.config import Settings
from gen2balance.data.groups import fill
from gen2balance.data.manifest import Clip
from gen2balance.errors import UserError
from gen2balance.names import digest, slug
from gen2balance.plugins import Plugin
from gen2balance.prompts.corrections import correction
from gen2balance.prompts.log import PromptLog
from gen2balance.prompts.writer import Profile
from gen2balance.store import ClipDir
from gen2balance.synthesis.generators import POOL, collection, recipe_of
from gen2balance.synthesis.recipe import Recipe, prompt_set
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.links import PROFILES


@dataclass(frozen=True, eq=False)
class Collection:
    """The clips of one recipe and one prompt set, with the settings and the code that make more of them."""

    name: str
    prompt_set: str
    settings: Settings
    recipe: Recipe
    own_generator: Plugin | None
    own_writer: Plugin | None

    @property
    def is_pool(self) -> bool:
        return self.recipe.backend == POOL


@dataclass(frozen=True, eq=False)
class ClassClips:
    """One class's list of clips in one collection, whether they are made or not."""

    name: str
    collection: Collection
    clip_dir: ClipDir
    prompt_log: PromptLog
    corrected: Profile | None
    pool: dict[str, Clip]

    @cached_property
    def made(self) -> set[str]:
        return self.clip_dir.made()

    def first(self, count: int) -> list[str]:
        return list(islice(self.pool, count)) if self.collection.is_pool else self.clip_dir.first(count)


@dataclass(frozen=True, eq=False)
class Selection:
    """The clips that a row takes of one class. Those beyond `needed` stand in for any that are dropped."""

    source: ClassClips
    needed: int
    ids: list[str]

    @cached_property
    def key(self) -> str:
        return digest([str(self.source.clip_dir), self.needed, " ".join(self.ids)])


def with_spares(needed: int, settings: Settings) -> int:
    return needed + math.ceil(needed * settings.filter.refill - 1e-9)


def missing_clips(selections: Iterable[Selection]) -> dict[ClassClips, list[str]]:
    """The selected clips that are not made, each once and in order of their ids."""
    missing: dict[ClassClips, set[str]] = {}
    for selection in dict.fromkeys(selections):
        missing.setdefault(selection.source, set()).update(selection.ids)
    return {source: sorted(unmade) for source, ids in missing.items() if (unmade := ids - source.made)}


class Selector:
    """Gives the same object for the same clips, so that each class is listed and hashed once for all rows."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.manifest = workspace.manifest
        self.by_folder: dict[str, ClassClips] = {}
        self._collections: dict[str, Collection] = {}
        self._class_clips = cache(self._open_class)
        self._select = cache(lambda source, needed, count: Selection(source, needed, source.first(count)))

    @cached_property
    def _real(self) -> dict[tuple[str, str], list[Clip]]:
        clips: dict[tuple[str, str], list[Clip]] = {}
        for clip in self.manifest.split("train") + self.manifest.split("pool"):
            clips.setdefault((clip.split, clip.label), []).append(clip)
        return clips

    def real_clips(self, split: str, name: str) -> list[Clip]:
        """A class's training or pool videos, in order of their hashes."""
        return self._real.get((split, name), [])

    def fill(self, settings: Settings, names: Iterable[str] | None = None) -> dict[str, Selection]:
        """The clips that bring each class, or each one named, up to B."""
        lacking = fill(self.manifest.counts, settings.B)
        source = self._collection(settings)
        return {
            name: self._select(self._class_clips(source, name), lacking[name], with_spares(lacking[name], settings))
            for name in (lacking if names is None else names)
        }

    def _collection(self, settings: Settings) -> Collection:
        if settings.generator.backend == POOL and not settings.generator.pool:
            raise UserError("generator.backend is pool, so set generator.pool to a folder of class folders.")
        name = collection(settings.dataset.name, settings.prompts, settings.generator)
        if name not in self._collections:
            self._collections[name] = Collection(
                name,
                prompt_set(settings.dataset.name, settings.prompts),
                settings,
                recipe_of(settings.generator),
                self.workspace.own_generator(settings),
                self.workspace.own_writer(settings),
            )
        return self._collections[name]

    def _open_class(self, source: Collection, name: str) -> ClassClips:
        store = self.workspace.store
        folder = slug(name)
        profile = None
        pool = {}
        if source.is_pool:
            pool = {clip.sha256[:16]: clip for clip in self.real_clips("pool", name)}
        elif corrected := correction(self.workspace.root / PROFILES / source.prompt_set / f"{folder}.yaml"):
            fingerprint, profile = corrected
            folder = f"{folder}.{fingerprint}"
        clip_dir = ClipDir(store, source.name, folder)
        clips = ClassClips(name, source, clip_dir, PromptLog(store, source.prompt_set, folder), profile, pool)
        self.by_folder[str(clip_dir)] = clips
        return clips
