"""Turns a row into the jobs that it is made of, done or not. Rows that need the same job share it by its key."""

import copy
from dataclasses import replace
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

from gen2balance import plugins
from gen2balance.config import Method, Settings, Stage
from gen2balance.data.manifest import Manifest
from gen2balance.errors import UserError
from gen2balance.jobs.evaluate import Evaluate
from gen2balance.jobs.head import HeadInputs
from gen2balance.jobs.score import Distance, Entropies, Leaks, Quality, Score
from gen2balance.jobs.train import Train
from gen2balance.planning import tables
from gen2balance.planning.clipsets import ClipSets
from gen2balance.planning.cost import Prices
from gen2balance.planning.frozen import HEADS, NO_CLIPS, Frozen, HeadMethod
from gen2balance.planning.keys import Keys
from gen2balance.planning.machine import Machine, needs_gpu
from gen2balance.planning.runs import Experiment, HeadRun, Run
from gen2balance.planning.selection import Selection, Selector, missing_clips
from gen2balance.planning.tables import Row
from gen2balance.scoring.registry import Role, image_role, text_role
from gen2balance.training.losses import LOSSES
from gen2balance.training.methods import METHODS, scheduled
from gen2balance.workspace.folder import Workspace


class Experiments:
    """Every table and row of a workspace, each worked out when it is first asked for."""

    def __init__(self, workspace: Workspace, machine: Machine) -> None:
        self.workspace = workspace
        self.settings = workspace.settings
        self.machine = machine
        self.prices = Prices(workspace.store, machine)
        self.selector = Selector(workspace)
        self.clip_sets = ClipSets(workspace)
        self.keys = Keys(workspace, machine)
        self.frozen = Frozen(workspace, self.keys)
        self.table = cache(self._table)
        self.experiment = cache(self._experiment)

    @cached_property
    def lacking(self) -> dict[str, int]:
        return self.workspace.manifest.lacking(self.settings)

    def _table(self, name: str) -> tables.Table:
        table = tables.table(name, self.settings, self.workspace.manifest, self._writers)
        return replace(table, rows=[replace(row, absent=row.absent or self._obstacle(row)) for row in table.rows])

    def _obstacle(self, row: Row) -> str:
        """Why a frozen row is left out, so that the rows which cost nothing are built all the same."""
        if row.method == "zero-shot" and not self.frozen.reads_text(self._changed(self.settings, row.set)):
            return "none of `encoders` reads text"
        if row.method == "probe-filled" and not self.machine.has_gpu:
            settings = self._changed(self.settings, row.set)
            missing = missing_clips(
                self.selector.fill(settings, self.workspace.manifest.all_counts, at_most=True).values()
            )
            recorded = self.workspace.ledger.clips  # Those are to be pulled, and the plan says so.
            unmade = [own for own in missing if recorded.get(str(own.clip_dir), 0) <= len(own.made)]
            if any(needs_gpu(own.collection.recipe.model) for own in unmade):
                return "its clips are not made, and generating them needs a GPU, which this machine lacks"
        return ""

    def _writers(self) -> list[str]:
        """Who wrote, or will write, the prompts of the study's classes. An earlier writer's are kept."""
        classes = tables.study_classes(self.settings, self.workspace.manifest)
        writers = set()
        for selection in self.selector.fill(self.settings, classes).values():
            written = selection.source.prompt_log.prompts()[: len(selection.ids)]
            writers |= {prompt["writer"] for prompt in written}
            writers |= {self.settings.prompts.writer} if len(written) < len(selection.ids) else set()
        return sorted(writers) or [self.settings.prompts.writer]

    def rows(self, table: str) -> list[Row]:
        """Those that can be built."""
        every = self.table(table).rows
        rows = [row for row in every if not row.absent]
        if not rows:
            raise UserError(f"The table {table} has no row to build{f': {every[0].absent}' if every else ''}.")
        return rows

    def row(self, table: str, name: str) -> Row:
        rows = {row.name: row for row in self.table(table).rows}
        if name not in rows:
            raise UserError(f"The table {table} has no row `{name}`. Its rows are {', '.join(rows)}.")
        if rows[name].absent:
            raise UserError(f"Row {name} of {table} cannot be built: {rows[name].absent}.")
        return rows[name]

    def of_table(self, table: str) -> list[Experiment]:
        return [self.experiment(table, row.name) for row in self.rows(table)]

    def listed(self) -> list[Experiment]:
        """Every row of the tables that `tables` lists."""
        return [experiment for table in self.settings.tables for experiment in self.of_table(table)]

    def is_filled(self, row: Row) -> bool:
        return bool(self._selections(row))

    def listed_clips(self) -> list[Selection]:
        """The clips that those rows train or test on. This needs no model, and no real video."""
        rows = [row for table in self.settings.tables for row in self.rows(table)]
        by_class = [found for row in rows for found in (self._selections(row), self._held_back(row))]
        return [selection for found in by_class for selection in found.values()]

    def _changed(self, settings: Settings, overrides: dict[str, Any]) -> Settings:
        changed = self.workspace.resolved(settings.changed(overrides)) if overrides else settings
        fixed = attrgetter("dataset", "store", "generator.pool")
        if fixed(changed) != fixed(settings):
            raise UserError(
                "A row cannot change `dataset`, `store` or `generator.pool`. Use another workspace for other data."
            )
        return changed

    @staticmethod
    def _method(row: Row, settings: Settings) -> Method:
        methods = METHODS | settings.methods
        if row.method not in methods:
            raise UserError(
                f"Row {row.name} asks for the method `{row.method}`. The methods are {', '.join([*methods, *HEADS])}."
            )
        return methods[row.method]

    @staticmethod
    def _head_method(row: Row, settings: Settings) -> HeadMethod | None:
        return None if row.method in settings.methods else HEADS.get(row.method)

    def _selections(self, row: Row) -> dict[str, Selection]:
        settings = self._changed(self.settings, row.set)
        if head := self._head_method(row, settings):
            return self.selector.fill(settings, self.workspace.manifest.all_counts) if head.data == "filled" else {}
        if not any(stage.data in ("filled", "generated") for stage in self._method(row, settings).stages):
            return {}
        return self.selector.fill(settings) | self.selector.fill(self._changed(settings, row.borrow), row.focus)

    def _held_back(self, row: Row) -> dict[str, Selection]:
        """The clips that follow those trained on, in the classes that get any."""
        if row.test != "generated":
            return {}
        count = self._changed(self.settings, row.set).studies.held_back
        held = {}
        for name, trained in self._selections(row).items():
            ids = trained.source.first(len(trained.ids) + count)[len(trained.ids) :]
            if trained.needed and ids:
                held[name] = Selection(trained.source, len(ids), ids)
        if not held:
            raise UserError("There is no generated clip to hold back: raise B, or enlarge the pool.")
        return held

    @cached_property
    def further_splits(self) -> dict[int | None, ClipSets]:
        """The real clips as each further fold splits them, and under None as the final fit takes them."""
        manifest = self.workspace.manifest
        splits: dict[int | None, Manifest] = dict(enumerate(map(manifest.testing, manifest.folds[1:]), 1))
        if self.settings.dataset.final_fit and manifest.clips:
            splits[None] = self.workspace.survey.for_final_fit()
        return {fold: ClipSets(self.workspace, own) for fold, own in splits.items()}

    def _experiment(self, table: str, name: str) -> Experiment:
        """Further folds and the final fit take the first fold's generated clips, so they generate nothing."""
        found = self.on_one_split(table, name)
        for fold, clip_sets in {} if found.held_back else self.further_splits.items():
            other = copy.copy(self)
            other.clip_sets = clip_sets
            more = other.on_one_split(table, name)
            runs = [replace(run, fold=fold) for run in (more.runs[:1] if fold is None else more.runs)]
            found = replace(found, runs=found.runs + runs, scores=found.scores | more.scores)
        return found

    def on_one_split(self, table: str, name: str) -> Experiment:
        """A row's runs on the clips of `clip_sets`."""
        row = self.row(table, name)
        settings = self._changed(self.settings, row.set)
        selections = self._selections(row)
        if head := self._head_method(row, settings):
            return self._frozen_experiment(table, row, settings, head, selections)
        method = self._method(row, settings)
        sets = self.clip_sets
        if len(sets.classes) < 2:
            raise UserError(f"Row {name} of {table} needs training clips of two classes. The best table does not.")
        held = self._held_back(row)
        test_clips = sets.generated(held, settings.cache) if held else sets.real("test", settings.cache)
        templates = [self._stage(scheduled(stage, settings.train), settings, selections) for stage in method.stages]
        runs: list[Run | HeadRun] = []
        for seed in settings.seeds:
            stages: list[Train] = []
            for template, _ in templates:
                parent = stages[-1].key if stages else None
                stages.append(self.keys.stage(replace(template, seed=seed, parent=parent, depth=len(stages))))
            precision, model = self.keys.test(stages[-1], method, test_clips)
            runs.append(Run(stages, Evaluate(settings, precision, sets.classes, sets.counts, test_clips, [model])))
        scores = {score.key: score for _, read in templates for score in read}
        distance = self._distance(settings, {name: selections[name] for name in row.focus}) if row.measured else None
        return Experiment(table, row, settings, selections, held, runs, scores, distance, sets)

    def _frozen_experiment(
        self, table: str, row: Row, settings: Settings, method: HeadMethod, selections: dict[str, Selection]
    ) -> Experiment:
        sets = self.clip_sets.with_described
        inputs, quality = self.head_inputs(method.data, settings, selections)
        seeded = [replace(inputs, seed=seed) if method.data != "none" else inputs for seed in settings.seeds]
        runs: list[Run | HeadRun] = [self.frozen.run(method, settings, sets, own) for own in seeded]
        return Experiment(
            table, row, settings, selections, {}, runs, {quality.key: quality} if quality else {}, None, sets
        )

    def head_inputs(
        self, data: str, settings: Settings, selections: dict[str, Selection]
    ) -> tuple[HeadInputs, Score | None]:
        """What a head is fitted on, and any scores that it reads."""
        sets = self.clip_sets.with_described
        clips = NO_CLIPS if data == "none" else sets.for_stage(data, settings, selections)
        inputs = self.frozen.inputs(settings, sets, clips)
        if not clips.generated or settings.filter.action == "none":
            return inputs, None
        quality = self.quality(settings, selections, sets)
        return replace(inputs, quality=quality.key, accepted=sets.accepted(selections.values())), quality

    def _stage(self, stage: Stage, settings: Settings, selections: dict[str, Selection]) -> tuple[Train, list[Score]]:
        """A stage with no seed, parent or key yet, and the scores that it reads."""
        if stage.data == "full" and not settings.dataset.full:
            raise UserError("A stage trains on the full data, so set dataset.full.")
        sets = self.clip_sets
        clips = sets.for_stage(stage.data, settings, selections)
        quality = self.quality(settings, selections) if clips.generated and settings.filter.action != "none" else None
        entropies = self._entropies(settings, selections) if clips.generated and stage.doubt else None
        own_loss = plugins.find("A stage's loss", stage.loss, LOSSES, stage.options, self.workspace.root)
        scored = sets.real("test", settings.cache)
        job = Train(
            settings=settings,
            stage=stage,
            own_loss=own_loss,
            classes=sets.classes,
            counts=sets.counts,
            clips=clips,
            accepted=sets.accepted(selections.values()) if quality else [],
            quality=quality.key if quality else None,
            entropies=entropies.key if entropies else None,
            backbone_key=self.keys.model_key(settings.backbone.model),
            code=self.keys.code.stage(settings, stage, own_loss),
            validation=scored if settings.dataset.validation and scored.real else None,
        )
        return job, [score for score in (quality, entropies) if score]

    def quality(self, settings: Settings, selections: dict[str, Selection], sets: ClipSets | None = None) -> Score:
        sets = sets or self.clip_sets
        made = sets.generated(selections, settings.cache, with_rejected=True)
        question = Quality(made, sets.real("train", settings.cache), settings.filter.text_weight)
        roles: list[Role] = ["image_model", "text_model"] if question.text_weight else ["image_model"]
        return self.keys.score(settings, question, roles, sets.classes)

    def fill_quality(self) -> Score:
        """The scores that the report and the review page show."""
        return self.quality(self.settings, self.selector.fill(self.settings))

    def _entropies(self, settings: Settings, selections: dict[str, Selection]) -> Score:
        made = self.clip_sets.generated(selections, settings.cache, with_rejected=True)
        return self.keys.score(settings, Entropies(made), [text_role(settings.scoring)], self.clip_sets.classes)

    def _distance(self, settings: Settings, selections: dict[str, Selection]) -> Score | None:
        question = Distance(*self.clip_sets.halves(selections, settings.cache))
        if sum(len(clips.uids) for clips in question.reference.real) < 2:
            return None
        roles = [image_role(settings.scoring), text_role(settings.scoring)]
        return self.keys.score(settings, question, roles, self.clip_sets.classes)

    def leaks(self) -> Score:
        sets = self.clip_sets
        cache = self.settings.cache
        made = sets.generated(self.selector.fill(self.settings), cache)
        if not made.generated:
            raise UserError("No class is below B, so there are no generated clips to check.")
        question = Leaks(made, sets.real("train", cache), sets.real("test", cache))
        return self.keys.score(self.settings, question, ["image_model"], sets.classes)
