"""Where torch runs, and with how many threads."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gen2balance.errors import PassingError, first_line, note

if TYPE_CHECKING:
    import torch

M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
M_ARENA_MAX = -8
MAX_WORKERS = 20
"""The most threads that decode for one GPU. The paper's authors train with as many CPUs."""
FIRST_DRIVER = {"12": 525, "13": 580}
"""The oldest NVIDIA driver for each major version of CUDA."""


def cores() -> int:
    """The cores that this job was given. Snakemake says so in OMP_NUM_THREADS."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(usable, int(os.environ.get("OMP_NUM_THREADS") or usable)))


def prefetch_map[T, R](
    work: Callable[[T], R], items: Iterable[T], workers: int | None = None, *, ahead: int = 0
) -> Iterator[R]:
    """`map` on a pool of threads, in order. It works a few items ahead, or `ahead` if that is more."""
    workers = workers or min(cores(), MAX_WORKERS)
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > max(ahead, 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def best_device() -> "torch.device":
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class GpuError(PassingError):
    """CUDA does not work on this machine."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"The GPU does not work: {reason}. {remedy}")
        self.reason = reason
        self.remedy = remedy


def require_gpu() -> None:
    """Runs a kernel. Without this, torch would fall back on the CPU while the job held a GPU."""
    import torch

    try:
        torch.cuda.init()
        square = torch.ones(8, 8, device="cuda")
        (square @ square).sum().item()
    except (RuntimeError, AssertionError) as error:  # A build without CUDA asserts.
        major = (torch.version.cuda or "").partition(".")[0]
        driver = f"NVIDIA driver {FIRST_DRIVER[major]} or later" if major in FIRST_DRIVER else "a recent NVIDIA driver"
        needs = f"needs {driver}" if major else "was built without CUDA"
        remedy = (
            f"This torch ({torch.__version__}) {needs}. Update the driver, or install a torch that is built for it. "
            "To run on CPUs, set `device: cpu` in params.yaml."
        )
        raise GpuError(first_line(error).rstrip("."), remedy) from None


def share_compile_cache(folder: Path) -> None:
    """Call before torch is imported, which otherwise fixes a folder of its own under /tmp."""
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(folder))


def compiled_or_eager(first_call: Callable[[], object]) -> bool:
    """Makes the first call of some compiled code. If that fails, this process runs all such code uncompiled."""
    import torch

    try:
        first_call()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A missing compiler or header surfaces as any of a dozen errors.
        torch.compiler.set_stance("force_eager")
        note(f"torch.compile does not work here, so this runs uncompiled and somewhat slower: {first_line(error)}")
        return False
    return True


def try_compiler(device: "torch.device") -> None:
    """Compiles and runs a small function. That needs a C compiler and Python.h, or on a CPU a C++ compiler."""
    import torch

    torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))


def one_thread_each() -> None:
    """Clips are spread over threads instead: that is faster, and results do not depend on the number of cores."""
    import torch

    torch.set_num_threads(1)
    if platform.libc_ver()[0] == "glibc":  # Reusing freed memory spares each step a quarter of its time in page faults.
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**30), (M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


@cache
def cpu_has_bf16() -> bool:
    """Whether this processor multiplies bf16 natively. Planning asks too, so the answer does not come from torch."""
    features = Path("/proc/cpuinfo")
    return features.exists() and "avx512_bf16" in features.read_text()


def uses_bf16(precision: str, device: "torch.device") -> bool:
    import torch

    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bf16()
