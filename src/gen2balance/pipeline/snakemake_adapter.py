"""All that is used of Snakemake beyond its rule syntax. pyproject.toml bounds its version for this file's sake."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gen2balance.jobs.base import JobId
from gen2balance.pipeline.journal import Journal
from gen2balance.pipeline.supervisor import Supervisor
from gen2balance.workspace.folder import LOGS

HARDWARE_RESOURCES = ("slurm_cluster", "clusters", "slurm_partition", "gpu_model", "gres", "constraint")


def identity_of(job: Any) -> JobId:
    """Of one of Snakemake's jobs, by its log. A workspace's own rule for a kind of job may have none."""
    if job.is_group():
        return JobId(job.name, "")
    logs = [Path(log).stem for log in job.log if log.startswith(f"{LOGS}/")]
    return JobId(job.name, job.wildcards.get("job") or "".join(logs[:1]))


class Snakemake:
    """The `workflow` object that a Snakefile is given."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.supervisor: Supervisor | None = None
        """Set once a run with any of our jobs starts."""

    def explain_local_failures(self) -> None:
        """Snakemake's own message for a command that failed is `None`."""
        from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

        def print_job_error(executor: Any, job_info: Any, msg: str | None = None, **details: Any) -> None:
            job_info.job.log_error(self.explain(job_info.job, msg), **details)

        ExecutorPluginRegistry().get_plugin("local").executor.print_job_error = print_job_error

    def explain(self, job: Any, said: str | None, *, final: bool = False) -> str:
        """The message for a job that has just failed. `said` and `final` are what its executor knows.

        A job that can only fail again loses its retries.
        """
        identity = identity_of(job)
        attempt = self.supervisor.failed(identity, said, final=final) if self.supervisor else None
        if not self.is_main_process and job.log:  # In a cluster job, where only the journal knows.
            attempt = next(reversed(Journal(Path(job.log[0]).parent.parent).attempts(identity)), None)
        if final or (attempt and attempt.final):
            job.attempt = job.restart_times + 1
        return (attempt.error if attempt else "") or said or "Its command failed. Its output is above, or in its log."

    @property
    def is_main_process(self) -> bool:
        """False inside a cluster job, which parses the Snakefile again."""
        return self._workflow.is_main_process

    @property
    def runs_jobs_here(self) -> bool:
        return self._workflow.local_exec

    @property
    def cores(self) -> int:
        return self._workflow.cores

    @property
    def has_config(self) -> bool:
        return bool(self._workflow.config)

    def has_rule(self, name: str) -> bool:
        return self._workflow.is_rule(name)

    def describe_rule(self, name: str, description: str) -> None:
        """For `snakemake --list`. A rule that is made in a loop cannot have a docstring."""
        self._workflow.get_rule(name).docstring = description

    def limit_resource(self, name: str, amount: int) -> None:
        self._workflow.register_resource(name, amount)

    def _resource(self, rule: str, name: str) -> Any:
        """A rule's resource, if the profile or the command line gives it as a plain value."""
        settings = self._workflow.resource_settings
        for resources in (settings._parsed_overwrite_resources.get(rule), settings._parsed_default_resources):
            if resources and name in resources and not resources[name].is_evaluable():
                return resources[name].value
        return None

    def runtime_minutes(self, rule: str) -> float | None:
        return self._resource(rule, "runtime")

    def hardware(self, rule: str) -> str:
        """The resources that choose the nodes of a rule's jobs."""
        return " ".join(str(value) for name in HARDWARE_RESOURCES if (value := self._resource(rule, name)))

    def targets(self) -> Iterator[Any]:
        """The rules and files that were asked for, and the inputs that those rules state: paths or input functions."""
        for target in self._workflow.dag_settings.targets or [self._workflow.default_target]:
            yield os.path.relpath(target)
            if self.has_rule(target):
                yield from self._workflow.get_rule(target).input
