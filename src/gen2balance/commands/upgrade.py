"""`gen2balance upgrade`."""

from pathlib import Path

from gen2balance.errors import bullets
from gen2balance.workspace import upgrade
from gen2balance.workspace.folder import Workspace


def run() -> None:
    done = upgrade.apply(Workspace.around(Path.cwd()).root)
    if not done.files:
        print("This workspace is up to date.")
        return
    changes = [f"{'Removed' if text is None else 'Wrote'} {name}." for name, text in sorted(done.files.items())]
    print(bullets("Upgraded this workspace:", changes + done.notes))
    print("Your prompts, clips and models are as they were. Look over `git diff`, and commit.")
