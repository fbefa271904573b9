"""A person's verdicts on clips: a CSV file in which the last word on a clip counts."""

import csv
import os
import re
from pathlib import Path

from gen2balance.errors import UserError
from gen2balance.files import read_text

FILE = "data/verdicts.csv"
VERDICTS = ("accept", "reject", "none")


def read(path: Path) -> dict[str, str]:
    """COLLECTION/CLASS/ID to accept or reject. The file may have been through a spreadsheet."""
    verdicts = {}
    for number, line in enumerate(read_text(path).splitlines() if path.exists() else (), 1):
        cells = [cell.strip(' "').lower() for cell in re.split(r"[,;\t|]", line)]
        clips = [cell for cell in cells if cell.count("/") == 2]
        said = [cell for cell in cells if cell in VERDICTS]
        if len(clips) == len(said) == 1:
            verdicts[clips[0].removesuffix(".mp4")] = said[0]
        elif said or any(re.fullmatch(r"\S*\.\S*/\S+/\S+", clip) for clip in clips):
            raise UserError(f"{path}, line {number}: expected COLLECTION/CLASS/ID and one of {', '.join(VERDICTS)}.")
    return {clip: verdict for clip, verdict in verdicts.items() if verdict != "none"}


def append(path: Path, header: list[str], *rows: list[str]) -> None:
    """On disk by the time it returns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    earlier = path.read_bytes() if path.exists() else b""
    with open(path, "a", newline="", encoding="utf-8") as file:
        file.write("\n" if earlier and not earlier.endswith(b"\n") else "")
        csv.writer(file, lineterminator="\n").writerows(rows if earlier else [header, *rows])
        file.flush()
        os.fsync(file.fileno())
