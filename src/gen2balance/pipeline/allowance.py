"""Holds a run to `max_gpu_hours` while it goes on, at measured speeds and with its failures counted."""

from collections.abc import Iterable
from typing import Any

from gen2balance.clipdir import ClipDir, id_of
from gen2balance.jobs.base import JobId
from gen2balance.jobs.generate import Generate
from gen2balance.pipeline.journal import Journal
from gen2balance.store import Store
from gen2balance.synthesis.speed import Speed, measured


def outline(hours: float, jobs: Iterable[Generate], speeds: dict[str, Speed]) -> dict[str, Any]:
    """What `overrun` needs, for the run's journal. Only the collections in `speeds` are held to the limit."""
    held = [job for job in jobs if job.collection in speeds and not job.is_canary]
    work = {job.name: [job.collection, {part.folder: part.ids for part in job.parts}] for job in held}
    return {"hours": hours, "speeds": speeds, "jobs": work}


def overrun(journal: Journal, store: Store) -> str | None:
    """Why the run may generate no more, if what it has spent and what is left come to more than its limit."""
    allowance = journal.outline()["allowance"]
    speeds = {name: measured(store, name) or Speed(*planned) for name, planned in allowance["speeds"].items()}
    attempts = [attempt for attempt in journal.attempts() if attempt.kind == Generate.kind]
    running = {attempt.job for attempt in attempts if attempt.state == "running"}
    folders = {
        ClipDir(store, collection, folder) for collection, parts in allowance["jobs"].values() for folder in parts
    }
    made = {(clip_dir.collection, clip_dir.name): set(map(id_of, clip_dir.made())) for clip_dir in folders}
    left = 0.0
    for name, (collection, parts) in allowance["jobs"].items():
        missing = sum(len(set(ids) - made[collection, folder]) for folder, ids in parts.items())
        left += missing * speeds[collection].seconds
        if missing and JobId(Generate.kind, name) not in running:
            left += speeds[collection].loading
    spent = sum(attempt.seconds for attempt in attempts)
    if not left or spent + left <= allowance["hours"] * 3600:
        return None
    wasted = sum(attempt.seconds for attempt in attempts if attempt.state == "failed")
    rates = "; ".join(f"{speed.seconds:,.1f} s a clip, {speed.source}" for speed in speeds.values())
    return (
        f"Generating would now take {(spent + left) / 3600:,.2f} GPU hours, over max_gpu_hours "
        f"({allowance['hours']:g}): {spent / 3600:,.2f} are spent, {wasted / 3600:,.2f} of them on jobs that failed, "
        f"and {left / 3600:,.2f} are left ({rates}). Finished clips are kept. Raise the limit, or lower B."
    )
