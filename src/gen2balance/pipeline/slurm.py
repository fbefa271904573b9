"""What SLURM's commands say, and what their answers mean for a job."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from typing import NamedTuple

ANSWER_SECONDS = 60
ENDED = {
    "COMPLETED": "",
    "FAILED": "",
    "BOOT_FAIL": "",
    "CANCELLED": "",
    "DEADLINE": "",
    "NODE_FAIL": "",
    "PREEMPTED": "",
    "OUT_OF_MEMORY": " Raise mem_mb in the profile.",
    "TIMEOUT": " It goes on from where it stopped. If that keeps happening, raise runtime in the profile.",
}
"""The states that no job leaves, with any advice. A job that SLURM requeues is PENDING instead."""
FORGOTTEN = "FORGOTTEN"
_NEVER_STARTS = re.compile(r"PartitionTimeLimit|PartitionConfig|BadConstraints|Max\w+PerJob")
_HELD_BY_FAULT = re.compile(r"requeued.held|JobHoldMaxRequeue")
_SUBMIT_LIMIT = re.compile(r"(Max|Grp)Submit")
_UNREACHABLE = re.compile(r"timed out|Unable to contact|temporarily un|backup controller|Zero Bytes", re.IGNORECASE)
PROFILE_ADVICE = "Check slurm_partition, slurm_account, runtime, mem_mb and set-threads in the profile."


class State(NamedTuple):
    name: str
    reason: str = ""

    @property
    def never_starts(self) -> bool:
        """SLURM may accept a job that breaks a limit, and then leave it in the queue for ever."""
        return self.name == "PENDING" and bool(_NEVER_STARTS.search(self.reason))

    @property
    def is_held_by_fault(self) -> bool:
        return bool(_HELD_BY_FAULT.search(self.reason))


def ask(*command: str) -> str | None:
    """A command's output, or None if SLURM gave no answer."""
    if not shutil.which(command[0]):
        return None
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=ANSWER_SECONDS).stdout
    except subprocess.SubprocessError:
        return None


def keeps_accounts() -> bool:
    return "accounting_storage/slurmdbd" in (ask("scontrol", "show", "config") or "")


def has_gpus(partition: str | None) -> bool:
    """Whether a partition has any. None is the default one."""
    lines = (ask("sinfo", "--noheader", "--format=%P %G") or "").splitlines()
    named = (partition or "").split(",")
    for name, _, resources in (line.partition(" ") for line in lines):
        is_chosen = name.rstrip("*") in named if partition else name.endswith("*")
        if is_chosen and "gpu" in resources:
            return True
    return False


def _parsed(lines: str) -> dict[str, State]:
    rows = (line.split("|") for line in lines.splitlines() if "|" in line)
    return {job: State(state.partition(" ")[0], *reason[:1]) for job, state, *reason in rows}  # "CANCELLED by 1000"


def queue(clusters: Collection[str] = ()) -> dict[str, State] | None:
    """Each of the user's jobs that the controller remembers, or None if it gave no answer."""
    options = ["--all", "--array", "--noheader", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%r"]
    listed = ask("squeue", *options, *([f"--clusters={','.join(clusters)}"] if clusters else []))
    return None if listed is None else _parsed(listed)


def states(jobs: Collection[str], clusters: Collection[str], *, accounts: bool) -> dict[str, State] | None:
    """Only the controller knows whether a job will run again. The accounts say how one that it has forgotten ended."""
    found = queue(clusters)
    if found is None:
        return None
    forgotten = [job for job in jobs if job not in found]
    if forgotten and accounts:
        options = ["--allocations", "--noheader", "--parsable2", "--format=JobID,State"]
        listed = ask("sacct", *options, f"--jobs={','.join(forgotten)}", *(["--allclusters"] if clusters else []))
        found |= {
            job: state for job, state in _parsed(listed or "").items() if job in forgotten and state.name in ENDED
        }
    return {job: found.get(job, State(FORGOTTEN)) for job in jobs}


def is_submit_limit(refusal: str) -> bool:
    return bool(_SUBMIT_LIMIT.search(refusal))


def is_unreachable(refusal: str) -> bool:
    return bool(_UNREACHABLE.search(refusal))
