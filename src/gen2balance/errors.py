"""The one error that is shown without a traceback."""

import errno
import sys
from collections.abc import Sequence


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


def bullets(title: str, items: Sequence[str]) -> str:
    return "\n".join([title, *("  - " + item.replace("\n", "\n    ") for item in items)])


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def explained(error: BaseException) -> str | None:
    """The message for a fault that is the machine's or the user's, and not ours."""
    if isinstance(error, UserError):
        return str(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full ({error}). Finished work is kept: free some space and run again."
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return (
            f"Out of memory ({str(error).partition('. ')[0]}). Finished work is kept. "
            "For generation set generator.offload to blocks; for training lower train.batch_size."
        )
    if isinstance(error, PermissionError):
        return f"{error}. If it is in a store that you share, its owner can run `chmod -R g+rwX` on the store."
    return None
