"""`gen2balance init`."""

from collections.abc import Sequence
from pathlib import Path

from gen2balance.workspace.create import create


def run(folder: Path, preset: str | None, assignments: Sequence[str]) -> None:
    create(folder, preset, assignments)
    print(f"Made {folder}. Its settings are in params.yaml. Next, from inside it:")
    print("  gen2balance check\n  gen2balance plan\n  snakemake results/table5.csv")
