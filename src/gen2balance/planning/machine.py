"""What planning needs to know about where the jobs will run."""

from dataclasses import dataclass

from gen2balance.config import Precision

DEFAULT_JOB_MINUTES = 720


@dataclass(frozen=True)
class Machine:
    has_gpu: bool
    precision: Precision
    """What `train.precision: auto` means there."""
    job_minutes: float = DEFAULT_JOB_MINUTES
    """The longest that one job may run."""
    hardware: str = "cpu"
    """Names the GPUs, or on a cluster what a job asks for. A recipe is tried once on each."""
