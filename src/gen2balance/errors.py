"""The one error that is shown without a traceback."""

import errno
import sys
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


class PassingError(UserError):
    """One that may be gone by the next attempt, or on another node."""


def bullets(title: str, items: Sequence[str]) -> str:
    return "\n".join([title, *("  - " + item.replace("\n", "\n    ") for item in items)])


def some(items: Iterable[object], shown: int = 5) -> str:
    """The first few, and the number of the rest."""
    names = list(map(str, items))
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def may_pass(error: BaseException) -> bool:
    """Whether a job that met this fault is worth trying again.

    Only a fault that is explained, and that the machine did not cause, is known to last. A UserError is often a
    wording of the machine's fault, such as a read that timed out, so its causes are looked at too.
    """
    cause: BaseException | None = error
    while cause:
        is_system_fault = isinstance(cause, OSError) and not isinstance(cause, PermissionError)
        if is_system_fault or isinstance(cause, PassingError) or _is_out_of_memory(cause):
            return True
        cause = cause.__cause__ or cause.__context__
    return explained(error) is None


def explained(error: BaseException) -> str | None:
    """The message for a fault that is the machine's or the user's, and not ours."""
    if isinstance(error, UserError):
        return str(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full ({error}). Finished work is kept: free some space and run again."
    if _is_out_of_memory(error):
        return (
            f"Out of memory ({str(error).partition('. ')[0]}). Finished work is kept. "
            "For generation set generator.offload to blocks; for training lower train.batch_size."
        )
    if isinstance(error, PermissionError):
        return f"{error}. If it is in a store that you share, its owner can run `chmod -R g+rwX` on the store."
    return None
