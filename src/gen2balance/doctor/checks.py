"""The checks of one machine. Each gives what it found and, if that will not do, the remedy."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gen2balance import hardware, hub
from gen2balance.doctor.needs import Needs
from gen2balance.errors import UserError, explained, first_line
from gen2balance.files import temporary_path
from gen2balance.pipeline import gpus
from gen2balance.store import LEASE_SECONDS, Store, free_space

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
OTHER_STORE = "Set `store` in params.yaml to a folder on another file system."
_TAKE_LEASE = """
import sys, pathlib, filelock
from gen2balance.store import Store
try:
    Store(pathlib.Path(sys.argv[1])).lease("doctor", sys.argv[2]).acquire(blocking=False).lock.release()
except filelock.Timeout:
    print("refused")
"""


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Literal["ok", "note", "FAIL"]
    """A run goes on after a note, but more slowly or on more disk."""
    found: str
    remedy: str = ""


def judged(check: str, is_good: bool, found: str, remedy: str) -> Finding:
    return Finding(check, "ok", found) if is_good else Finding(check, "FAIL", found, remedy)


def driver(needs: Needs, *, given_gpu: bool) -> Finding:
    import torch

    versions = gpus.query("driver_version")
    major = versions[0].partition(".")[0] if versions else ""
    first = hardware.FIRST_DRIVER.get((torch.version.cuda or "").partition(".")[0], 0)
    if major.isdecimal():
        found = f"NVIDIA {versions[0]}, and torch {torch.__version__} needs {first or 'none'}"
        remedy = f"Update the driver to {first} or later, or install a torch that is built for an older CUDA."
        return judged("driver", int(major) >= first, found, remedy)
    if shutil.which("nvidia-smi"):
        found = f"nvidia-smi does not work: {' '.join(versions) or 'it says nothing'}"
        return Finding("driver", "FAIL", found, "Reinstall the NVIDIA driver, or restart the machine after an update.")
    if given_gpu or needs.needs_gpu:
        remedy = "Install NVIDIA's driver, use `--profile slurm` with a partition that has GPUs, or set `device: cpu`."
        return Finding("driver", "FAIL", "there is no nvidia-smi", remedy)
    return Finding("driver", "ok", "there is no GPU, so jobs run on the CPU")


def cuda(needs: Needs) -> Finding:
    import torch

    try:
        hardware.require_gpu()
    except hardware.GpuError as error:
        return Finding("CUDA", "FAIL", error.reason, error.remedy)
    card = torch.cuda.get_device_properties(0)
    size = card.total_memory / 1e9
    found = f"{card.name} runs a kernel and has {size:.0f} GB, and generating takes about {needs.gpu_memory_gb:.0f}"
    return judged("CUDA", size >= needs.gpu_memory_gb, found, "Set generator.offload to blocks, or use a larger GPU.")


def compiler(device: str) -> Finding:
    import torch

    try:
        hardware.try_compiler(torch.device(device))
    except Exception as error:  # A missing compiler or header surfaces as any of a dozen errors.
        remedy = "Jobs will run uncompiled. For speed, install gcc, g++ and Python's headers, or load their modules."
        return Finding("compiler", "note", f"torch.compile does not work: {first_line(error)}", remedy)
    return Finding("compiler", "ok", "torch.compile works")


def memory(needs: Needs) -> Finding:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        limits.append(megabytes * 2**20)
    for file in CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    size = min(limits) / 1e9
    found = f"{size:,.0f} GB and {hardware.cores()} cores, and a job takes about {needs.memory_gb:,.0f} GB"
    remedy = "Raise mem_mb in the profile, use a machine with more memory, or choose a smaller generator.model."
    return judged("memory", size >= needs.memory_gb, found, remedy)


def disk(needs: Needs) -> Finding:
    free = free_space(Path(needs.store)).bytes / 1e9
    found = f"{free:,.1f} GB free for the store, and the run adds up to {needs.disk_gb:,.1f}"
    if needs.disk_gb <= free < needs.disk_gb + 2 * needs.weights_gb:
        remedy = f"With {2 * needs.weights_gb:,.0f} GB more, jobs would load a copy of the generator of half the size."
        return Finding("disk", "note", found, remedy)
    return judged("disk", free >= needs.disk_gb, found, f"Run `gen2balance gc`, or lower B. {OTHER_STORE}")


def inodes(needs: Needs) -> Finding:
    free = free_space(Path(needs.store)).files
    found = f"{'no limit' if free is None else f'{free:,} free'}, and the run adds up to {needs.files:,} files"
    return judged("inodes", free is None or free >= needs.files, found, f"Delete files, or lower B. {OTHER_STORE}")


def hard_links(store: Store, root: Path) -> Finding:
    with store.scratch() as file, temporary_path(file) as beside, temporary_path(root / "link") as tracked:
        file.write_bytes(b"link")
        try:
            os.link(file, beside)
        except OSError as error:
            found = f"the store's file system has none ({error.strerror}), so two jobs could overwrite one file"
            return Finding("hard links", "FAIL", found, OTHER_STORE)
        try:
            os.link(file, tracked)
        except OSError as error:
            remedy = "Each clip will be copied. To save that disk, keep the store on the workspace's file system."
            return Finding("hard links", "note", f"none from the store to the workspace ({error.strerror})", remedy)
    return Finding("hard links", "ok", "they work from the store to the workspace")


def leases(store: Store, held: str) -> Finding:
    """`held` names a lease that the command holds, on this machine or on the login node."""
    rival = subprocess.run([sys.executable, "-c", _TAKE_LEASE, str(store.root), held], capture_output=True, text=True)
    if rival.stdout.strip() != "refused":
        found = rival.stderr.strip().rpartition("\n")[2] or "two processes got one lease, so a clip could be made twice"
        return Finding("leases", "FAIL", found, f"All nodes must see one store. {OTHER_STORE}")
    with store.scratch() as file:
        file.touch()
        skew = abs(file.stat().st_mtime - time.time())
    found = f"a held one is refused, and the file system's clock is within {skew + 0.5:.0f} s of this machine's"
    return judged("leases", skew < LEASE_SECONDS / 4, found, "Leases lapse by the clock. Have the clocks synchronised.")


def model(name: str, store: Store, *, online: bool) -> Finding:
    """Where there is no internet, only a model that has been downloaded can be looked for."""
    try:
        if hub.is_local(name) or hub.is_pinned(name, store):
            return Finding("model", "ok", f"{name} is in {hub.locate(name, store)}")
        if not online:
            return Finding("model", "ok", f"{name} is not downloaded yet, so it was not looked for")
        return Finding("model", "ok", f"{name} is a download of {hub.download_size(name) / 1e9:,.1f} GB, which fits")
    except UserError as error:
        remedy = "Correct its name in params.yaml, or set HF_HOME to a roomy folder that every node sees."
        return Finding("model", "FAIL", str(error), remedy)


def videos(needs: Needs) -> Finding:
    unseen = [path for path in needs.videos if not os.access(path, os.R_OK)]
    found = f"{unseen[0]} cannot be read" if unseen else "one of each split can be read"
    return judged("videos", not unseen, found, "Keep the videos where every node sees them at the same path.")


def of_processor(needs: Needs, *, given_gpu: bool) -> Iterator[Finding]:
    device = "cpu"
    if needs.on_cpu:
        found = "`device` is cpu, so no GPU is used"
        yield judged("CUDA", not needs.needs_gpu, found, "This generator needs a GPU. Set `device: auto`.")
    else:
        yield driver(needs, given_gpu=given_gpu)
        if given_gpu:
            yield (started := cuda(needs))
            device = "cuda" if started.verdict == "ok" else "cpu"
    if device == "cuda" or needs.compiles:
        yield compiler(device)
    else:
        yield Finding("compiler", "ok", "nothing is compiled here")
    yield memory(needs)


def of_files(needs: Needs, held: str, *, online: bool) -> Iterator[Finding]:
    store = Store(Path(needs.store))
    checks: dict[str, Callable[[], Finding]] = {
        "disk": lambda: disk(needs),
        "inodes": lambda: inodes(needs),
        "hard links": lambda: hard_links(store, Path(needs.root or ".")),
        "leases": lambda: leases(store, held),
    }
    for name, check in checks.items():
        try:
            yield check()
        except OSError as error:
            yield Finding(name, "FAIL", explained(error) or str(error), f"The store must be writable. {OTHER_STORE}")
    yield from (model(name, store, online=online) for name in needs.models)
    if needs.videos:
        yield videos(needs)
