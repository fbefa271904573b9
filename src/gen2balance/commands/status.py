"""`gen2balance status`: what is made, running and left for the listed tables."""

import json
import shutil
from collections import Counter
from dataclasses import asdict, dataclass

from gen2balance.errors import bullets
from gen2balance.pipeline.gpus import machine_for
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.plan import make_plan
from gen2balance.planning.targets import table_file
from gen2balance.planning.usage import describe_unused, unused_clips
from gen2balance.workspace.folder import LOGS, Workspace
from gen2balance.workspace.links import open_workspace


@dataclass(frozen=True)
class Status:
    clips_made: int
    clips_left: int
    gpu_hours_left: float
    """For generating."""
    jobs_left: dict[str, int]
    running: list[str]
    unused_clips: dict[str, int]
    free_gb: float
    logs: str

    def __str__(self) -> str:
        jobs = ", ".join(f"{count:,} {kind}" for kind, count in self.jobs_left.items())
        lines = [
            f"Clips:     {self.clips_made:,} made, {self.clips_left:,} left ({self.gpu_hours_left:,.1f} GPU hours)",
            f"Jobs left: {jobs or 'none'}",
            f"Running:   {', '.join(self.running) or 'nothing'}",
            f"Disk:      {self.free_gb:,.1f} GB free for the store",
            f"Logs:      {self.logs}",
        ]
        return "\n".join(
            lines + ([bullets("Unused:", describe_unused(self.unused_clips))] if self.unused_clips else [])
        )


def status(workspace: Workspace) -> Status:
    experiments = Experiments(workspace, machine_for(workspace.settings))
    plan = make_plan(experiments, map(table_file, workspace.settings.tables))
    store = workspace.store
    return Status(
        clips_made=sum(len(ids & source.made) for source, ids in plan.clips.items()),
        clips_left=plan.bill.clips_missing,
        gpu_hours_left=plan.bill.gpu_hours,
        jobs_left=dict(Counter(job.kind for job in plan.graph.jobs if job.kind != "fetch")),
        running=list(store.live_runs()),
        unused_clips=unused_clips(experiments),
        free_gb=round(shutil.disk_usage(store.root if store.root.exists() else workspace.root).free / 1e9, 1),
        logs=str(workspace.root / LOGS),
    )


def run(*, as_json: bool) -> None:
    found = status(open_workspace())
    print(json.dumps(asdict(found), indent=1) if as_json else found)
