"""The hardware that jobs will run on, found without torch: this machine's GPUs, one to a job, or a SLURM cluster."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from gen2balance.config import Precision, Settings
from gen2balance.hardware import cpu_has_bf16
from gen2balance.planning.machine import DEFAULT_JOB_MINUTES, Machine
from gen2balance.store import Store

FIRST_BF16_CAPABILITY = 8


@cache
def visible() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them."""
    if not shutil.which("nvidia-smi"):
        return []
    listed = re.findall(
        r"^GPU (\d+)", subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout, re.M
    )
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not listed:
        return listed
    return [gpu for gpu in map(str.strip, chosen.split(",")) if gpu not in ("", "-1")]


def _local_precision() -> Precision:
    if not visible():
        return "bf16" if cpu_has_bf16() else "fp32"
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    majors = re.findall(r"^(\d+)\.\d+", subprocess.run(query, capture_output=True, text=True).stdout, re.M)
    return "bf16" if all(int(major) >= FIRST_BF16_CAPABILITY for major in majors) else "fp32"


def machine(on_cluster: bool, job_minutes: float | None = None) -> Machine:
    """A cluster's GPUs cannot be seen from its login node, and are taken to have bf16."""
    minutes = job_minutes or DEFAULT_JOB_MINUTES
    return Machine(True, "bf16", minutes) if on_cluster else Machine(bool(visible()), _local_precision(), minutes)


def machine_for(settings: Settings) -> Machine:
    """Where DVC's stages would run their jobs."""
    return machine(settings.executor == "slurm")


@contextmanager
def reserved(gpus: Sequence[str], store: Store) -> Iterator[str]:
    from filelock import Timeout

    leases = {gpu: store.lease("gpu", socket.gethostname(), gpu) for gpu in gpus}
    for gpu, lease in itertools.cycle(leases.items()):
        try:
            lease.acquire(blocking=False)
        except Timeout:
            time.sleep(0.2)
            continue
        try:
            yield gpu
        finally:
            lease.release()
        return


def slurm_status_command() -> str:
    """sacct where the cluster keeps accounts, since squeue forgets finished jobs. Without them, sacct never answers."""
    if not shutil.which("scontrol"):
        return "squeue"
    settings = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    return "sacct" if "accounting_storage/slurmdbd" in settings else "squeue"
