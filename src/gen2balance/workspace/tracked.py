"""The folders that DVC tracks, and which files belong in them."""

import os
import re
from pathlib import Path

TRACKED = {"prompts": "data/prompts", "synthetic": "data/synthetic", "checkpoints": "results/checkpoints"}
"""Each shared part of the store, and the folder of links to it. Clips come before what is made from them."""
DERIVED = ("synthetic/metadata.jsonl", "synthetic/README.md")
"""Files of the tracked folders that are written from the store, and are no part of it."""

_OURS = re.compile(
    r"""
      prompts/released/[^/]+\.json
    | prompts/[^/]+/[^/]+/(profile|\d{6}-\d{6}|correction-\w+)(~\w+)?\.json
    | synthetic/[^/]+/(weights|round)-[\w~]+\.json
    | synthetic/[^/]+/[^/]+/((records|list|verdicts|lost)-[\w~-]+\.json|[\w-]+(~\w+)?\.mp4)
    | checkpoints/models/\w+(~\w+)?\.safetensors
    | checkpoints/(results|revisions)/[^/]+\.json
    """,
    re.VERBOSE,
)


def is_ours(path: str) -> bool:
    """Whether the store has files such as this one, which is given from the store's root."""
    return _OURS.fullmatch(path) is not None


def is_pool(collection: str) -> bool:
    return collection.split(".")[1:2] == ["pool"]


def inodes(folder: Path) -> dict[str, int]:
    """What a folder holds. If two folders give the same, they are links to the same files, with no subfolder."""
    try:
        return {entry.name: entry.inode() for entry in os.scandir(folder) if entry.name[0] != "."}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def looks_same(one: Path, other: Path) -> bool:
    """Whether two files are links to one, or one is a copy of the other that nothing has touched since."""
    first, second = one.stat(), other.stat()
    return (first.st_size, first.st_mtime_ns) == (second.st_size, second.st_mtime_ns)
