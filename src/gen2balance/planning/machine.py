"""What planning needs to know about where the jobs will run."""

from dataclasses import dataclass
from pathlib import Path

from gen2balance import hub
from gen2balance.config import Precision

DEFAULT_JOB_MINUTES = 720
CPU_MODEL_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Machine:
    has_gpu: bool
    precision: Precision
    """What `train.precision: auto` means there."""
    job_minutes: float = DEFAULT_JOB_MINUTES
    """The longest that one job may run."""
    hardware: str = "cpu"
    """Names the GPUs, or on a cluster what a job asks for. A recipe is tried once on each."""
    local_gpus: int = 0
    """How many GPUs there are, if the jobs run on this machine."""


def needs_gpu(model: str) -> bool:
    """Whether a generator's model is too large to run on a CPU."""
    if not hub.is_local(model):
        return bool(model)
    return sum(file.stat().st_size for file in Path(model).rglob("*.safetensors")) > CPU_MODEL_BYTES
