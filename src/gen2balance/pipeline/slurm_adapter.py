"""Snakemake's SLURM executor, with its submitting and polling replaced. pyproject.toml bounds the plugin's version.

The plugin takes cancelled and pre-empted jobs for running, spends a retry on each refusal by a submit limit, gives all
jobs one name, and drops SLURM_CONF before it calls srun. Its options and resources keep their meaning.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import get_job_wildcards, set_gres_string
from snakemake_executor_plugin_slurm.validation import validate_or_get_slurm_job_id, validate_slurm_extra
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from gen2balance.errors import UserError
from gen2balance.pipeline import slurm
from gen2balance.pipeline.snakemake_adapter import Snakemake, identity_of

RETRY_SECONDS = 5.0
"""The wait before a job's second attempt. It doubles for each further one, so that a fault has time to pass."""
PATIENCE_SECONDS = 600.0
"""How long sbatch may refuse while none of the user's jobs is in the queue to make room."""
LONGEST_POLL_SECONDS = 60.0


class Executor(plugin.Executor):  # type: ignore[misc]
    snakemake: Snakemake

    def __init__(self, workflow: Any, logger: Any) -> None:
        self._stopping = threading.Event()
        self._queued: set[str] = set()
        self._changed = time.monotonic()
        self._told_of_limit = False
        configuration = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
        super().__init__(workflow, logger)  # In an interactive job, this clears every SLURM_ variable.
        os.environ.update(configuration)
        workflow.global_resources["_cores"] = sys.maxsize  # This host's cores say nothing of a node's.

    @property
    def cores(self) -> str:
        return "all"

    def additional_general_args(self) -> str:
        """A job runs in its batch step, which has the job's GPU and needs no srun."""
        return "--executor local"

    # Submitting.

    def _submit_job(self, job: Any) -> None:
        self.run_job_pre(job)
        if job.attempt == 1:
            self._job_submission_executor.submit(self.run_job, job)
            return
        timer = threading.Timer(RETRY_SECONDS * 2 ** min(job.attempt - 2, 6), self.run_job, [job])
        timer.daemon = True
        timer.start()

    def run_job(self, job: Any) -> None:
        supervisor = self.snakemake.supervisor
        try:
            if supervisor and supervisor.is_done(identity_of(job)):
                self.report_job_success(SubmittedJobInfo(job))
            elif supervisor and (refusal := supervisor.refusal(identity_of(job))):
                raise UserError(refusal)
            else:
                self._submit(job)
        except Exception as error:  # This thread's faults reach nobody else.
            self.report_job_error(SubmittedJobInfo(job), msg=str(error), final=isinstance(error, UserError))

    def _submit(self, job: Any) -> None:
        identity = identity_of(job)
        supervisor = self.snakemake.supervisor
        is_ours = supervisor is not None and identity in supervisor.jobs
        if supervisor and is_ours:
            output = supervisor.journal.log(identity).with_suffix(".slurm-%j.out")
        else:
            output = self.slurm_logdir / f"rule_{job.name}" / get_job_wildcards(job) / "%j.log"
        output.parent.mkdir(parents=True, exist_ok=True)
        validate_slurm_extra(job)
        name = [self.executor_settings.jobname_prefix, job.name, identity.name or get_job_wildcards(job)]
        names_account = job.resources.get("slurm_account") or not self.executor_settings.no_account
        options = {
            "run_uuid": "-".join(filter(None, name)),  # The job's name.
            "slurm_logfile": output,
            "comment_str": f"rule_{job.name}_wildcards_{get_job_wildcards(job)}",
            "account": next(self.get_account_arg(job)) if names_account else "",
            "partition": self.get_partition_arg(job),
            "workdir": self.workflow.workdir_init,
        }
        bad_nodes = supervisor.bad_nodes(identity) if supervisor else set()
        command = get_submit_command(job, options, self.executor_settings, self._failed_nodes | bad_nodes)
        on_cpu = supervisor is not None and is_ours and supervisor.on_cpu
        if not on_cpu or slurm.has_gpus(job.resources.get("slurm_partition")):
            command += set_gres_string(job)
        for key in ("cluster", "clusters", "slurm_cluster"):
            self._submitted_job_clusters.update(filter(None, [job.resources.get(key)]))
        try:
            number = self._sbatch(command, f"#!/bin/sh\n{self.format_job_exec(job)}\n")
        except UserError as error:
            if supervisor and bad_nodes:
                raise UserError(f"{supervisor.failures[identity].error} No other node can take the job.") from error
            raise
        if number is None:
            return
        self._queued.add(number)
        self._changed = time.monotonic()
        self.logger.info(f"Job {job.jobid} is SLURM's job {number}, {options['run_uuid']}.")
        written = output.with_name(output.name.replace("%j", number))
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=number, aux={"slurm_logfile": written}))

    def _sbatch(self, command: str, script: str) -> str | None:
        """The job's number, once SLURM has room for it. None if the run is stopped first."""
        hopeful = time.monotonic()
        wait = 1.0
        while not self._stopping.is_set():
            done = subprocess.run(command, shell=True, input=script, capture_output=True, text=True)
            if not done.returncode:
                return validate_or_get_slurm_job_id(done.stdout.strip().partition(";")[0], done.stdout)
            refusal = " ".join(done.stderr.replace("sbatch: error:", "").split())
            if slurm.is_submit_limit(refusal):
                queue = slurm.queue(self._submitted_job_clusters) or {}
                if any(state.name not in slurm.ENDED for state in queue.values()):
                    hopeful = time.monotonic()
                if not self._told_of_limit:
                    self._told_of_limit = True
                    self.logger.info(f"SLURM takes no more jobs for now, so the rest wait here ({refusal}).")
            elif not slurm.is_unreachable(refusal):
                raise UserError(f"SLURM refused the job: {refusal}. {slurm.PROFILE_ADVICE}")
            if time.monotonic() - hopeful > PATIENCE_SECONDS:
                raise UserError(f"SLURM has taken no job for {PATIENCE_SECONDS / 60:.0f} minutes: {refusal}.")
            self._stopping.wait(wait)
            wait = min(1.5 * wait, LONGEST_POLL_SECONDS)
        return None

    # Polling.

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        numbers = [info.external_jobid for info in active_jobs]
        accounts = self.get_status_command() == "sacct"
        states = slurm.states(numbers, self._submitted_job_clusters, accounts=accounts) if numbers else None
        for info in active_jobs:
            if states is None or not self._report_if_ended(info, states[info.external_jobid]):
                yield info
            else:
                self._queued.discard(info.external_jobid)
                self._changed = time.monotonic()

    def _report_if_ended(self, info: Any, state: slurm.State) -> bool:
        job = f"SLURM's job {info.external_jobid}"
        output: Path = info.aux["slurm_logfile"]
        has_choice = "," in str(info.job.resources.get("slurm_partition"))  # The reason is then that of only one.
        never_starts = state.never_starts and not has_choice
        if never_starts or state.is_held_by_fault:
            self._cancel([info.external_jobid])
            advice = f" {slurm.PROFILE_ADVICE}" if never_starts else ""
            self.report_job_error(info, msg=f"{job} cannot start: {state.reason}.{advice}", final=never_starts)
        elif state.name == "COMPLETED" or (state.name == slurm.FORGOTTEN and _has_outputs(info.job)):
            if not self.executor_settings.keep_successful_logs:
                output.unlink(missing_ok=True)
            self.report_job_success(info)
        elif state.name == slurm.FORGOTTEN:
            self.report_job_error(info, msg=f"{job} ended unfinished, and SLURM has forgotten how. See {output}.")
        elif state.name in slurm.ENDED:
            self.report_job_error(info, msg=f"{job} ended as {state.name}.{slurm.ENDED[state.name]} See {output}.")
        else:
            return False
        return True

    def print_job_error(self, job_info: Any, msg: str | None = None, **details: Any) -> None:
        number = {"external_jobid": job_info.external_jobid} if job_info.external_jobid else {}
        job_info.job.log_error(self.snakemake.explain(job_info.job, msg, final=details.pop("final", False)), **number)

    async def sleep(self) -> None:
        """The longer nothing has changed, the more seldom SLURM is asked."""
        shortest = self.executor_settings.init_seconds_before_status_checks
        slept = time.monotonic()
        while not self._stopping.wait(0.2):
            due = min(LONGEST_POLL_SECONDS, (time.monotonic() - self._changed) / 10)
            if time.monotonic() - slept >= max(shortest, due):
                return

    # Stopping.

    def _cancel(self, numbers: list[str]) -> None:
        self.cancel_jobs([SubmittedJobInfo(None, external_jobid=number) for number in numbers])

    def cancel(self) -> None:
        self.shutdown()  # First, so that no job is submitted after the others are cancelled.
        self._cancel(sorted(self._queued | {info.external_jobid for info in self.active_jobs}))

    def shutdown(self) -> None:
        self._stopping.set()
        super().shutdown()


def install(snakemake: Snakemake) -> None:
    """Makes `executor: slurm` mean this one. Snakemake builds its executor after it has read the Snakefile."""
    Executor.snakemake = snakemake
    ExecutorPluginRegistry().get_plugin("slurm").executor = Executor


def _has_outputs(job: Any) -> bool:
    return bool(job.output) and all(map(os.path.exists, job.output))
