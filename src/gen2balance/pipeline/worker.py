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
from typing import Any, Literal

from pydantic import TypeAdapter

from gen2balance import hardware
from gen2balance.errors import UserError, note
from gen2balance.files import read_json, replace
from gen2balance.jobs.base import Job
from gen2balance.jobs.generate import Generate
from gen2balance.jobs.kinds import kinds
from gen2balance.names import digest
from gen2balance.pipeline import allowance, gpus
from gen2balance.pipeline.journal import Journal
from gen2balance.planning.code import Code
from gen2balance.store import Store

Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class Order:
    """A job, and where it is to run."""

    job: Job
    store: Store
    gpus: list[str]
    """Those of this machine, of which it must reserve one. A cluster does that itself."""
    code: str | None
    """A hash of the code that its key was made from."""
    device: Device = "auto"
    """`cuda` if it is given a GPU, which it must then use."""
    journal: Journal | None = None

    def to_json(self) -> str:
        return json.dumps(
            {
                "kind": self.job.kind,
                "store": str(self.store.root),
                "gpus": self.gpus,
                "code": self.code,
                "device": self.device,
                "journal": str(self.journal.folder) if self.journal else None,
                "job": _schema(type(self.job)).dump_python(self.job, mode="json"),
            }
        )

    @classmethod
    def read(cls, file: Path) -> "Order":
        saved = read_json(file)
        job = _schema(kinds()[saved["kind"]]).validate_python(saved["job"])
        journal = Journal(Path(saved["journal"])) if saved["journal"] else None
        return cls(job, Store(Path(saved["store"])), saved["gpus"], saved["code"], saved["device"], journal)


@cache
def _schema(kind: type[Job]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def write_orders(
    folder: Path,
    jobs: Iterable[Job],
    store: Store,
    gpus_here: list[str],
    code: Code,
    device: Device = "auto",
    journal: Journal | None = None,
) -> None:
    """`gpus_here` and `device` are for the jobs that take a GPU."""
    planned_code = cache(lambda: digest(code.everything()))
    for job in dict.fromkeys(jobs):
        own_code = planned_code() if job.keyed_by_code else None
        order = Order(job, store, gpus_here if job.gpu else [], own_code, device if job.gpu else "auto", journal)
        replace(folder / job.kind / f"{job.name}.json", order.to_json())


def _refusal(job: Job, store: Store, journal: Journal | None) -> str | None:
    """Why a job must not start, now that its turn has come."""
    earlier = journal.attempts(job.id) if journal else []
    if earlier and earlier[-1].final:
        return earlier[-1].error
    if obstacles := job.obstacles(store):
        return "\n".join(obstacles)
    return allowance.overrun(journal, store) if journal and isinstance(job, Generate) else None


def _run_job(order: Order) -> None:
    if order.device == "cuda" and (order.gpus or not gpus.withheld_by_slurm()):
        hardware.require_gpu()
    try:
        order.job.run(order.store)
    except UserError as error:
        if str(error).startswith(str(order.store.root / "synthetic")):
            error.args = (f"{error}. `gen2balance verify` finds every damaged clip, and says how to get it back.",)
        raise
    if order.job.is_canary and order.journal and (overrun := allowance.overrun(order.journal, order.store)):
        raise UserError(overrun)


def carry_out(order: Order) -> None:
    job = order.job
    done = job.done(order.store)
    refused = None if done else _refusal(job, order.store, order.journal)
    with ExitStack() as stack:
        if order.gpus and not done and not refused:
            os.environ["CUDA_VISIBLE_DEVICES"] = stack.enter_context(gpus.reserved(order.gpus, order.store))
        if order.device == "cpu":
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if order.journal:  # Only now, since waiting for a GPU costs none.
            stack.enter_context(order.journal.attempting(job, gpu=order.device == "cuda"))
        if done:
            return
        if refused:
            raise UserError(refused)
        if order.code and order.code != digest(Code().everything()):
            raise UserError(
                "The package's code has changed since this run was planned. Finished work is kept: run again."
            )
        _run_job(order)


def run(file: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that a pre-empted job saves the clip in hand.
    order = Order.read(file)
    hardware.share_compile_cache(order.store.compiled)
    for number, attempt in enumerate(order.journal.attempts(order.job.id) if order.journal else [], 1):
        note(f"Attempt {number} failed: {attempt.error or 'it was started again'}")  # Snakemake has cleared the log.
    carry_out(order)
