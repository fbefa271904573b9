"""`gen2balance push`."""

from gen2balance.pipeline.remote import push
from gen2balance.workspace.links import open_workspace


def run(remote: str | None) -> None:
    print(f"The remote has all {push(open_workspace(), remote):,} files. Commit dvc.lock, and `git push`.")
