"""`gen2balance publish`: the end of a DVC stage, which fills the folders that the stage versions."""

from pathlib import Path

from gen2balance.workspace import links
from gen2balance.workspace.folder import Workspace


def run(*, whole: bool) -> None:
    links.publish(Workspace.around(Path.cwd()), whole=whole)
