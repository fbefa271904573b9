"""The first DVC stage, which tells the later ones whether anything that they depend on has changed."""

import json

from gen2balance.files import digest, names_in, update
from gen2balance.pipeline import sharing
from gen2balance.pipeline.planner import Planner
from gen2balance.pipeline.workspace import MANIFEST

INPUTS = "data/inputs"


def survey(planner: Planner) -> None:
    """DVC cannot watch the real videos, the code or the store, so this writes their fingerprints for it.

    Each covers what is held together with what is needed, and so is the same before and after the work is done.
    """
    workspace, store = planner.workspace, planner.workspace.store
    if not (manifest := workspace.root / MANIFEST).exists():  # A benchmark's clips can be shared without its videos.
        planner.manifest.save(manifest)
    counts = sharing.held(store)
    planner.clip_jobs()
    for line in planner.supply.lines.values():
        if line.wanted:
            counts["clips"][str(line.shelf)] = len(line.made) + len(line.wanted)
    for orders in planner.supply.orders.values():
        counts["prompts"] |= {str(line.book): max(count, len(line.book)) for line, count in orders.values()}
    counts["released"] = dict.fromkeys(names_in(store.root / "prompts" / "released"), 1)
    models = {name.partition(".")[0] for name in names_in(store.checkpoint("").parent)}
    for table in planner.settings.tables:
        for output in (
            planner.table_output(table),
            *(planner.row_output(table, row.name) for row in planner.rows(table)),
        ):
            output.discard_if_stale()
        for test in (test for experiment in planner.experiments(table) for test in experiment.tests):
            run = test.run
            models.add(run.key)
            while run.parent:
                run = run.parent
                models.add(run.key)
    tables = {table: planner.table_output(table).key for table in planner.settings.tables}
    for name, value in {"clips": digest(counts), "models": [digest(sorted(models)), tables]}.items():
        update(workspace.root / INPUTS / f"{name}.json", json.dumps(value) + "\n")
