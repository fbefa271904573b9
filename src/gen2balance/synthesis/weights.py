"""Which weights a collection's clips were made with. Its name tells only the files' last names."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gen2balance import hub
from gen2balance.errors import UserError
from gen2balance.files import names_in, read_json
from gen2balance.names import digest, tag
from gen2balance.store import Store
from gen2balance.synthesis.recipe import Recipe

SAMPLED_BYTES = 256
MAX_HEADER_BYTES = 10**8


def _header(file: Path) -> tuple[dict[str, Any], int]:
    """The `dtype` and `data_offsets` of each tensor in a safetensors file, and where those offsets count from."""
    with open(file, "rb") as data:
        length = int.from_bytes(data.read(8), "little")
        try:
            tensors = json.loads(data.read(min(length, MAX_HEADER_BYTES)))
        except ValueError:
            raise UserError(f"{file} is not a safetensors file.") from None
    tensors.pop("__metadata__", None)
    return tensors, 8 + length


def bytes_by_dtype(folder: Path) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for file in folder.rglob("*.safetensors"):
        for tensor in _header(file)[0].values():
            start, end = tensor["data_offsets"]
            sizes[tensor["dtype"]] += end - start
    return sizes


def _sample(file: Path) -> str:
    """A hash of each tensor's name and first values. Training changes those, and reading all would take minutes."""
    sample = hashlib.sha256()
    tensors, origin = _header(file)
    with open(file, "rb", buffering=0) as data:
        for name, tensor in sorted(tensors.items()):
            start, end = tensor["data_offsets"]
            sample.update(name.encode() + os.pread(data.fileno(), min(end - start, SAMPLED_BYTES), origin + start))
    return sample.hexdigest()


def fingerprints(recipe: Recipe, store: Store, *, local_only: bool = False) -> dict[str, str]:
    """Of the model and of any LoRA, by setting. A copy of a hub model has the same as the model."""
    found = {}
    for setting, model in (("model", recipe.model), ("lora", recipe.lora)):
        if model and recipe.model and (not local_only or (hub.is_local(model) and os.path.exists(model))):
            path = hub.locate(model, store)
            files = [path] if path.is_file() else sorted(path.rglob("*.safetensors"))
            found[setting] = digest([_sample(file) for file in files])
    return found


def copy_prefix(recipe: Recipe) -> str:
    """Starts the name of a model's copy in the store. Its fingerprint ends it."""
    return f"{tag(os.path.basename(recipe.model.rstrip('/')))}."


def recorded(store: Store, collection: str) -> list[str]:
    """The names of the weights that made a collection. Only clones that did not know of each other give it several."""
    files = names_in(store.root / "synthetic" / collection, "weights-")
    return [file.removeprefix("weights-").removesuffix(".json") for file in files]


def _path(store: Store, collection: str, name: str) -> Path:
    return store.root / "synthetic" / collection / f"weights-{name}.json"


def check(store: Store, collection: str, recipe: Recipe, here: Mapping[str, str]) -> None:
    """A collection is that of its first weights by name."""
    for name in recorded(store, collection)[:1]:
        made_with = read_json(_path(store, collection, name))
        for part, setting, model in (
            ("model", recipe.model_setting, recipe.model),
            ("lora", "generator.lora", recipe.lora),
        ):
            if part in here and here[part] != made_with.get(part):
                raise UserError(
                    f"{setting} is {model}, but the clips of {collection} were made with other weights "
                    "of that name. Set generator.label to give these weights clips of their own."
                )


def claim(store: Store, collection: str, recipe: Recipe) -> str | None:
    """Before any clip is made: records the weights or refuses them. Gives their name, if the recipe has any."""
    here = fingerprints(recipe, store)
    if not here:
        return None
    with store.claim("weights", collection):
        check(store, collection, recipe, here)
        store.put_json(_path(store, collection, digest(here, 8)), here)
    return digest(here, 8)
