"""Finds every kind of job, so that a new file in this package gets its Snakemake rule and its worker unasked."""

import importlib
import inspect
import pkgutil
from functools import cache
from pathlib import Path

from gen2balance.jobs.base import Job


@cache
def kinds() -> dict[str, type[Job]]:
    found = {}
    for file in pkgutil.iter_modules([str(Path(__file__).parent)]):
        module = importlib.import_module(f"{__package__}.{file.name}")
        for member in vars(module).values():
            if inspect.isclass(member) and issubclass(member, Job) and not inspect.isabstract(member):
                found[member.kind] = member
    return found
