"""`gen2balance import`."""

from collections.abc import Sequence
from pathlib import Path

from gen2balance.pipeline import sharing
from gen2balance.pipeline.workspace import Workspace
from gen2balance.synthesis.recipe import collection
from gen2balance.synthesis.release import Importer, released_collection


def import_release(workspace: Workspace, paths: Sequence[Path]) -> str:
    """The split files beside `dataset.train` are read too, if it is one of the authors' own."""
    settings, store = workspace.settings, workspace.store
    sharing.adopt(workspace)
    train = workspace.path(settings.dataset.train or "")
    beside = sorted(train.parent.parent.glob("balanced*/train.csv")) if train.is_file() else []
    importer = Importer(store, settings.dataset.benchmark)
    counts = importer.run([path.expanduser().absolute() for path in paths], beside)
    sharing.publish(workspace)
    lines = ["Imported: " + ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) + "."]
    if importer.unordered:
        lines.append(
            "No split file of K100-LT is known, and its B=330 split is not the first clips by index. "
            "Import its annotations folder too."
        )
    ours = collection(settings.dataset.name, settings.prompts, settings.generator)
    benchmark = settings.dataset.benchmark
    if benchmark == "none" or ours != released_collection(benchmark):
        lines.append(
            "This workspace's settings name other clips. The released ones are used under a benchmark preset's "
            "dataset.name, prompts.tier and generator."
        )
    return "\n".join(lines)
