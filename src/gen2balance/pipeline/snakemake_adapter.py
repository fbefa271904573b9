"""All that is used of Snakemake beyond its rule syntax. pyproject.toml bounds its version for this file's sake."""

import os
from collections.abc import Iterator
from typing import Any


class Snakemake:
    """The `workflow` object that a Snakefile is given."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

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

    def runtime_minutes(self, rule: str) -> float | None:
        """A rule's time limit, if the profile or the command line gives it as a number."""
        settings = self._workflow.resource_settings
        for resources in (settings._parsed_overwrite_resources.get(rule), settings._parsed_default_resources):
            if resources and "runtime" in resources and not resources["runtime"].is_evaluable():
                return resources["runtime"].value
        return None

    def targets(self) -> Iterator[Any]:
        """The rules and files that were asked for, and the inputs that those rules state: paths or input functions."""
        for target in self._workflow.dag_settings.targets or [self._workflow.default_target]:
            yield os.path.relpath(target)
            if self.has_rule(target):
                yield from self._workflow.get_rule(target).input
