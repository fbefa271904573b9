"""Finds model files. Jobs on compute nodes only look; downloading is a step of its own."""

import os
from contextlib import suppress
from pathlib import Path

from gen2balance.errors import UserError
from gen2balance.files import file_hash, names_in, read_json
from gen2balance.names import digest
from gen2balance.store import RIVAL, Store

WEIGHTS = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]


def is_local(model: str) -> bool:
    """Whether a model setting is a path. The workspace makes every such path absolute."""
    return os.path.isabs(model)


def _pin(store: Store, model: str) -> Path:
    return store.root / "checkpoints" / "revisions" / f"{digest(model)}.json"


def is_pinned(model: str, store: Store) -> bool:
    """Whether the store has downloaded this hub model."""
    return _pin(store, model).exists()


def locate(model: str, store: Store | None = None, *, download: bool = False, commit: str | None = None) -> Path:
    """The folder of OWNER/REPO or the file OWNER/REPO/FILE, at `commit` or else the one that the store pinned."""
    if is_local(model):
        if not os.path.exists(model):
            raise UserError(f"The model {model} does not exist.")
        return Path(model)
    from huggingface_hub import snapshot_download

    parts = model.split("/", 2)
    repo = "/".join(parts[:2])
    file = "".join(parts[2:])
    pinned = read_json(_pin(store, model))["revision"] if store and _pin(store, model).exists() else None
    try:
        patterns = [file] if file else WEIGHTS
        folder = Path(
            snapshot_download(repo, revision=commit or pinned, allow_patterns=patterns, local_files_only=not download)
        )
    except Exception as error:  # The hub raises its own errors, its HTTP library's, and ValueError for a bad id.
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"The model `{model}` is not a folder here, and the hub did not give it: {cause}") from None
    if store and download:
        store.put_json(_pin(store, model), {"model": model, "revision": folder.name})
    return folder / file


def obtain(model: str, store: Store, commit: str | None = None) -> Path:
    """Downloads a model unless it is here at its pinned commit, so a machine that has it needs no network."""
    if is_local(model) or _pin(store, model).exists():
        with suppress(UserError):
            return locate(model, store, commit=commit)
    return locate(model, store, download=True, commit=commit)


def revision(model: str, store: Store | None) -> str:
    """A hub model's commit, or a hash of a folder's configuration files."""
    found = locate(model, store)
    if not is_local(model):
        return next(path.name for path in (found, *found.parents) if path.parent.name == "snapshots")
    files = sorted(found.rglob("*config.json")) if found.is_dir() else [found]
    return "local-" + digest([file_hash(file) for file in files])


def identity(model: str, store: Store) -> str:
    """A hub id stands for its pinned commit. Once clones have pinned different ones, the commit is spelt out."""
    pin = _pin(store, model)
    if pin.exists() and names_in(pin.parent, pin.stem + RIVAL):
        return f"{model}@{read_json(pin)['revision']}"
    return model
