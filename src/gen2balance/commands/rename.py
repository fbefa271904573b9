"""`gen2balance rename`."""

from gen2balance.workspace.links import open_workspace
from gen2balance.workspace.renames import rename


def run(old: str, new: str) -> None:
    rename(open_workspace(), old, new)
    print(f"`{new}` now has the prompts, clips and verdicts of `{old}`. Commit data/ledger.json.")
