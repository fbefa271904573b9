"""What the Snakefile calls.

Snakemake deletes the outputs of failed jobs and reruns on any edit, so expensive rules output only receipts, and enter
its graph only when the store lacks something. Jobs on a cluster parse the Snakefile again; there, nothing is planned.
"""

import json
import os
import shlex
import shutil
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from gen2balance.errors import UserError, bullets, explained, note
from gen2balance.files import remove_older, replace
from gen2balance.pipeline import gpus
from gen2balance.pipeline.targets import STEPS, result_in

if TYPE_CHECKING:
    from gen2balance.pipeline.jobs import Job
    from gen2balance.pipeline.planner import Output, Planner

RUNS = ".snakemake/gen2balance"
KEPT_DAYS = 90
"""How long the recipes of a failed run stay."""
GPU_KINDS = {"generate": 4, "cache": 8, "train": 4, "evaluate": 8, "score": 8}
"""The jobs that take a GPU, and the cores that keep it fed."""
SMALL_KINDS = ("row", "table", "leaks", "report")
"""The jobs whose output is a file in results/, and not a receipt."""


def _stop(message: str) -> NoReturn:
    note(f"\ngen2balance: {message}\n")
    raise SystemExit(2)


def _inputs(plan: Callable[["Driver", Any], Iterable["Job | str"]]) -> Callable[["Driver", Any], list[str]]:
    """Makes an input function. A fault must exit: Snakemake swallows an exception if an old output exists."""

    @wraps(plan)
    def inputs(self: "Driver", wildcards: Any) -> list[str]:
        if not self.workflow.is_main_process:
            return []
        try:
            return list(
                dict.fromkeys(
                    n if isinstance(n, str) else f"{self.folder}/{n.kind}/{n.name}" for n in plan(self, wildcards)
                )
            )
        except Exception as error:
            _stop(explained(error) or traceback.format_exc())

    return inputs


def _target(plan: Callable[["Driver", Any], Iterable["Job"]]) -> Callable[["Driver", Any], list[str]]:
    """For a rule with no output, which Snakemake would always run if it had no input either."""
    return _inputs(lambda driver, wildcards: plan(driver, wildcards) or ["Snakefile"])


class Driver:
    def __init__(self, workflow: Any) -> None:
        self.workflow, self.folder = workflow, f"{RUNS}/{uuid.uuid4().hex[:8]}"
        self.command = f"{shlex.quote(sys.executable)} -m gen2balance work"
        self.outputs: list[Output] = []

    @cached_property
    def planner(self) -> "Planner":
        from gen2balance.pipeline.planner import DEFAULT_JOB_MINUTES, Planner
        from gen2balance.pipeline.workspace import Workspace

        if self.workflow.config:
            raise UserError("--config and --configfile are not read. Edit params.yaml, or use `dvc exp run -S`.")
        settings, minutes = self.workflow.resource_settings, DEFAULT_JOB_MINUTES
        for resources in (settings._parsed_default_resources, settings._parsed_overwrite_resources.get("generate")):
            if resources and "runtime" in resources and not resources["runtime"].is_evaluable():
                minutes = resources["runtime"].value
        return Planner(Workspace(), minutes)

    @staticmethod
    def receipt(kind: str) -> str:
        return f"{RUNS}/{{run}}/{kind}/{{job}}"

    def threads(self, kind: str) -> Callable[[Any], int]:
        def count(_: Any) -> int:
            if not (self.workflow.is_main_process and self.workflow.local_exec):
                return GPU_KINDS[kind]
            if gpus.visible():
                return max(1, self.workflow.cores // len(gpus.visible()))
            alone = kind not in ("train", "generate") or (
                kind == "train" and self.planner.settings.train.mode == "exact"
            )
            return self.workflow.cores if alone else 1

        return count

    def needs(self, kind: str) -> Callable[[Any], list[str]]:
        found = _inputs(lambda driver, wildcards: driver.planner.board.jobs[kind, wildcards.job].needs)
        return lambda wildcards: found(self, wildcards)

    @_inputs
    def tables(self, _: Any) -> list[str]:
        return [f"results/{table}.csv" for table in self.planner.settings.tables]

    @_target
    def profiles(self, _: Any) -> list["Job"]:
        return self.planner.prompt_jobs(profiles_only=True)

    @_target
    def prompts(self, _: Any) -> list["Job"]:
        return self.planner.prompt_jobs()

    @_target
    def clips(self, _: Any) -> list["Job"]:
        return self.planner.clip_jobs()

    @_target
    def models(self, _: Any) -> list["Job"]:
        planner = self.planner
        return planner.scheduler.jobs([e for table in planner.settings.tables for e in planner.experiments(table)])

    @_target
    def scores(self, _: Any) -> list["Job"]:
        planner = self.planner
        score = planner.designer.quality(planner.settings, planner.supply.lots(planner.settings))
        return planner.scheduler.score(score) if score.clips["made"].lots else []

    def _rebuilt(
        self, output: "Output", kind: str, name: str, recipe: Callable[[], dict[str, Any]], needs: list[Any]
    ) -> list[Any]:
        """The inputs of a small file. One that is out of date gets a stamp that is newer than it."""
        self.planner.board.add(kind, name, recipe)  # Even if it is current, since --force may run it.
        if output.current() and not needs:
            return []
        self.outputs.append(output)
        stamp = Path(self.folder, "stamps", f"{kind}.{name}", "stamp")  # Alone: Snakemake lists a folder only once.
        replace(stamp, self.folder)
        written = output.files[0].stat().st_mtime_ns if output.files[0].exists() else 0
        os.utime(stamp, ns=(moment := max(time.time_ns(), written + 10**6), moment))
        return [*needs, str(stamp)]

    @_inputs
    def row(self, wildcards: Any) -> list["Job | str"]:
        planner, table, row = self.planner, wildcards.table, wildcards.row
        output, needs = planner.row_output(table, row), planner.scheduler.jobs([planner.experiment(table, row)])
        return self._rebuilt(output, "row", f"{table}.{row}", lambda: planner.row_recipe(table, row), needs)

    @_inputs
    def table(self, wildcards: Any) -> list["Job | str"]:
        planner, table = self.planner, wildcards.table
        rows, pending = [row.name for row in planner.rows(table)], planner.scheduler.jobs(planner.experiments(table))
        output = planner.table_output(table)
        settled = not pending and output.current() and all(planner.row_output(table, row).current() for row in rows)
        needs = [] if settled else [f"results/{table}/{row}/metrics.json" for row in rows]
        return self._rebuilt(output, "table", table, lambda: planner.table_recipe(table), needs)

    @_inputs
    def leaks(self, _: Any) -> list["Job | str"]:
        from gen2balance.pipeline.overview import leaks_output, leaks_recipe

        score = self.planner.designer.leaks()
        output, needs = leaks_output(self.planner, score), self.planner.scheduler.score(score)
        return self._rebuilt(output, "leaks", "leaks", lambda: leaks_recipe(self.planner, score), needs)

    @_inputs
    def report(self, _: Any) -> list["Job | str"]:
        """Shows what is current, and whatever else this run was asked for."""
        from gen2balance.pipeline.overview import Overview

        files = self._other_targets()
        overview = Overview(self.planner, [Path(file).stem for file in files if file.endswith(".csv")])
        jobs = [job for job in self.planner.board.jobs.values() if job.kind not in SMALL_KINDS]
        return self._rebuilt(overview.output, "report", "report", overview.recipe, [*jobs, *files])

    def _other_targets(self) -> list[str]:
        """Plans them now, since Snakemake takes targets in no fixed order. Gives the files that will be rebuilt."""
        targets, files = {os.path.relpath(target) for target in self.workflow.dag_settings.targets}, []
        for target in sorted(targets | set(self.tables(None) if "all" in targets else ())):
            if target in STEPS:
                getattr(self, target)(None)
            elif name := result_in(target):
                table, _, row = name.partition("/")
                plan = self.row if row else self.leaks if table == "leaks" else self.table
                files += [target] if plan(SimpleNamespace(table=table, row=row)) else []
        return files

    def start(self) -> None:
        """Refuses a run that cannot finish, and otherwise shows its plan and freezes its jobs."""
        from gen2balance.pipeline import cost

        planner, local = self.planner, self.workflow.local_exec
        here = gpus.visible() if local else []
        if planner.supply.gpu_hours() or planner.board.count("generate"):
            note(cost.of_run(planner))
        for output in self.outputs:
            output.discard_if_stale()
        if obstacles := planner.obstacles(gpu=bool(here) or not local):
            _stop(bullets("This run cannot start:", obstacles))
        for message in planner.workspace.survey.notes:
            note(message)
        planner.scheduler.make_room()
        if here:
            self.workflow.register_resource("gpu", len(here))
        for job in planner.board.jobs.values():
            frozen = {
                "kind": job.kind,
                "store": str(planner.workspace.store.root),
                "gpus": here if job.kind in GPU_KINDS else [],
            }
            replace(Path(self.folder, job.kind, f"{job.name}.json"), json.dumps(frozen | {"recipe": job.recipe()}))

    def finish(self, *, failed: bool = False) -> None:
        from gen2balance.pipeline import sharing

        if complaints := sorted({file.read_text() for file in Path(self.folder).glob("*/*.error")}):
            note(bullets("\ngen2balance: why jobs failed:", complaints))
        sharing.publish(self.planner.workspace)
        remove_older(Path(RUNS), days=KEPT_DAYS)
        remove_older(self.planner.workspace.store.root / "tmp", days=1)  # What killed jobs were writing.
        if not failed:  # Otherwise jobs may still be queued, and they need their recipes.
            shutil.rmtree(self.folder, ignore_errors=True)
