"""`gen2balance init`."""

from collections.abc import Sequence
from pathlib import Path

from gen2balance.workspace.create import create


def run(folder: Path, preset: str | None, assignments: Sequence[str]) -> None:
    create(folder, preset, assignments)
    outer = next((parent for parent in folder.expanduser().resolve().parents if (parent / ".git").exists()), None)
    if outer:
        print(
            f"The workspace is a git repository of its own, inside {outer}. Commit there, and have {outer} ignore it."
        )
    print(f"Made {folder}. Its settings are in params.yaml. Next, from inside it:")
    print("  gen2balance check\n  gen2balance plan\n  snakemake results/table5.csv")
