"""What happens in a workspace when a run starts, and when it ends."""

import atexit
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from gen2balance.errors import UserError, bullets, note
from gen2balance.features.layout import make_room
from gen2balance.files import remove_older, update
from gen2balance.jobs.base import Job
from gen2balance.jobs.generate import Generate
from gen2balance.pipeline import allowance, gpus, worker
from gen2balance.pipeline.journal import Journal
from gen2balance.pipeline.snakemake_adapter import Snakemake
from gen2balance.pipeline.supervisor import Supervisor
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.graph import JobGraph
from gen2balance.planning.plan import Plan
from gen2balance.planning.results import Results
from gen2balance.workspace import links
from gen2balance.workspace.folder import LOGS, MANIFEST

RUNS = ".snakemake/gen2balance"
KEPT_DAYS = 90
"""How long logs, and the jobs of a failed run, are kept."""
SHOWN_FAULTS = 20


def _under_dvc() -> bool:
    return "DVC_STAGE" in os.environ


class Lifecycle:
    def __init__(self, snakemake: Snakemake, run: str) -> None:
        self.snakemake = snakemake
        self.run = run
        self._running = ExitStack()
        self._has_started = False

    def start(self, plan: Plan, graph: JobGraph, experiments: Experiments) -> None:
        """It is called again after each round of a budget. `graph` also has the jobs of the earlier plans."""
        workspace = experiments.workspace
        if plan.missing:
            note(f"Plan: {'at most ' if plan.round else ''}{plan.bill}.")
        if plan.blockers:
            if _under_dvc():
                links.restore_outputs(workspace)
            raise UserError(bullets("This run cannot start:", plan.blockers))
        for message in plan.notes if not self._has_started else ():
            note(message)
        workspace.store.mark_format()
        if workspace.manifest.clips:
            workspace.manifest.save(workspace.root / MANIFEST)
        update(Path(LOGS, ".gitignore"), "*\n")
        for result in plan.results.values():
            result.discard_if_stale()
        links.mark_used(workspace, plan.keys)
        self._running.close()
        self._running.enter_context(workspace.store.running(self.run, list(plan.cache_gigabytes)))
        atexit.register(self._running.close)
        make_room(workspace.store, plan.cache_gigabytes, workspace.settings.cache.disk_gb)
        self._hand_out(plan, graph, experiments)
        self._has_started = True

    def _hand_out(self, plan: Plan, graph: JobGraph, experiments: Experiments) -> None:
        workspace = experiments.workspace
        here = gpus.visible() if self.snakemake.runs_jobs_here else []
        if here and not self._has_started:
            self.snakemake.limit_resource("gpu", len(here))
        jobs: list[Job] = [*graph.jobs.values(), *plan.results.values()]  # --force may run a current result.
        generating = [job for job in jobs if isinstance(job, Generate)]
        journal = Journal(workspace.root / LOGS / self.run)
        journal.write_outline(
            {
                "targets": plan.targets,
                "jobs": list(graph.jobs),
                "allowance": allowance.outline(workspace.settings.max_gpu_hours, generating, plan.speeds),
            }
        )
        on_cpu = workspace.settings.device == "cpu"
        device: worker.Device = "cpu" if on_cpu else "cuda" if experiments.machine.has_gpu else "auto"
        code = experiments.keys.code
        worker.write_orders(Path(RUNS, self.run), jobs, workspace.store, here, code, device, journal)
        supervisor = self.snakemake.supervisor or Supervisor(workspace.store, journal, {}, on_cpu)
        supervisor.jobs = {job.id: job for job in jobs}
        self.snakemake.supervisor = supervisor

    def finish(self, experiments: Experiments, *, failed: bool) -> None:
        workspace = experiments.workspace
        supervisor = self.snakemake.supervisor
        if failed and supervisor and (complaints := supervisor.complaints()):
            note(bullets("\ngen2balance: why jobs failed:", complaints[:SHOWN_FAULTS]))
        if failed:
            note(f"Each job's log is in {LOGS}/{self.run}.")
        if failed and _under_dvc():  # The stage that rewrites the tables will not run.
            _discard_listed_tables(experiments)
        links.publish(workspace)
        remove_older(Path(RUNS), days=KEPT_DAYS)
        remove_older(Path(LOGS), days=KEPT_DAYS)
        remove_older(workspace.store.root / "tmp", days=1)  # What killed jobs were writing.
        if not failed:  # Otherwise jobs may still be queued, and they need their orders.
            shutil.rmtree(Path(RUNS, self.run), ignore_errors=True)


def _discard_listed_tables(experiments: Experiments) -> None:
    results = Results(experiments)
    for table in experiments.settings.tables:
        for result in (results.table(table), *map(results.row, experiments.of_table(table))):
            result.discard_if_stale()
