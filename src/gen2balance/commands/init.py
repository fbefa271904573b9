"""`gen2balance init`."""

import json
from collections.abc import Sequence
from pathlib import Path

from gen2balance.pipeline import gpus
from gen2balance.workspace.create import create
from gen2balance.workspace.presets import GPU_ENCODERS

OWN_STEPS = """\
  gen2balance check
  snakemake results/advice.csv    # the best model that costs nothing, and whether clips would improve it
  gen2balance plan                # what they would cost
  snakemake results/best.csv"""
PAPERS_STEPS = "  gen2balance check\n  gen2balance plan\n  snakemake results/table5.csv"


def run(folder: Path, preset: str | None, assignments: Sequence[str]) -> None:
    if not preset and gpus.visible():
        assignments = [f"encoders={json.dumps(GPU_ENCODERS)}", *assignments]
    create(folder, preset, assignments)
    outer = next((parent for parent in folder.expanduser().resolve().parents if (parent / ".git").exists()), None)
    if outer:
        print(
            f"The workspace is a git repository of its own, inside {outer}. Commit there, and have {outer} ignore it."
        )
    print(f"Made {folder}. Its settings are in params.yaml. Next, from inside it:")
    print(OWN_STEPS if preset in (None, "small") else PAPERS_STEPS)
