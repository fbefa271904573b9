"""Which generated clips each class takes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

from gen2balance.clipdir import ClipDir
from gen2balance.config import Settings
from gen2balance.data.groups import level
from gen2balance.data.manifest import Clip
from gen2balance.errors import UserError
from gen2balance.names import digest
from gen2balance.plugins import Plugin
from gen2balance.prompts import corrections
from gen2balance.prompts.log import PromptLog
from gen2balance.prompts.writer import Profile
from gen2balance.synthesis import weights
from gen2balance.synthesis.generators import POOL, collection, recipe_of
from gen2balance.synthesis.recipe import Recipe, prompt_set
from gen2balance.synthesis.rounds import RoundLog
from gen2balance.workspace import judgements
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.renames import check_renames, folder_of


@dataclass(frozen=True, eq=False)
class Collection:
    """The clips of one recipe and one prompt set, with the settings and the code that make more of them."""

    name: str
    prompt_set: str
    settings: Settings
    recipe: Recipe
    own_generator: Plugin | None
    own_writer: Plugin | None
    sole_weights: str | None
    """If clones made the collection with different weights, the name of those whose clips are used."""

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
    pool: dict[str, str]
    """The id and path of each video, if the collection is a pool."""
    pool_is_here: bool
    """A pool is read where it is. Without it, there are only the copies that were published."""

    @cached_property
    def made(self) -> set[str]:
        return set(self.pool) if self.pool_is_here else self.clip_dir.made()

    @cached_property
    def verdicts(self) -> dict[str, str]:
        return judgements.stored_verdicts(self.clip_dir)

    def path(self, clip: str) -> str:
        return self.pool[clip] if self.pool_is_here else str(self.clip_dir.path(clip))

    def first(self, count: int) -> list[str]:
        if self.collection.is_pool:
            return list(islice(self.pool, count))
        return self.clip_dir.first(count, self.collection.sole_weights)


@dataclass(frozen=True, eq=False)
class Selection:
    """The clips that a row takes of one class. Those beyond `needed` stand in for any that are dropped."""

    source: ClassClips
    needed: int
    ids: list[str]

    @property
    def paths(self) -> dict[str, str]:
        """Those of its clips that are read from a pool."""
        return {clip: self.source.pool[clip] for clip in self.ids} if self.source.pool_is_here else {}

    @cached_property
    def key(self) -> str:
        return digest([str(self.source.clip_dir), self.needed, " ".join(self.ids)])


def with_spares(needed: int, settings: Settings) -> int:
    return needed + math.ceil(needed * settings.filter.refill - 1e-9)


def by_source(selections: Iterable[Selection]) -> dict[ClassClips, set[str]]:
    clips: dict[ClassClips, set[str]] = {}
    for selection in dict.fromkeys(selections):
        clips.setdefault(selection.source, set()).update(selection.ids)
    return clips


def missing_clips(selections: Iterable[Selection]) -> dict[ClassClips, list[str]]:
    """The selected clips that are not made, each once and in order of their ids."""
    return {source: sorted(unmade) for source, ids in by_source(selections).items() if (unmade := ids - source.made)}


def _unkeyed(settings: Settings) -> dict[str, dict[str, object]]:
    """For a prompt set and for a collection, the settings that shape its content but are not in its name."""
    dataset = settings.dataset.name
    prompts = settings.prompts.model_dump(include={"writer", "model", "options", "file"})
    recipe = recipe_of(settings.generator)
    generator = {"seed": settings.generator.seed, "model": recipe.model, "lora": recipe.lora, "backend": recipe.backend}
    if recipe.is_turbo:
        generator |= {"turbo_model": generator.pop("model"), "tiny_decoder": recipe.tiny_decoder}
    return {
        prompt_set(dataset, settings.prompts): {f"prompts.{key}": value for key, value in prompts.items()},
        collection(dataset, settings.prompts, settings.generator): {f"generator.{k}": v for k, v in generator.items()},
    }


class Selector:
    """Gives the same object for the same clips, so that each class is listed and hashed once for all rows."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.manifest = workspace.manifest
        check_renames(workspace)
        self._shaped_by = _unkeyed(workspace.settings)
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

    @cached_property
    def rounds(self) -> RoundLog:
        """Those of the workspace's own generator. A row with another takes as many clips of each class."""
        return RoundLog(self.workspace.store, self._collection(self.workspace.settings).name)

    def fill(
        self, settings: Settings, names: Iterable[str] | None = None, *, at_most: bool = False
    ) -> dict[str, Selection]:
        """The clips of each class, or of each one named: up to its target, or as the rounds of a budget chose.

        `at_most` also shares out what is left of a budget, evenly, to price it.
        """
        lacking = self.manifest.lacking(settings)
        if settings.fill.budget is None:
            counts = {name: with_spares(count, settings) for name, count in lacking.items()}
        else:
            counts = self._bought(settings.fill.budget, lacking, at_most=at_most)
        source = self._collection(settings)
        found = {}
        for name in self.manifest.counts if names is None else names:
            clips = self._class_clips(source, name)
            count = min(counts[name], len(clips.pool)) if source.is_pool else counts[name]
            found[name] = self._select(clips, min(lacking[name], count), count)
        return found

    def _bought(self, budget: int, lacking: dict[str, int], *, at_most: bool) -> dict[str, int]:
        if budget > (self.workspace.settings.fill.budget or 0):
            raise UserError(
                "A row's fill.budget cannot exceed that of params.yaml, since it takes the first of those clips."
            )
        bought = self.rounds.bought(budget)
        dropped = {folder: count for own in self.rounds.rounds for folder, count in own.dropped.items()}
        folders = {name: folder_of(self.workspace, name) for name in lacking}
        counts = {name: min(bought[folder], lacking[name] + dropped.get(folder, 0)) for name, folder in folders.items()}
        if at_most:
            sizes = {name: count + counts[name] for name, count in self.manifest.all_counts.items()}
            more = level(sizes, {name: lacking[name] - counts[name] for name in counts}, budget - bought.total())
            counts = {name: count + more[name] for name, count in counts.items()}
        return counts

    def taken_for(self, name: str) -> list[str]:
        """The classes that this one was mistaken for, when a round last gave it clips."""
        folder = folder_of(self.workspace, name)
        rounds = self.rounds.rounds if self.workspace.settings.fill.budget else []
        return next((own.taken_for[folder] for own in reversed(rounds) if folder in own.taken_for), [])

    def _collection(self, settings: Settings) -> Collection:
        if settings.generator.backend == POOL and not settings.generator.pool:
            raise UserError("generator.backend is pool, so set generator.pool to class folders or a list file.")
        name = collection(settings.dataset.name, settings.prompts, settings.generator)
        if settings.generator.backend != POOL:
            self._check_distinct(settings)
        if name not in self._collections:
            made_with = weights.recorded(self.workspace.store, name)
            self._collections[name] = Collection(
                name,
                prompt_set(settings.dataset.name, settings.prompts),
                settings,
                recipe_of(settings.generator),
                self.workspace.own_generator(settings),
                self.workspace.own_writer(settings),
                made_with[0] if len(made_with) > 1 else None,
            )
        return self._collections[name]

    def _check_distinct(self, settings: Settings) -> None:
        """A row that changed only such a setting would get its neighbour's clips, and silently equal it."""
        for name, values in _unkeyed(settings).items():
            for key, value in self._shaped_by.setdefault(name, values).items():
                if values[key] != value:
                    raise UserError(
                        f"A row sets {key} to {values[key]} and not {value}, but would still use {name}, since that "
                        f"setting is not in its name. Give the row a {key.partition('.')[0]}.label of its own too."
                    )

    def _open_class(self, source: Collection, name: str) -> ClassClips:
        store = self.workspace.store
        survey = self.workspace.survey
        folder = folder_of(self.workspace, name)
        corrected = (
            None if source.is_pool else judgements.stored_correction(PromptLog(store, source.prompt_set, folder))
        )
        if corrected:
            folder = f"{folder}.{corrections.fingerprint(corrected)}"
        videos = self.real_clips("pool", name) if source.is_pool else []
        clips = ClassClips(
            name,
            source,
            ClipDir(store, source.name, folder),
            PromptLog(store, source.prompt_set, folder),
            corrected,
            pool={clip.uid: survey.path(clip) for clip in videos},
            pool_is_here=source.is_pool and "pool" not in survey.absent,
        )
        self.by_folder[str(clips.clip_dir)] = clips
        return clips
