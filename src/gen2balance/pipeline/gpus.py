"""This machine's GPUs, found without torch, and handed out to one job each."""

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

from gen2balance.store import Store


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
