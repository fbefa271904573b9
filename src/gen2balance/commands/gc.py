"""`gen2balance gc`: frees caches and checkpoints that nothing uses. Never a prompt, a clip or a prediction."""

import shutil
import sys
from pathlib import Path

from gen2balance.errors import UserError, bullets
from gen2balance.files import names_in, size_of
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning.runs import Experiment
from gen2balance.planning.selection import missing_clips
from gen2balance.planning.usage import experiments_in_use
from gen2balance.store import Store
from gen2balance.synthesis.weights import copy_prefix
from gen2balance.workspace import links
from gen2balance.workspace.collected import keys_behind_results, mark_collected
from gen2balance.workspace.folder import Workspace

LISTED = 50


def _copies_in_use(store: Store, used: list[Experiment]) -> set[str]:
    """The copies of generators that still have clips to make."""
    missing = missing_clips(selection for experiment in used for selection in experiment.clips)
    models = {copy_prefix(source.collection.recipe) for source in missing}
    return {name for model in models for name in names_in(store.model_copies, model)}


def garbage(workspace: Workspace) -> list[Path]:
    """In a shared store, that is only among the checkpoints that no other project has used."""
    store = workspace.store
    experiments = experiments_of(workspace)
    used = experiments_in_use(experiments)
    stages = [stage for experiment in used for run in experiment.runs for stage in run.stages]
    scores = [experiments.fill_quality(), *(score for experiment in used for score in experiment.scores.values())]
    scores += [experiment.distance for experiment in used if experiment.distance]
    heads = [head for experiment in used for head in experiment.heads]
    encoders = {key for score in scores for key in score.encoders.values()}
    encoders |= {encoder.key for head in heads for encoder in head.inputs.encoders}
    kept = (
        {stage.key for stage in stages}
        | {head.key for head in heads}
        | keys_behind_results(workspace)
        | links.others_keys(workspace)
    )
    own = links.own_keys(workspace)
    models = store.checkpoint("").parent
    keys = {name: name.removesuffix(".safetensors") for name in names_in(models)}
    found = [models / name for name, key in keys.items() if key not in kept and (own is None or key in own)]
    caches = {
        store.token_cache(""): {stage.cache_key for stage in stages},
        store.cache / "vectors": encoders,
        store.model_copies: _copies_in_use(store, used),
        store.root / "resume": {f"{stage.key}.pt" for stage in stages},
    }
    return found + [folder / name for folder, names in caches.items() for name in names_in(folder) if name not in names]


def run(*, agreed: bool) -> None:
    workspace = links.open_workspace()
    store = workspace.store
    if runs := store.live_runs():
        raise UserError(f"A run is under way in this store ({', '.join(runs)}). Free space when it has ended.")
    sizes = {path: size_of(path) for path in garbage(workspace)}
    if not sizes:
        print("There is nothing to free.")
        return
    largest = sorted(sizes, key=lambda path: -sizes[path])
    lines = [f"{sizes[path] / 1e6:10,.1f} MB  {path.relative_to(store.root)}" for path in largest[:LISTED]]
    lines += [f"and {len(sizes) - LISTED:,} smaller ones"] if len(sizes) > LISTED else []
    print(bullets(f"No listed or built table uses these {sum(sizes.values()) / 1e9:,.2f} GB:", lines))
    if not agreed and not (sys.stdin.isatty() and input("Delete them? [y/N] ").strip().lower() in ("y", "yes")):
        print("Nothing was deleted. `gen2balance gc --yes` deletes them.")
        return
    for path in sizes:
        if path.suffix == ".safetensors":
            mark_collected(workspace, path.name)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    links.link_out(workspace)
    print("Deleted. DVC's cache keeps those that it has versioned until `dvc repro` and `dvc gc --workspace`.")
