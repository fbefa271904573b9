"""Hands jobs to other processes as JSON files, and runs them there."""

import json
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from gen2balance.errors import UserError, explained
from gen2balance.files import read_json, replace
from gen2balance.jobs.base import Job
from gen2balance.jobs.kinds import kinds
from gen2balance.names import digest
from gen2balance.pipeline import gpus
from gen2balance.planning.code import Code
from gen2balance.store import Store


@dataclass(frozen=True)
class Order:
    """A job, and where it is to run."""

    job: Job
    store: Store
    gpus: list[str]
    """Those of this machine, of which it must reserve one. A cluster does that itself."""
    code: str | None
    """A hash of the code that its key was made from."""

    def to_json(self) -> str:
        job = _schema(type(self.job)).dump_python(self.job, mode="json")
        return json.dumps(
            {"kind": self.job.kind, "store": str(self.store.root), "gpus": self.gpus, "code": self.code, "job": job}
        )

    @classmethod
    def read(cls, file: Path) -> "Order":
        saved = read_json(file)
        job = _schema(kinds()[saved["kind"]]).validate_python(saved["job"])
        return cls(job, Store(Path(saved["store"])), saved["gpus"], saved["code"])


@cache
def _schema(kind: type[Job]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def write_orders(folder: Path, jobs: Iterable[Job], store: Store, gpus_here: list[str], code: Code) -> None:
    planned_code = cache(lambda: digest(code.everything()))
    for job in dict.fromkeys(jobs):
        order = Order(job, store, gpus_here if job.gpu else [], planned_code() if job.keyed_by_code else None)
        replace(folder / job.kind / f"{job.name}.json", order.to_json())


def complaints(folder: Path) -> list[str]:
    """The explained faults of a run's jobs, each once."""
    return sorted({file.read_text() for file in folder.glob("*/*.error")})


def carry_out(order: Order) -> None:
    if order.job.done(order.store):
        return
    if order.code and order.code != digest(Code().everything()):
        raise UserError("The package's code has changed since this run was planned. Finished work is kept: run again.")
    with ExitStack() as stack:
        if order.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = stack.enter_context(gpus.reserved(order.gpus, order.store))
        order.job.run(order.store)


def run(file: Path) -> None:
    """Leaves any explained fault beside the order, where the driver shows it and a retry finds it."""
    complaint = file.with_suffix(".error")
    if complaint.exists():
        raise UserError(complaint.read_text())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that a pre-empted job saves the clip in hand.
    order = Order.read(file)
    try:
        carry_out(order)
    except Exception as error:
        message = explained(error)
        if message is None:
            raise
        if message.startswith(str(order.store.root / "synthetic")):
            message += ". `gen2balance verify` finds every damaged clip, and says how to get it back."
        try:
            complaint.write_text(message)
        finally:
            raise UserError(message) from None
