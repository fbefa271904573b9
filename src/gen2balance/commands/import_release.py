"""`gen2balance import`."""

from collections.abc import Sequence
from pathlib import Path

from gen2balance.synthesis.generators import collection
from gen2balance.synthesis.release import Importer, released_collection
from gen2balance.workspace import links
from gen2balance.workspace.folder import Workspace


def import_release(workspace: Workspace, paths: Sequence[Path]) -> str:
    """The split files beside `dataset.train` are read too, if it is one of the authors' own."""
    settings = workspace.settings
    store = workspace.store
    train = workspace.path(settings.dataset.train or "")
    split_files = sorted(train.parent.parent.glob("balanced*/train.csv")) if train.is_file() else []
    store.mark_format()
    importer = Importer(store, settings.dataset.benchmark)
    counts = importer.run([path.expanduser().absolute() for path in paths], split_files)
    links.publish(workspace)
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


def run(paths: Sequence[Path]) -> None:
    print(import_release(links.open_workspace(), paths))
