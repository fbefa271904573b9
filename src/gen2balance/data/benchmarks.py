"""The paper's benchmarks and results, as its authors published them (Gatti et al., arXiv 2606.22416)."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Published(NamedTuple):
    name: str
    clips: int
    group: str


@cache
def _table(name: str) -> list[dict[str, str]]:
    with open(Path(__file__).with_name("published") / f"{name}.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def classes(benchmark: str) -> list[Published]:
    """In the order of the authors' numeric labels."""
    return [Published(row["name"], int(row["train_count"]), row["group"]) for row in _table(benchmark)]


def result(benchmark: str, table: str, row: str) -> dict[str, float]:
    """The paper's figures for a row, as columns to stand beside ours."""
    for line in _table("results"):
        if (line["benchmark"], line["table"], line["row"]) == (benchmark, table, row):
            figures = {key: float(line[key]) for key in ("few", "tail", "head", "rareact", "avg") if line[key]}
            return {
                f"published_{key}": v for key, v in (figures | ({"B": int(line["B"])} if line["B"] else {})).items()
            }
    return {}
