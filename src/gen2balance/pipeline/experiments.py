"""Turns a row into keyed stages, tests and scores. Rows that need the same one share it unasked."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from gen2balance.config import Method, Settings, Stage
from gen2balance.errors import UserError
from gen2balance.files import digest, read_text
from gen2balance.pipeline import keys
from gen2balance.pipeline.clipsets import ClipSet, ClipSets
from gen2balance.pipeline.supply import Lot, Supply
from gen2balance.pipeline.tables import Row
from gen2balance.training.methods import LOSSES, METHODS, scheduled


@dataclass(frozen=True, eq=False)
class Score:
    key: str
    question: str
    """A method of Scorer."""
    settings: Settings
    encoders: dict[str, str]
    clips: dict[str, ClipSet]
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Run:
    key: str
    parent: "Run | None"
    depth: int
    stage: Stage
    seed: int
    settings: Settings
    clips: ClipSet
    scores: dict[str, Score]
    accepted: list[str]
    own_loss: str | None


@dataclass(frozen=True, eq=False)
class Test:
    key: str
    run: Run
    clips: ClipSet
    method: Method


@dataclass(frozen=True, eq=False)
class Experiment:
    row: Row
    settings: Settings
    lots: dict[str, Lot]
    tests: list[Test]
    """One for each seed."""
    scores: list[Score] = field(default_factory=list)


class Designer:
    def __init__(self, supply: Supply) -> None:
        self.supply, self.workspace, self.sets = supply, supply.workspace, ClipSets(supply.workspace)

    def _changed(self, settings: Settings, overrides: dict[str, Any]) -> Settings:
        changed = self.workspace.anchored(settings.changed(overrides)) if overrides else settings
        fixed = attrgetter("dataset", "store", "generator.pool")
        if fixed(changed) != fixed(settings):
            raise UserError(
                "A row cannot change `dataset`, `store` or `generator.pool`. Use another workspace for other data."
            )
        return changed

    def settings(self, row: Row) -> Settings:
        return self._changed(self.workspace.settings, row.set)

    @staticmethod
    def method(row: Row, settings: Settings) -> Method:
        methods = METHODS | settings.methods
        if row.method not in methods:
            raise UserError(f"Row {row.name} asks for the method `{row.method}`. The methods are {', '.join(methods)}.")
        return methods[row.method]

    def lots(self, row: Row) -> dict[str, Lot]:
        settings = self.settings(row)
        if not any(stage.data in ("filled", "generated") for stage in self.method(row, settings).stages):
            return {}
        return self.supply.lots(settings) | self.supply.lots(self._changed(settings, row.borrow), row.focus)

    def held_back(self, row: Row) -> dict[str, Lot]:
        """The clips that follow those trained on, in the classes that get any."""
        if row.test != "generated":
            return {}
        count = self.settings(row).studies.held_back
        lots = {
            n: Lot(lot.line, 0, lot.line.first(len(lot.ids) + count)[len(lot.ids) :])
            for n, lot in self.lots(row).items()
            if lot.needed
        }
        if not (lots := {name: Lot(lot.line, len(lot.ids), lot.ids) for name, lot in lots.items() if lot.ids}):
            raise UserError("There is no generated clip to hold back: raise B, or enlarge the pool.")
        return lots

    def experiment(self, row: Row) -> Experiment:
        settings, lots = self.settings(row), self.lots(row)
        method, held = self.method(row, settings), self.held_back(row)
        clips = self.sets.generated(held, settings.cache) if held else self.sets.real("test", settings.cache)
        tests = []
        for seed in settings.seeds:
            run = self._run(None, method.stages[0], seed, settings, lots)
            for stage in method.stages[1:]:
                run = self._run(run, stage, seed, settings, lots)
            how = [settings.evaluation.model_dump(), method.adjust, method.tau]
            tests.append(Test(digest([keys.code("evaluation"), run.key, clips.key, how]), run, clips, method))
        scores = []
        if row.measured:
            made, reference, control = self.sets.halves({name: lots[name] for name in row.focus}, settings.cache)
            if len(reference.examples()) >= 2:
                encoders = ["i3d" if settings.scoring.i3d else "image_model", self._reader(settings)]
                scores.append(
                    self.score(
                        "distance", settings, encoders, {"made": made, "reference": reference, "control": control}
                    )
                )
        return Experiment(row, settings, lots, tests, scores)

    @staticmethod
    def _reader(settings: Settings) -> str:
        return "viclip" if settings.scoring.viclip else "text_model"

    def score(
        self, question: str, settings: Settings, encoders: list[str], clips: dict[str, ClipSet], **options: Any
    ) -> Score:
        named = keys.encoders(self.workspace, settings, encoders)
        key = digest(
            [question, named, self.sets.classes, {name: clip_set.key for name, clip_set in clips.items()}, options]
        )
        return Score(key, question, settings, named, clips, options)

    def quality(self, settings: Settings, lots: dict[str, Lot]) -> Score:
        clips = {
            "made": self.sets.generated(lots, settings.cache, rejected=True),
            "real": self.sets.real("train", settings.cache),
        }
        weight = settings.filter.text_weight
        return self.score(
            "quality", settings, ["image_model", *(["text_model"] if weight else [])], clips, text_weight=weight
        )

    def leaks(self) -> Score:
        settings = self.workspace.settings
        made = self.sets.generated(self.supply.lots(settings), settings.cache)
        if not made.lots:
            raise UserError("No class is below B, so there are no generated clips to check.")
        real = {name: self.sets.real(split, settings.cache) for name, split in (("real", "train"), ("test", "test"))}
        return self.score("leaks", settings, ["image_model"], {"made": made, **real})

    def _run(self, parent: Run | None, stage: Stage, seed: int, settings: Settings, lots: dict[str, Lot]) -> Run:
        stage = scheduled(stage, settings.train)
        if stage.data == "full" and not settings.dataset.full:
            raise UserError("A stage trains on the full data, so set dataset.full.")
        clips, scores, accepted = self.sets.for_stage(stage.data, settings, lots), {}, []
        if clips.lots and settings.filter.action != "none":
            scores["quality"], accepted = self.quality(settings, lots), self.sets.accepted(clips.lots)
        if clips.lots and stage.doubt:
            made = self.sets.generated(lots, settings.cache, rejected=True)
            scores["doubt"] = self.score("doubt", settings, [self._reader(settings)], {"made": made})
        own_loss = self._own_loss(stage.loss)
        key = digest(
            [
                keys.training(self.workspace, settings),
                parent and parent.key,
                stage.model_dump(exclude={"data"}),
                own_loss and keys.source_key(own_loss),
                [seed, clips.key, self.sets.counts],
                {name: score.key for name, score in scores.items()},
                "quality" in scores and [settings.filter.action, settings.filter.threshold, accepted],
            ]
        )
        return Run(
            key, parent, parent.depth + 1 if parent else 0, stage, seed, settings, clips, scores, accepted, own_loss
        )

    def _own_loss(self, loss: str) -> str | None:
        if loss in LOSSES:
            return None
        file, _, function = loss.rpartition(":")
        if not function.isidentifier() or not (self.workspace.root / file).is_file():
            raise UserError(
                f"The loss `{loss}` is not one of {', '.join(LOSSES)}, nor FILE.py:FUNCTION in the workspace."
            )
        return read_text(self.workspace.root / file)
