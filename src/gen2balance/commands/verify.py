"""`gen2balance verify`: the store, or a DVC remote, against the records."""

from gen2balance.errors import bullets
from gen2balance.workspace.links import open_workspace
from gen2balance.workspace.verify import verify_store


def run(remote: str | None, *, repair: bool, forget: bool) -> int:
    """`remote` is a remote's name, "" for the default one, or None for the store."""
    workspace = open_workspace()
    if remote is None:
        checked, faults = verify_store(workspace, repair=repair, forget=forget)
    else:
        from gen2balance.pipeline.remote import verify_remote

        checked, faults = verify_remote(workspace, remote or None, repair=repair)
    print(bullets(f"Checked {checked:,} files, and found:", faults) if faults else f"All {checked:,} files are intact.")
    return 2 if faults and not (repair or forget) else 0
