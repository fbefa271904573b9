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
            "For generation set generator.preset to 24gb; for training lower train.batch_size."
        )
    return str(error) if isinstance(error, PermissionError) else None
