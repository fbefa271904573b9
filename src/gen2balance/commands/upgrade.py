"""`gen2balance upgrade`."""

from pathlib import Path

from gen2balance.errors import bullets
from gen2balance.workspace import links, upgrade
from gen2balance.workspace.folder import Workspace


def run() -> None:
    root = Workspace.around(Path.cwd()).root
    done = upgrade.apply(root)
    links.publish(Workspace(root))
    if not done.files:
        print("This workspace is up to date.")
        return
    changes = [f"{'Removed' if text is None else 'Wrote'} {name}." for name, text in sorted(done.files.items())]
    print(bullets("Upgraded this workspace:", changes + done.notes))
    print("Your prompts, clips and models are all kept. Look over `git diff`, run `dvc repro clips`, and commit.")
