"""Tables and rows as targets: what each is made of, whether its files are current, and the jobs that it needs."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gen2balance import hub
from gen2balance.errors import UserError
from gen2balance.files import digest, tag
from gen2balance.pipeline import keys, results, sharing, tables
from gen2balance.pipeline.experiments import Designer, Experiment
from gen2balance.pipeline.jobs import Board, Job
from gen2balance.pipeline.schedule import Scheduler
from gen2balance.pipeline.supply import Lot, Supply
from gen2balance.pipeline.workspace import Workspace
from gen2balance.synthesis import release

DEFAULT_JOB_MINUTES = 720
CPU_MODEL_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Output:
    """A small result file. It carries its key, since modification times say nothing after a clone."""

    key: str
    files: list[Path]

    def says_key(self) -> bool:
        return self.files[0].exists() and self.key.encode() in self.files[0].read_bytes()

    def discard_if_stale(self) -> None:
        """So that a run which fails leaves no old figure to pass for a new one. The store keeps what it came from."""
        if not self.says_key():
            for file in self.files:
                file.unlink(missing_ok=True)

    def current(self) -> bool:
        return self.says_key() and all(file.exists() for file in self.files)


class Planner:
    def __init__(self, workspace: Workspace, job_minutes: float = DEFAULT_JOB_MINUTES, *, adopt: bool = True) -> None:
        if adopt:
            sharing.adopt(workspace)
        self.workspace, self.settings, self.manifest = workspace, workspace.settings, workspace.manifest
        self.board = Board(workspace.store)
        self.supply = Supply(workspace, self.board, job_minutes)
        self.designer = Designer(self.supply)
        self.scheduler = Scheduler(self.designer)
        self.table = cache(lambda name: tables.table(name, self.settings, self.manifest))
        self.experiment = cache(lambda table, row: self.designer.experiment(self.row(table, row)))

    def rows(self, table: str) -> list[tables.Row]:
        every = self.table(table).rows
        if not (rows := [row for row in every if not row.absent]):
            raise UserError(f"The table {table} has no row to build{f': {every[0].absent}' if every else ''}.")
        return rows

    def row(self, table: str, name: str) -> tables.Row:
        rows = {row.name: row for row in self.table(table).rows}
        if name not in rows:
            raise UserError(f"The table {table} has no row `{name}`. Its rows are {', '.join(rows)}.")
        if rows[name].absent:
            raise UserError(f"Row {name} of {table} cannot be built: {rows[name].absent}.")
        return rows[name]

    def experiments(self, table: str) -> list[Experiment]:
        return [self.experiment(table, row.name) for row in self.rows(table)]

    def lots(self, names: list[str] | None = None) -> list[Lot]:
        """The clips of each TABLE or TABLE/ROW, by default those in `tables`, once each."""
        named = (name.partition("/") for name in names or self.settings.tables)
        rows = [row for table, _, one in named for row in ([self.row(table, one)] if one else self.rows(table))]
        lots = [
            lot
            for row in rows
            for found in (self.designer.lots(row), self.designer.held_back(row))
            for lot in found.values()
        ]
        return list({(lot.line, len(lot.ids), *lot.ids[:1]): lot for lot in lots if lot.needed}.values())

    def clip_jobs(self) -> list[Job]:
        self.supply.want(lots := self.lots())
        return [job for lot in lots for job in self.supply.clip_jobs(lot)]

    def prompt_jobs(self, *, profiles_only: bool = False) -> list[Job]:
        jobs = []
        for lot in self.lots():
            if own := [int(clip) for clip in lot.missing if clip.isdecimal()]:
                jobs += self.supply.prompt_jobs(lot.line, 0 if profiles_only else max(own) + 1)
        return jobs

    def row_key(self, experiment: Experiment) -> str:
        row = experiment.row
        parts = [test.key for test in experiment.tests] + [score.key for score in experiment.scores]
        described = [row.name, row.info, row.focus, row.costed, self._target(experiment), self.manifest.groups]
        return digest([keys.code("results"), parts, described, self.designer.sets.classes])

    def _target(self, experiment: Experiment) -> int:
        return max(self.manifest.counts.values()) if experiment.settings.B is None else experiment.settings.B

    def row_output(self, table: str, row: str) -> Output:
        return Output(self.row_key(self.experiment(table, row)), results.row_files(self.workspace.root, table, row))

    def table_output(self, table: str) -> Output:
        key = digest([[self.row_key(experiment) for experiment in self.experiments(table)], self._notes(table)])
        return Output(key, results.table_files(self.workspace.root, table))

    def _notes(self, table: str) -> list[str]:
        notes = [f"Row {row.name} is left out: {row.absent}." for row in self.table(table).rows if row.absent]
        held_out = self.settings.dataset.validation or not self.settings.dataset.test
        return notes + (["The scores are on clips held out of dataset.train."] if held_out else [])

    def row_recipe(self, table: str, name: str) -> dict[str, Any]:
        experiment, sets = self.experiment(table, name), self.designer.sets
        row, settings, test = experiment.row, experiment.settings, experiment.tests[0]
        scoring, lots = settings.scoring, [lot for n, lot in experiment.lots.items() if n in row.focus or not row.focus]
        return {
            "table": table,
            "row": name,
            "key": self.row_key(experiment),
            "B": self._target(experiment),
            "info": row.info,
            "focus": row.focus,
            "classes": sets.classes,
            "counts": sets.counts,
            "groups": self.manifest.groups,
            "tests": [test.key for test in experiment.tests],
            "test_set": test.clips.key,
            "method": row.method,
            "settings": settings.model_dump(),
            "costed": [(lot.line.shelf.collection, lot.line.shelf.name, lot.ids) for lot in lots]
            if row.costed
            else None,
            "distance": next((score.key for score in experiment.scores), None),
            "measures": [
                "fvd" if scoring.i3d else f"frechet_{tag(Path(scoring.image_model).name)}",
                "viclip" if scoring.viclip else f"alignment_{tag(Path(scoring.text_model).name)}",
            ],
        }

    def table_recipe(self, table: str) -> dict[str, Any]:
        rows, found = [self.row_recipe(table, row.name) for row in self.rows(table)], self.table(table)
        described = {"table": table, "title": found.title, "reference": found.reference, "notes": self._notes(table)}
        return described | {"key": self.table_output(table).key, "rows": rows}

    def obstacles(self, *, gpu: bool) -> list[str]:
        """Everything that stops the planned jobs from starting. `gpu` says whether they will have one."""
        found = [*self.board.obstacles, *self.board.permissions]
        lines = [line for line in self.supply.lines.values() if any(line.wanted.values())]
        if lines and (paths := release.unfinished(self.workspace.store)):
            found.append(
                f"The import of {', '.join(paths)} did not finish. Repeat it, or its clips would be made again."
            )
        if not gpu and (large := sorted({line.recipe.model for line in lines if _needs_gpu(line.recipe.model)})):
            found.append(
                f"Generating with {', '.join(large)} needs a GPU, and this machine has none. Use `--profile slurm`, "
                "bring clips with `gen2balance import` or `dvc pull`, or set generator.backend to pool."
            )
        if (hours := self.supply.gpu_hours()) > self.settings.max_gpu_hours:
            found.append(
                f"Generating would take {hours:,.1f} GPU hours, over max_gpu_hours ({self.settings.max_gpu_hours:g}). "
                "Raise that, lower B (see `gen2balance plan --hours`), or set generator.preset to fast."
            )
        return found


def _needs_gpu(model: str) -> bool:
    if not hub.is_local(model):
        return bool(model)
    return sum(file.stat().st_size for file in Path(model).rglob("*.safetensors")) > CPU_MODEL_BYTES
