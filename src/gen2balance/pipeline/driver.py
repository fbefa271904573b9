"""What the Snakefile calls.

Snakemake deletes the outputs of failed jobs and reruns on any edit, so expensive rules output only receipts, and enter
its graph only when the store lacks something. Jobs on a cluster parse the Snakefile again; there, nothing is planned.
"""

import atexit
import gc
import inspect
import logging
import os
import shlex
import shutil
import sys
import tempfile
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from gen2balance.errors import UserError, bullets, explained, note
from gen2balance.files import update
from gen2balance.jobs.base import JobId, ResultJob
from gen2balance.jobs.generate import Generate
from gen2balance.jobs.kinds import kinds
from gen2balance.pipeline import gpus
from gen2balance.pipeline.lifecycle import RUNS, Lifecycle
from gen2balance.pipeline.snakemake_adapter import Snakemake
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.graph import JobGraph
from gen2balance.planning.plan import Plan, make_plan
from gen2balance.planning.targets import STEPS, is_target, table_file
from gen2balance.workspace import links, upgrade
from gen2balance.workspace.folder import LOGS, Workspace

InputFunction = Callable[[Any], list[str]]


def _stop(message: str) -> NoReturn:
    note(f"gen2balance: {message}")
    raise SystemExit(2)


@contextmanager
def _stopping_on_error() -> Iterator[None]:
    """A fault must exit, since Snakemake swallows an input function's exception if an old output exists."""
    try:
        yield
    except Exception as error:
        _stop(explained(error) or traceback.format_exc())


class Driver:
    """Gives the packaged rules their inputs from one Plan, and starts and ends a run.

    Nothing in the workspace changes until `start` has found no blocker.
    """

    rules = str(Path(__file__).with_name("rules") / "all.smk")
    steps = STEPS

    def __init__(self, workflow: Any) -> None:
        from gen2balance.pipeline import slurm_adapter

        gc.freeze()  # Otherwise the collector walks all of Snakemake's modules many times as a large plan grows.
        logging.raiseExceptions = False  # On a full disk, each line of Snakemake's log would print a traceback.
        self.snakemake = Snakemake(workflow)
        self.snakemake.explain_local_failures()
        slurm_adapter.install(self.snakemake)
        self.run = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        self.program = f"{shlex.quote(sys.executable)} -m gen2balance"
        self.command = f"{self.program} work"
        self.store_kinds = [kind for kind in kinds().values() if not issubclass(kind, ResultJob)]
        self.result_kinds = [kind for kind in kinds().values() if issubclass(kind, ResultJob)]
        self._plan: Plan | None = None
        self._graph = JobGraph()
        self._lifecycle = Lifecycle(self.snakemake, self.run)
        self.round_checkpoint: Any = None
        """Snakemake's handle on the rule that chooses a budget's next clips."""
        if self.snakemake.is_main_process:
            with _stopping_on_error():
                upgrade.require_current(Workspace())

    @cached_property
    def _experiments(self) -> Experiments:
        if self.snakemake.has_config:
            raise UserError("--config and --configfile are not read. Edit params.yaml, or use `dvc exp run -S`.")
        workspace = Workspace()
        links.adopt(workspace)
        machine = gpus.machine(
            not self.snakemake.runs_jobs_here,
            self.snakemake.runtime_minutes(Generate.kind),
            on_cpu=workspace.settings.device == "cpu",
            asked=self.snakemake.hardware(Generate.kind),
        )
        return Experiments(workspace, machine)

    def _listed_tables(self) -> list[str]:
        return [table_file(table) for table in self._experiments.settings.tables]

    def _plan_with(self, *targets: str) -> Plan:
        """The plan for all that was asked for. It is made again only if a user's own rule turns out to need more."""
        if self._plan is None:
            asked = list(self.snakemake.targets())
            targets += tuple(
                target for target in asked if isinstance(target, str) and "{" not in target and is_target(target)
            )
            targets += tuple(self._listed_tables()) if self.tables in asked else ()
        elif set(targets) <= self._plan.covered:
            return self._plan
        told = self._plan.reasons if self._plan else []
        self._plan = make_plan(self._experiments, [*targets, *(self._plan.targets if self._plan else ())])
        self._graph.jobs.update(self._plan.graph.jobs)  # Snakemake may already hold jobs of an earlier plan.
        self._graph.needs.update(self._plan.graph.needs)
        if reasons := [reason for reason in self._plan.reasons if reason not in told]:
            note(bullets("These rows were built before, and will be trained again:", reasons))
        return self._plan

    def _after_rounds(self, target: str) -> None:
        """Each round of a budget decides what comes next, so the run is planned again when one has been chosen.

        Until then Snakemake's checkpoint raises, and Snakemake asks again once its job has run.
        """
        while self.snakemake.is_main_process:
            with _stopping_on_error():
                plan = self._plan_with(target)
            if not plan.round:
                return
            self.round_checkpoint.get(run=self.run, job=plan.round.name)
            del self._experiments
            self._plan = None
            with _stopping_on_error():
                self._plan_with(*plan.targets)
                self.start()

    def _path(self, identity: JobId) -> str:
        job = self._graph.jobs[identity]
        return job.target if isinstance(job, ResultJob) else f"{RUNS}/{self.run}/{identity.kind}/{identity.name}"

    def _input_function(self, inputs: InputFunction, target: str = "") -> InputFunction:
        """`target` is what the inputs are for, with any wildcards."""

        def guarded(wildcards: Any) -> list[str]:
            if target:
                self._after_rounds(target.format_map(dict(wildcards.items())))
            with _stopping_on_error():
                return inputs(wildcards) if self.snakemake.is_main_process else []

        return guarded

    # What the rules are written with.

    def tables(self, wildcards: Any) -> list[str]:
        """The input function for the tables that params.yaml lists."""
        return self._input_function(lambda _: self._listed_tables())(wildcards)

    def step(self, name: str) -> InputFunction:
        def inputs(_: Any) -> list[str]:
            jobs = self._plan_with(name).graph.jobs
            receipts = [self._path(identity) for identity, job in jobs.items() if not isinstance(job, ResultJob)]
            return receipts or ["Snakefile"]  # Snakemake always runs a rule that has neither input nor output.

        return self._input_function(inputs, name)

    def needs(self, kind: str) -> InputFunction:
        return self._input_function(lambda found: list(map(self._path, self._graph.needs[JobId(kind, found.job)])))

    def result_needs(self, kind: type[ResultJob]) -> InputFunction:
        """A file that is out of date gets a stamp that is newer than it."""

        def inputs(wildcards: Any) -> list[str]:
            target = kind.output.format_map(dict(wildcards.items()))
            plan = self._plan_with(target)
            identity = plan.results[target].id
            if identity not in plan.graph.jobs:
                return []
            return [*map(self._path, plan.graph.needs[identity]), self._stamp(identity, Path(target))]

        return self._input_function(inputs, kind.output)

    @cached_property
    def _stamps(self) -> Path:
        folder = tempfile.mkdtemp(prefix="gen2balance-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _stamp(self, identity: JobId, output: Path) -> str:
        stamp = self._stamps / ".".join(identity) / "out-of-date"  # Alone, since Snakemake lists a folder only once.
        update(stamp, self.run)
        written = output.stat().st_mtime_ns if output.exists() else 0
        moment = max(time.time_ns(), written + 10**6)
        os.utime(stamp, ns=(moment, moment))
        return str(stamp)

    @staticmethod
    def receipt(kind: str) -> str:
        return f"{RUNS}/{{run}}/{kind}/{{job}}"

    @staticmethod
    def log(kind: str) -> str:
        return f"{LOGS}/{{run}}/{kind}/{{job}}.log"

    def result_order(self, kind: type[ResultJob]) -> str:
        return f"{RUNS}/{self.run}/{kind.kind}/{kind.name_pattern()}.json"

    def result_log(self, kind: type[ResultJob]) -> str:
        return f"{LOGS}/{self.run}/{kind.kind}/{kind.name_pattern()}.log"

    def threads(self, kind: str) -> Callable[[Any], int]:
        def count(wildcards: Any) -> int:
            if not kinds()[kind].gpu:
                return kinds()[kind].threads
            if not self.snakemake.is_main_process:
                return int(os.environ.get("SLURM_CPUS_PER_TASK") or kinds()[kind].threads)
            job = self._graph.jobs[JobId(kind, wildcards.job)]
            if not self.snakemake.runs_jobs_here:
                return job.cluster_threads
            if gpus.visible():
                return max(1, self.snakemake.cores // len(gpus.visible()))
            return self.snakemake.cores if job.uses_all_cores else 1

        return count

    def describe_rules(self) -> None:
        for name, step in STEPS.items():
            self.snakemake.describe_rule(name, step.description)
        for name, kind in kinds().items():
            self.snakemake.describe_rule(name, (inspect.getdoc(kind) or "").partition("\n")[0])

    # The start and the end of a run.

    def start(self) -> None:
        """Refuses a run that cannot finish. Otherwise it shows the plan, and writes out the jobs."""
        if self._plan:  # With none, only the user's own rules will run.
            with _stopping_on_error():
                self._lifecycle.start(self._plan, self._graph, self._experiments)

    def finish(self, *, failed: bool = False) -> None:
        if self._plan:
            with _stopping_on_error():  # Such as a disk that is still full.
                self._lifecycle.finish(self._experiments, failed=failed)
