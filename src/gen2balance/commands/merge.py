"""`gen2balance merge`: after `git pull` or `git merge`, the union of both sides' prompts, clips and judgements."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from gen2balance.errors import UserError, bullets
from gen2balance.files import link, replace
from gen2balance.pipeline.dvc_adapter import Objects, open_objects, versioned_folders
from gen2balance.workspace import ledger, links, upgrade
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.ledger import LEDGER, Ledger

SIDES = ("HEAD", "MERGE_HEAD", "REBASE_HEAD", "HEAD^2")
REBUILT = re.compile(
    r"dvc\.lock|data/(CARD\.md|ledger\.json|manifest\.json|inputs/.*)"
    r"|results/([\w-]+\.(csv|md|tex|json|svg)|(per_class|curves|predictions)/.*|[\w-]+/[\w-]+/metrics\.json)"
)
"""The files in git that a run writes. Either side's will do, since the next run writes them again if it must."""


def _git(root: Path, *words: str) -> bytes | None:
    done = subprocess.run(["git", *words], cwd=root, capture_output=True)
    return None if done.returncode else done.stdout


def _versions(root: Path, path: str) -> list[bytes]:
    return list(dict.fromkeys(text for side in SIDES if (text := _git(root, "show", f"{side}:./{path}"))))


def _adopt_version(workspace: Workspace, objects: Objects, lock: str) -> None:
    """Lays out the files of one dvc.lock as links into DVC's cache, and takes them into the store."""
    (workspace.root / ".dvc" / "tmp").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.root / ".dvc" / "tmp") as copy:
        for folder, index in versioned_folders(lock).items():
            listing = objects.listing(index) or {}
            objects.fetch(listing.values())
            for path, oid in listing.items():
                target = Path(copy, folder, path)
                if objects.cached(oid).exists() and ".." not in Path(path).parts and target.is_relative_to(copy):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    link(objects.cached(oid), target)
        links.adopt(workspace, Path(copy))


def merge(root: Path, remote: str | None = None) -> list[str]:
    """Gives the files that still conflict, which are the user's own."""
    listed = _git(root, "diff", "--name-only", "--relative", "--diff-filter=U", "-z") or b""
    conflicts = [path for path in listed.decode().split("\0") if path]
    if "params.yaml" in conflicts and "<<<<<<<" in (root / "params.yaml").read_text(encoding="utf-8"):
        raise UserError("Both sides changed params.yaml. Choose the settings in it, and run `gen2balance merge` again.")
    union = Ledger()
    for text in _versions(root, LEDGER):
        union |= Ledger.parse(json.loads(text), root / LEDGER)
    rebuilt = [path for path in conflicts if REBUILT.fullmatch(path)]
    for path in rebuilt:
        replace(root / path, _git(root, "show", f":2:./{path}") or _git(root, "show", f":3:./{path}") or b"")
    (Ledger.read(root) | union).write(root)

    workspace = Workspace(root)
    upgrade.require_current(workspace)
    links.adopt(workspace)
    with open_objects(root, remote) as objects:
        for lock in _versions(root, "dvc.lock"):
            _adopt_version(workspace, objects, lock.decode())
    links.publish(workspace)
    short = workspace.ledger.only(workspace.owns).shortfall(ledger.held(workspace.store))
    if short:
        title = "The remote lacks some of the other side's work. Have them run `gen2balance push`, then merge again:"
        raise UserError(bullets(title, short[:20]))
    _git(root, "add", "--", LEDGER, *rebuilt)
    return [path for path in conflicts if path not in rebuilt]


def run(remote: str | None) -> None:
    conflicts = merge(Workspace.around(Path.cwd()).root, remote)
    print("This clone now has the prompts, clips and judgements of both sides.")
    if conflicts:
        print(bullets("These files of yours are still to be resolved with git:", conflicts))
    print("Next: dvc repro && gen2balance push && git add -A && git commit && git push")
