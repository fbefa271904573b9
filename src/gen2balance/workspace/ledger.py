"""The count of prompts and clips ever made. It is in git, so a clone knows what it has not pulled."""

import json
from typing import Any

from gen2balance.files import check_format, read_json, update
from gen2balance.prompts.log import prompt_logs
from gen2balance.store import Store
from gen2balance.workspace.folder import Workspace

LEDGER = "data/ledger.json"
FORMAT = 1
PULL = "Run `dvc pull`. If they are lost for good, `gen2balance verify --forget` lets them be made again."
Counts = dict[str, dict[str, int]]


def held(store: Store) -> Counts:
    return {
        "prompts": {str(prompt_log): count for prompt_log in prompt_logs(store) if (count := len(prompt_log))},
        "clips": {str(clip_dir): count for clip_dir in store.clip_dirs() if (count := len(clip_dir.made()))},
    }


def read(workspace: Workspace) -> Counts:
    path = workspace.root / LEDGER
    saved: dict[str, Any] = read_json(path) if path.exists() else {"format": FORMAT}
    check_format(saved.get("format"), FORMAT, path)
    return {kind: saved.get(kind, {}) for kind in ("prompts", "clips")}


def write(workspace: Workspace, counts: Counts) -> None:
    update(workspace.root / LEDGER, json.dumps({"format": FORMAT, **counts}, indent=1, sort_keys=True) + "\n")


def shortfall(ledger: Counts, here: Counts) -> list[str]:
    return [
        f"{name}: {here[kind].get(name, 0)} of {count} {kind}"
        for kind, counts in ledger.items()
        for name, count in counts.items()
        if here[kind].get(name, 0) < count
    ]


def merged(ledger: Counts, here: Counts) -> Counts:
    """The larger of each count."""
    return {
        kind: ledger[kind] | {name: max(count, ledger[kind].get(name, 0)) for name, count in here[kind].items()}
        for kind in here
    }
