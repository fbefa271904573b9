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
from dataclasses import replace
from functools import cache

from gen2balance.config import Precision
from gen2balance.hardware import cpu_has_bf16
from gen2balance.pipeline import slurm
from gen2balance.planning.machine import DEFAULT_JOB_MINUTES, Machine
from gen2balance.store import Store

FIRST_BF16_CAPABILITY = 8


def query(field: str) -> list[str]:
    """What nvidia-smi says of each GPU, such as its `name`."""
    return [line.strip() for line in _nvidia_smi(f"--query-gpu={field}", "--format=csv,noheader").splitlines()]


@cache
def _nvidia_smi(*options: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True).stdout


def visible() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them."""
    listed = re.findall(r"^GPU (\d+)", _nvidia_smi("-L"), re.M)
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not listed:
        return listed
    return [gpu for gpu in map(str.strip, chosen.split(",")) if gpu not in ("", "-1")]


def withheld_by_slurm() -> bool:
    """Whether this is a SLURM job that the profile has asked no GPU for."""
    is_given = any(name in os.environ for name in ("SLURM_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE"))
    return "SLURM_JOB_ID" in os.environ and not is_given


def _gpu_precision() -> Precision:
    majors = re.findall(r"^(\d+)\.\d+", "\n".join(query("compute_cap")), re.M)
    return "bf16" if all(int(major) >= FIRST_BF16_CAPABILITY for major in majors) else "fp32"


def machine(on_cluster: bool, job_minutes: float | None = None, *, on_cpu: bool = False, asked: str = "") -> Machine:
    """A cluster's GPUs cannot be seen from its login node. They are taken to have bf16, and known by what is `asked`.

    Its CPUs are taken to be like this machine's.
    """
    minutes = job_minutes or DEFAULT_JOB_MINUTES
    cpu = Machine(False, "bf16" if cpu_has_bf16() else "fp32", minutes)
    if on_cluster:
        return replace(cpu, hardware=f"cpu {asked}") if on_cpu else Machine(True, "bf16", minutes, f"cluster {asked}")
    if on_cpu or not visible():
        return cpu
    return Machine(True, _gpu_precision(), minutes, ", ".join(sorted(set(query("name")))), len(visible()))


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
    """The SLURM profile calls this. Without accounts, sacct never answers."""
    return "sacct" if slurm.keeps_accounts() else "squeue"
