"""Finds model files. Jobs on compute nodes only look; downloading is a step of its own."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gen2balance.errors import PassingError, UserError, explained, first_line, note
from gen2balance.files import file_hash, names_in, read_json
from gen2balance.names import digest
from gen2balance.store import RIVAL, Store, free_space

WEIGHTS = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
LONGEST_TIMEOUT_SECONDS = 24 * 3600


def is_local(model: str) -> bool:
    """Whether a model setting is a path. The workspace makes every such path absolute."""
    return os.path.isabs(model)


def _pin(store: Store, model: str) -> Path:
    return store.root / "checkpoints" / "revisions" / f"{digest(model)}.json"


def is_pinned(model: str, store: Store) -> bool:
    """Whether the store has downloaded this hub model."""
    return _pin(store, model).exists()


def cache_folder() -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE)


def limit_timeout() -> None:
    """Call before asking the hub for a file. Some sites set its timeout to years, and over 24 days httpx2 fails."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT_SECONDS)


def _snapshot(model: str, commit: str | None, **options: bool) -> Any:
    from huggingface_hub import snapshot_download

    limit_timeout()
    parts = model.split("/", 2)
    download: Any = snapshot_download
    try:
        return download("/".join(parts[:2]), revision=commit, allow_patterns=parts[2:] or WEIGHTS, **options)
    except Exception as error:  # The hub raises its own errors, its HTTP library's, and ValueError for a bad id.
        if explained(error):
            raise
        cause = first_line(error)
        raise PassingError(f"The model `{model}` is not a folder here, and the hub did not give it: {cause}") from None


def download_size(model: str, commit: str | None = None) -> int:
    """The bytes that are still to come, by the hub's listing. Raises UserError if the disk has no room for them."""
    size = sum(file.file_size or 0 for file in _snapshot(model, commit, dry_run=True) if file.will_download)
    free = free_space(cache_folder()).bytes
    if size > free:
        raise UserError(
            f"{model} is a download of {size / 1e9:,.1f} GB, and {cache_folder()} has {free / 1e9:,.1f} GB free. "
            "Set HF_HOME to a folder on a larger disk that the compute nodes can see."
        )
    return size


def locate(model: str, store: Store | None = None, *, download: bool = False, commit: str | None = None) -> Path:
    """The folder of OWNER/REPO or the file OWNER/REPO/FILE, at `commit` or else the one that the store pinned."""
    if is_local(model):
        if not os.path.exists(model):
            raise UserError(f"The model {model} does not exist.")
        return Path(model)
    if not commit and store and is_pinned(model, store):
        commit = read_json(_pin(store, model))["revision"]
    if download:
        with suppress(PassingError):  # With no listing, the download says what is wrong, or finds all in its cache.
            if size := download_size(model, commit):
                note(f"Downloading {size / 1e9:,.1f} GB of {model} to {cache_folder()}.")
    folder = Path(_snapshot(model, commit, local_files_only=not download))
    if store and download:
        store.put_json(_pin(store, model), {"model": model, "revision": folder.name})
    return folder.joinpath(*model.split("/", 2)[2:])


def obtain(model: str, store: Store, commit: str | None = None) -> Path:
    """Downloads a model unless it is here at its pinned commit, so a machine that has it needs no network."""
    if is_local(model) or is_pinned(model, store):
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
