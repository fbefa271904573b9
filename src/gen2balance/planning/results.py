"""The jobs that write the files under results/."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from gen2balance.data.groups import fill_target
from gen2balance.data.manifest import Clip, shared_sources
from gen2balance.errors import UserError
from gen2balance.files import file_hash
from gen2balance.jobs.advice import WriteAdvice
from gen2balance.jobs.head import HeadInputs
from gen2balance.jobs.leaks import WriteLeaks
from gen2balance.jobs.page import WriteReport
from gen2balance.jobs.row import WriteRow
from gen2balance.jobs.table import WriteTable
from gen2balance.jobs.train import Train
from gen2balance.jobs.trial import WriteTrial
from gen2balance.names import digest, tag
from gen2balance.planning import tables
from gen2balance.planning.code import PACKAGE
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.runs import Experiment
from gen2balance.planning.schedule import Schedule
from gen2balance.planning.selection import Selection
from gen2balance.planning.sweeps import varied_settings
from gen2balance.planning.targets import ADVICE, LEAKS, table_file
from gen2balance.planning.trials import filter_scores, trial_clips
from gen2balance.report.specs import (
    FROZEN,
    SHOWN,
    AdviceSpec,
    ClassSpec,
    ClipIds,
    DistanceSpec,
    FillSpec,
    LeaksSpec,
    ReportSpec,
    RowSpec,
    ShownClip,
    TableSpec,
)
from gen2balance.synthesis.generators import has_presets
from gen2balance.synthesis.recipe import OFFERED


def _ids(selection: Selection) -> ClipIds:
    return ClipIds(selection.source.clip_dir.collection, selection.source.clip_dir.name, selection.ids, selection.paths)


def _distance(experiment: Experiment) -> DistanceSpec | None:
    """A stand-in's measures are named after it, since they are not comparable with FVD or the ViCLIP score."""
    if not experiment.distance:
        return None
    scoring = experiment.settings.scoring
    distance = "fvd" if scoring.i3d else f"frechet_{tag(Path(scoring.image_model).name)}"
    alignment = "viclip" if scoring.viclip else f"alignment_{tag(Path(scoring.text_model).name)}"
    return DistanceSpec(experiment.distance.key, distance, alignment)


def _adding(experiment: Experiment) -> Train | HeadInputs | None:
    """The first of a row's trainings that is given generated clips."""
    trainings: list[Train | HeadInputs] = [*experiment.runs[0].stages, *(head.inputs for head in experiment.heads[:1])]
    return next((own for own in trainings if own.clips.generated), None)


def _fill(experiment: Experiment) -> FillSpec:
    training = _adding(experiment)
    assert training
    row = (experiment.table, experiment.row.name)
    return FillSpec(row, experiment.settings.filter, training.quality, training.accepted)


def _templates(*names: str) -> list[str]:
    """Their hashes, with those of the parts that pages share. A file's key covers Python code by itself."""
    return [file_hash(PACKAGE / "report" / name) for name in (*names, "head.html", "clips.html", "style.css")]


class Results:
    """A file's key is a hash of its spec and of the code that writes it. It never depends on a path."""

    def __init__(self, experiments: Experiments) -> None:
        self.experiments = experiments
        self.workspace = experiments.workspace
        self.manifest = experiments.workspace.manifest
        self.row = cache(self._row)
        self.table = cache(self._table)

    def _key(self, job: type, *parts: object) -> str:
        return digest([self.experiments.keys.code.result_file(job), *parts])

    @cached_property
    def shared_sources(self) -> dict[str, str]:
        return shared_sources(self.manifest.scored)

    @cached_property
    def test_paths(self) -> dict[str, str]:
        return {clip.uid: clip.path for clip in self.manifest.scored}

    def _row(self, experiment: Experiment) -> WriteRow:
        row = experiment.row
        settings = experiment.settings
        costed = [
            _ids(own)._replace(paths={})
            for name, own in experiment.selections.items()
            if name in row.focus or not row.focus
        ]
        tests: dict[int | None, list[str]] = {}
        for run in experiment.runs:
            tests.setdefault(run.fold, []).append(run.test_key)
        spec = RowSpec(
            table=experiment.table,
            name=row.name,
            method=row.method,
            B=fill_target(self.manifest.all_counts, settings.B),
            mode=FROZEN if experiment.heads else settings.train.mode,
            seeds=settings.seeds,
            info=row.info
            | ({"budget": settings.fill.budget} if settings.fill.budget and experiment.selections else {}),
            focus=list(row.focus),
            classes=experiment.clip_sets.classes,
            counts=experiment.clip_sets.counts,
            groups={name: self.manifest.groups.get(name, "few") for name in experiment.clip_sets.classes},
            tests=tests[0],
            test_set=experiment.runs[0].test_set,
            costed=costed if row.costed else None,
            distance=_distance(experiment),
            sources=self.shared_sources,
            test_paths=self.test_paths,
            is_free=not _adding(experiment) and not any(own.stage.data == "full" for own in experiment.runs[0].stages),
            further_folds=[keys for fold, keys in tests.items() if fold],
            final_fit=tests[None][0] if None in tests else None,
            validation=[stage.validation_key for stage in experiment.runs[0].stages if stage.validation_key],
        )
        return WriteRow(self.workspace.root, self._key(WriteRow, vars(spec)), spec)

    def _table(self, name: str) -> WriteTable:
        table = self.experiments.table(name)
        rows = [self.row(experiment) for experiment in self.experiments.of_table(name)]
        own_keys = [key for row in self.workspace.settings.rows.get(name, {}).values() for key in row.set]
        varied = varied_settings(self.experiments.of_table(name), own_keys)
        spec = TableSpec(name, table.title, table.reference, self._notes(name), [row.row for row in rows], varied)
        key = self._key(WriteTable, vars(spec) | {"rows": [row.key for row in rows]})
        return WriteTable(self.workspace.root, key, spec)

    def _notes(self, table: str) -> list[str]:
        dataset = self.workspace.settings.dataset
        notes = [
            f"Row {row.name} is left out: {row.absent}." for row in self.experiments.table(table).rows if row.absent
        ]
        scored = self.manifest.scored
        counted = f"{len(scored):,} clips from {len({clip.source for clip in scored}):,} sources"
        if dataset.folds:
            notes.append(
                f"The scores are on {counted}, each held out of dataset.train in one of {dataset.folds} folds."
            )
        elif dataset.validation or not dataset.test:
            purpose = "validation" if dataset.validation else "testing"
            notes.append(f"The scores are on {counted}, held out of dataset.train for {purpose}.")
        else:
            notes.append(f"The test set is {counted}.")
        if dataset.folds and self.workspace.settings.fill.budget:
            notes.append(
                "The rounds chose their classes by the first fold's training clips, which other folds test on."
            )
        if dataset.final_fit:
            notes.append("Each row's model was then trained again with those clips, and has no score of its own.")
        left_to_auto = [e for e in self.experiments.of_table(table) if e.settings.train.precision == "auto"]
        precisions = {stage.precision for e in left_to_auto for run in e.runs for stage in run.stages}
        if {"bf16", "fp32"} <= precisions:
            notes.append("Some stages were trained in bf16 and some in fp32. Set train.precision to have them alike.")
        return notes

    def advice(self) -> WriteAdvice:
        experiments = self.experiments
        settings = experiments.settings
        free = experiments.experiment("best", "real")
        classes = free.clip_sets.classes
        presets = (
            {name: {"generator.preset": name} for name in OFFERED} if has_presets(settings.generator) else {"": {}}
        )
        dealings = {}
        for name, change in presets.items():
            (clips,) = experiments.selector.fill(settings.changed(change), classes[:1]).values()
            dealings[name] = experiments.prices.dealing(clips.source.collection)
        spec = AdviceSpec(
            model=free.heads[0].key,
            classes=classes,
            counts=free.clip_sets.counts,
            lacking=[experiments.lacking[name] for name in classes],
            dealings=dealings,
            paths={clip.uid: clip.path for clip in self.manifest.split("train")},
        )
        return WriteAdvice(self.workspace.root, self._key(WriteAdvice, vars(spec)), spec)

    def current_advice(self, *, is_target: bool = False) -> WriteAdvice | None:
        """The advice, if it is built and up to date, or is about to be."""
        if is_target or (self.workspace.root / ADVICE).exists():
            with suppress(UserError):
                job = self.advice()
                if is_target or self.workspace.store.checkpoint(job.advice.model).exists():
                    return job
        return None

    def trial(self, folder: str, count: int) -> WriteTrial:
        clips = trial_clips(self.experiments, folder, count)
        ((name, selection),) = clips.items()
        scores = [score.key for score in filter_scores(self.experiments, clips)]
        key = self._key(WriteTrial, selection.key, scores, _templates("trial.html"))
        return WriteTrial(self.workspace.root, key, folder, count, self._class(name, selection), scores)

    def leaks(self) -> WriteLeaks:
        score = self.experiments.leaks()
        tests = self._shown(self.manifest.split("test"))
        fill = self.experiments.selector.fill(self.workspace.settings)
        spec = LeaksSpec(score.key, tests, {name: _ids(selection) for name, selection in fill.items()})
        key = self._key(WriteLeaks, score.key, [clip.name for clip in tests])
        return WriteLeaks(self.workspace.root, key, spec)

    def report(self, targets: Collection[str], schedule: Schedule) -> WriteReport:
        """Shows each result that is current, or that this run is about to make so."""
        experiments = self.experiments
        root = self.workspace.root
        store = self.workspace.store
        shown: dict[str, WriteTable | WriteLeaks] = {}
        files = {table_file(name): name for name in (*tables.BUILDERS, *self.workspace.settings.rows)} | {LEAKS: ""}
        files = {file: name for file, name in files.items() if file in targets or (root / file).exists()}
        for file, name in files.items():
            with suppress(UserError):  # The settings may no longer allow it.
                job = self.table(name) if name else self.leaks()
                sources = experiments.of_table(name) if name else [experiments.leaks()]
                if file in targets or (job.done(store) and all(source.done(store) for source in sources)):
                    shown[file] = job
        advice = self.current_advice(is_target=ADVICE in targets)
        built = [job.table for job in shown.values() if isinstance(job, WriteTable)]
        compared = [table.name for table in built if table.name != "forgetting"]
        filled = next(filter(None, map(self._filled_row, compared)), None)
        fill = experiments.selector.fill(self.workspace.settings, self.manifest.all_counts)
        fill |= filled.selections if filled else {}
        quality = experiments.fill_quality()
        spec = ReportSpec(
            name=self.workspace.settings.dataset.name,
            tables=built,
            stale=[Path(file).name for file in files if file not in shown],
            lead=compared[0] if compared else None,
            fill=_fill(filled) if filled else None,
            tests=self._shown(self.manifest.scored),
            classes=self._classes(fill),
            quality=quality.key,
            leaks=next((job.leaks for job in shown.values() if isinstance(job, WriteLeaks)), None),
            advice=advice.advice if advice else None,
        )
        scored = quality.done(store) or bool(schedule.producers([quality.key]))
        coming = schedule.generation.missing
        made = [len(own.source.made.union(coming.get(own.source, ())).intersection(own.ids)) for own in fill.values()]
        key = self._key(
            WriteReport,
            _templates("report.html", "answer.html"),
            spec.name,
            [job.key for job in shown.values()],
            spec.stale,
            quality.key,
            scored,
            made,
            [own.rejected for own in spec.classes],
            advice and advice.key,
        )
        return WriteReport(root, key, spec)

    def _filled_row(self, table: str) -> Experiment | None:
        """The last row that trains on added clips, by the paper's method if any does."""
        rows = [experiment for experiment in self.experiments.of_table(table) if _adding(experiment)]
        return max(reversed(rows), key=lambda own: own.row.method == "gen2balance", default=None)

    def _classes(self, fill: dict[str, Selection]) -> list[ClassSpec]:
        """Largest first."""
        sets = self.experiments.clip_sets.with_described
        offered = sets.generated(fill, self.workspace.settings.cache).generated
        kept = {sets.classes[clips.label]: set(clips.ids) for clips in offered}
        return [
            replace(self._class(name, fill[name]), rejected=sorted(set(fill[name].ids) - kept.get(name, set())))
            for name in sorted(fill, key=lambda name: -self.manifest.all_counts[name])
        ]

    def _shown(self, clips: Iterable[Clip]) -> list[ShownClip]:
        return [ShownClip(clip.uid, self.workspace.survey.path(clip), clip.path, clip.label) for clip in clips]

    def _class(self, name: str, selection: Selection) -> ClassSpec:
        return ClassSpec(
            name=name,
            group=self.manifest.groups.get(name, "few"),
            real=self.manifest.all_counts[name],
            needed=selection.needed,
            clips=_ids(selection),
            prompt_set=selection.source.collection.prompt_set,
            real_clips=self._shown(self.experiments.selector.real_clips("train", name)[:SHOWN]),
        )
