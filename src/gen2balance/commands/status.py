"""`gen2balance status`: how far a run has come, what it has cost, and what is not yet safe on a remote."""

import json
from dataclasses import asdict, astuple, dataclass

from tabulate import tabulate

from gen2balance.errors import bullets, first_line
from gen2balance.pipeline.executors import experiments_of
from gen2balance.pipeline.progress import Failure, Progress, Step
from gen2balance.planning.plan import make_plan
from gen2balance.planning.targets import table_file
from gen2balance.planning.usage import describe_unused, unused_clips
from gen2balance.store import free_space
from gen2balance.workspace.folder import LOGS, Workspace
from gen2balance.workspace.links import open_workspace

SHOWN_FAILURES = 10


@dataclass(frozen=True)
class Status:
    running: list[str]
    """The runs that are under way in the store."""
    steps: dict[str, Step]
    failures: list[Failure]
    clips_made: int
    clips_left: int
    gpu_hours_left: float
    """For generating."""
    gpu_hours_spent: float
    gpu_hours_failed: float
    """The part of those that went on attempts that failed."""
    hours_left: float | None
    """None if no job is on a GPU."""
    clips_unpushed: int | None
    """None if the remote did not answer."""
    remote_problem: str | None
    unused_clips: dict[str, int]
    free_gb: float
    needed_gb: float
    """For the clips that are left."""
    logs: str

    def __str__(self) -> str:
        rows = [(kind, *astuple(step)) for kind, step in self.steps.items()]
        time_left = "unknown, since no job is on a GPU"
        if self.hours_left is not None:
            time_left = f"about {self.hours_left:,.1f} hours, with as many GPUs as now"
        unpushed = "unknown" if self.clips_unpushed is None else f"{self.clips_unpushed:,} clips"
        lines = [
            tabulate(rows, ["Step", "done", "running", "failed", "left"]) + "\n" if rows else "No job is left.",
            f"Running:    {', '.join(self.running) or 'nothing'}",
            f"Clips:      {self.clips_made:,} made, {self.clips_left:,} left",
            f"GPU hours:  {self.gpu_hours_spent:,.1f} spent ({self.gpu_hours_failed:,.1f} on failed jobs), "
            f"{self.gpu_hours_left:,.1f} left to generate",
            *([f"Time left:  {time_left}"] if self.running else []),
            f"Disk:       {self.free_gb:,.1f} GB free, and the clips that are left take about {self.needed_gb:,.1f} GB",
            f"Not pushed: {unpushed}" + (f" ({self.remote_problem})" if self.remote_problem else ""),
            f"Logs:       {self.logs}",
        ]
        if self.failures:
            shown = [f"{failure.job}: {failure.error}\n{failure.log}" for failure in self.failures[:SHOWN_FAILURES]]
            lines.append(bullets("Failed:", shown))
        if self.unused_clips:
            lines.append(bullets("Unused:", describe_unused(self.unused_clips)))
        return "\n".join(lines)


def _unpushed(workspace: Workspace) -> tuple[int | None, str | None]:
    try:
        from gen2balance.pipeline.remote import unpushed_clips

        return unpushed_clips(workspace), None
    except Exception as error:  # Each kind of remote has its own errors, and none should hide the rest of the status.
        return None, first_line(error)


def status(workspace: Workspace) -> Status:
    """For the targets of any run that is under way, and otherwise for the listed tables."""
    store = workspace.store
    running = list(store.live_runs())
    progress = Progress(workspace.root / LOGS, running)
    experiments = experiments_of(workspace)
    plan = make_plan(experiments, progress.targets() or map(table_file, workspace.settings.tables))
    missing = [identity for identity, job in plan.graph.jobs.items() if job.kind != "fetch"]
    steps = progress.steps(missing)
    hours_left = progress.hours_left(steps, plan.bill.gpu_hours)
    unpushed, remote_problem = _unpushed(workspace)
    return Status(
        running=running,
        steps=steps,
        failures=progress.failures(),
        clips_made=sum(len(ids & source.made) for source, ids in plan.clips.items()),
        clips_left=plan.bill.clips_missing,
        gpu_hours_left=plan.bill.gpu_hours,
        gpu_hours_spent=round(progress.gpu_hours("done", "running", "failed"), 4),
        gpu_hours_failed=round(progress.gpu_hours("failed"), 4),
        hours_left=None if hours_left is None else round(hours_left, 4),
        clips_unpushed=unpushed,
        remote_problem=remote_problem,
        unused_clips=unused_clips(experiments),
        free_gb=round(free_space(store.root).bytes / 1e9, 1),
        needed_gb=plan.bill.clips_gb,
        logs=str(workspace.root / LOGS),
    )


def run(*, as_json: bool) -> None:
    found = status(open_workspace())
    print(json.dumps(asdict(found), indent=1) if as_json else found)
