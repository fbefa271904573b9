"""The checkpoints that `gen2balance gc` has freed. DVC's checkouts bring them back, but not into the store."""

from contextlib import suppress

from gen2balance.errors import UserError
from gen2balance.files import names_in, read_json
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.tracked import TRACKED


def mark_collected(workspace: Workspace, name: str) -> None:
    workspace.store.put(workspace.store.root / "collected" / name, b"")


def keys_behind_results(workspace: Workspace) -> set[str]:
    """The checkpoints that the rows under results/ were made from, whether they are in the store or only tracked."""
    from gen2balance.training import checkpoint

    keys = set()
    roots = (workspace.store.root / "checkpoints", workspace.root / TRACKED["checkpoints"])
    for metrics in workspace.root.glob("results/*/*/metrics.json"):
        with suppress(UserError, KeyError, StopIteration):
            test = read_json(metrics)["key"].partition("-")[2]
            key = read_json(next(path for root in roots if (path := root / f"results/{test}.json").exists()))["model"]
            while key:
                keys.add(key)
                path = next(path for root in roots if (path := root / f"models/{key}.safetensors").exists())
                key = checkpoint.read_record(path)["parent"]
    return keys


def collected(workspace: Workspace) -> frozenset[str]:
    """Paths from the store's root. One that a row on disk needs again, after `dvc exp apply` say, is not among them."""
    names = names_in(workspace.store.root / "collected")
    needed = keys_behind_results(workspace) if names else set()
    return frozenset(f"checkpoints/models/{name}" for name in names if name.removesuffix(".safetensors") not in needed)
