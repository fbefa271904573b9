"""Planning outside Snakemake, for the executor that params.yaml names."""

from gen2balance.pipeline import gpus
from gen2balance.planning.experiments import Experiments
from gen2balance.workspace.folder import Workspace


def experiments_of(workspace: Workspace) -> Experiments:
    """A workspace's rows, for the machine on which DVC's stages would run their jobs."""
    settings = workspace.settings
    return Experiments(workspace, gpus.machine(settings.executor == "slurm", on_cpu=settings.device == "cpu"))
