"""Which generated clips each class takes, and the jobs for those that are missing."""

import hashlib
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

from gen2balance import hub
from gen2balance.config import Settings
from gen2balance.data.groups import fill
from gen2balance.data.manifest import Clip
from gen2balance.errors import UserError
from gen2balance.files import digest, slug
from gen2balance.pipeline import sharing
from gen2balance.pipeline.jobs import Board, Job
from gen2balance.pipeline.workspace import Workspace
from gen2balance.prompts import compose
from gen2balance.prompts.book import Book, correction
from gen2balance.prompts.writer import Profile
from gen2balance.store import Shelf, Store
from gen2balance.synthesis import rules
from gen2balance.synthesis.recipe import Recipe, collection, projected_seconds, prompt_set, recipe_of

LOAD_SECONDS = 900
"""Set aside in each job for loading and compiling a large model."""


@dataclass(eq=False)
class Line:
    """One class's list of clips in one collection, and what this run wants of it."""

    name: str
    settings: Settings
    recipe: Recipe
    shelf: Shelf
    book: Book
    corrected: Profile | None
    pool: dict[str, Clip]
    wanted: dict[str, Job | None] = field(default_factory=dict)
    """Missing clips, and the job that makes each."""
    lots: dict[tuple[int, int], "Lot"] = field(default_factory=dict)

    @cached_property
    def made(self) -> set[str]:
        return self.shelf.made()

    @property
    def pooled(self) -> bool:
        return self.recipe.backend == "pool"

    def first(self, count: int) -> list[str]:
        return list(islice(self.pool if self.pooled else self.shelf.order(), count))

    def lot(self, needed: int, count: int) -> "Lot":
        """Rows that take the same clips share one lot, so it is listed and hashed once."""
        if (needed, count) not in self.lots:
            self.lots[needed, count] = Lot(self, needed, self.first(count))
        return self.lots[needed, count]


@dataclass(frozen=True)
class Lot:
    """The clips that a row takes from a line. Those beyond `needed` stand in for any that are dropped."""

    line: Line
    needed: int
    ids: list[str]

    @cached_property
    def missing(self) -> list[str]:
        return [clip for clip in self.ids if clip not in self.line.made]

    @cached_property
    def key(self) -> str:
        return digest([str(self.line.shelf), self.needed, " ".join(self.ids)])


def with_spares(needed: int, settings: Settings) -> int:
    return needed + math.ceil(needed * settings.filter.refill - 1e-9)


def uid(shelf: Shelf, clip: str) -> str:
    """A pool clip's id is its content's hash already."""
    return clip if len(clip) == 16 and "-" not in clip else hashlib.sha256(f"{shelf}/{clip}".encode()).hexdigest()[:16]


def seconds_per_clip(store: Store, collection: str, recipe: Recipe) -> tuple[float, str]:
    """The time for a clip, and where that figure comes from."""
    timed: list[dict[str, Any]] = []
    for shelf in store.shelves(collection):
        if any(clip.isdecimal() for clip in shelf.made()):
            timed += [records[-1] for records in shelf.records().values() if "seconds" in records[-1]]
        if len(timed) >= 200:
            break
    if not timed:
        return projected_seconds(recipe), "projected from the paper's H100 time"
    hardware = max(timed, key=lambda record: record["time"])["hardware"]
    seconds = [record["seconds"] for record in timed if record["hardware"] == hardware]
    return statistics.median(seconds), f"measured here on {len(seconds)} clips ({hardware})"


class Supply:
    def __init__(self, workspace: Workspace, board: Board, job_minutes: float) -> None:
        self.workspace, self.board, self.job_minutes = workspace, board, job_minutes
        self.manifest, self.store = workspace.manifest, workspace.store
        self.lines: dict[tuple[str, str], Line] = {}
        self.orders: dict[str, dict[str, tuple[Line, int]]] = {}
        """For each prompt set, the books to extend and their new lengths."""
        self.speed = cache(lambda collection, recipe: seconds_per_clip(self.store, collection, recipe))

    @cached_property
    def _ledger(self) -> sharing.Counts:
        return sharing.read_ledger(self.workspace)

    @cached_property
    def _clips(self) -> dict[tuple[str, str], list[Clip]]:
        clips: dict[tuple[str, str], list[Clip]] = {}
        for clip in self.manifest.split("train") + self.manifest.split("pool"):
            clips.setdefault((clip.split, clip.label), []).append(clip)
        return clips

    def lots(self, settings: Settings, names: Iterable[str] | None = None) -> dict[str, Lot]:
        lacking, lots = fill(self.manifest.counts, settings.B), {}
        recipe, dataset = recipe_of(settings.generator), settings.dataset.name
        if recipe.backend == "pool" and not settings.generator.pool:
            raise UserError("generator.backend is pool, so set generator.pool to a folder of class folders.")
        shelves = collection(dataset, settings.prompts, settings.generator)
        for name in lacking if names is None else names:
            if (shelves, name) not in self.lines:
                self.lines[shelves, name] = self._line(name, settings, recipe, shelves)
            lots[name] = self.lines[shelves, name].lot(lacking[name], with_spares(lacking[name], settings))
        return lots

    def _line(self, name: str, settings: Settings, recipe: Recipe, shelves: str) -> Line:
        books = prompt_set(settings.dataset.name, settings.prompts)
        pooled, tag = recipe.backend == "pool", slug(name)
        corrected = None if pooled else correction(self.workspace.root / sharing.PROFILES / books / f"{tag}.yaml")
        tag = f"{tag}.{corrected[0]}" if corrected else tag
        pool = {clip.sha256[:16]: clip for clip in self._clips.get(("pool", name), ())} if pooled else {}
        shelf, book = Shelf(self.store, shelves, tag), Book(self.store, books, tag)
        return Line(name, settings, recipe, shelf, book, corrected and corrected[1], pool)

    def want(self, lots: Iterable[Lot]) -> None:
        """Saying this for every row first lets one job serve them all."""
        for lot in lots:
            lot.line.wanted = dict.fromkeys(lot.missing) | lot.line.wanted

    def clip_jobs(self, lot: Lot) -> list[Job]:
        line, missing = lot.line, lot.missing
        if line.pooled and len(lot.ids) < lot.needed:
            self.board.block(
                f"The pool has {len(lot.ids)} clips of {line.name}, and B needs {lot.needed}. Add clips, or lower B to "
                f"{len(lot.ids) + self.manifest.counts[line.name]}."
            )
        if not missing:
            return []
        self.want([lot])
        if open_ids := sorted(clip for clip, job in line.wanted.items() if job is None):
            needs = self._prerequisites(line, open_ids)
            seconds = self.speed(line.shelf.collection, line.recipe)[0]
            room = max(1, int((0.9 * 60 * self.job_minutes - LOAD_SECONDS) / max(seconds, 0.01)))
            chunks = math.ceil(len(open_ids) / room) if seconds >= 1 else 1
            for number in range(chunks):  # Equal chunks, so that none is too small to repay loading the model.
                ids = open_ids[number * len(open_ids) // chunks : (number + 1) * len(open_ids) // chunks]
                name = f"{line.shelf.name}.{digest([line.shelf.collection, ids], 8)}"
                job = self.board.add("generate", name, partial(self._recipe, line, ids), needs)
                line.wanted |= dict.fromkeys(ids, job)
        return list(dict.fromkeys(maker for clip in missing if (maker := line.wanted[clip])))

    def _prerequisites(self, line: Line, ids: list[str]) -> list[Job]:
        survey = self.workspace.survey
        if line.pooled:
            if "pool" in survey.absent:
                self.board.block(survey.absent["pool"])
            return []
        if len(line.made) < self._ledger["clips"].get(str(line.shelf), 0) or not all(map(str.isdecimal, ids)):
            self.board.block(f"Clips of {line.shelf.collection} that were made before are not here. {sharing.PULL}")
            return []
        if hub.is_local(line.recipe.model):
            try:
                rules.check(hub.locate(line.recipe.model), line.recipe)
            except UserError as error:
                self.board.block(str(error))
        return self.prompt_jobs(line, int(ids[-1]) + 1) + self.board.fetch(line.recipe.model, line.recipe.lora)

    def _recipe(self, line: Line, ids: list[str]) -> dict[str, Any]:
        shelf, book = line.shelf, line.book
        recipe = {"class": line.name, "shelf": [shelf.collection, shelf.name], "settings": line.settings.model_dump()}
        if line.pooled:
            return recipe | {"pool": {clip: self.workspace.survey.path(line.pool[clip]) for clip in ids}}
        return recipe | {"book": [book.prompt_set, book.name], "ids": ids}

    def prompt_jobs(self, line: Line, count: int) -> list[Job]:
        """One job writes for all the classes of a prompt set, so that they share a rate limit."""
        book, prompts = line.book, line.settings.prompts
        unprofiled = compose.has_profile(prompts) and not book.profile_path.exists()
        if line.pooled or (len(book) >= count and not unprofiled):
            return []
        if len(book) < self._ledger["prompts"].get(str(book), 0):
            self.board.block(f"Prompts of {book.prompt_set} that were written before are not here. {sharing.PULL}")
        self.board.permissions |= dict.fromkeys(compose.obstacles(prompts, profiles=unprofiled and not line.corrected))
        if unprofiled and not line.corrected and compose.watches(prompts) and "train" in self.workspace.survey.absent:
            self.board.block(self.workspace.survey.absent["train"])
        orders = self.orders.setdefault(book.prompt_set, {})
        orders[book.name] = line, max(count, orders.get(book.name, (line, 0))[1])

        def recipe() -> dict[str, Any]:
            return {
                "settings": line.settings.model_dump(),
                "orders": [self._order(*order) for order in orders.values()],
            }

        return [self.board.add("write_prompts", book.prompt_set, recipe)]

    def _order(self, line: Line, count: int) -> dict[str, Any]:
        shown = self._clips.get(("train", line.name), [])[: compose.EXEMPLARS]  # In order of their hashes: a fair draw.
        return {
            "class": line.name,
            "book": [line.book.prompt_set, line.book.name],
            "count": count,
            "exemplars": {clip.sha256: self.workspace.survey.path(clip) for clip in shown},
            "corrected": line.corrected and line.corrected.model_dump(),
        }

    def gpu_hours(self) -> float:
        """For the clips that have jobs."""
        busy = [(line, sum(map(bool, line.wanted.values()))) for line in self.lines.values()]
        return sum(count * self.speed(line.shelf.collection, line.recipe)[0] for line, count in busy if count) / 3600
