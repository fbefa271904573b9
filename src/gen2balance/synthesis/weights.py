"""Which weights a collection's clips were made with. Its name tells only the files' last names."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from gen2balance import hub
from gen2balance.errors import UserError
from gen2balance.files import names_in, read_json
from gen2balance.names import digest
from gen2balance.store import Store
from gen2balance.synthesis.recipe import Recipe

SAMPLED_BYTES = 256
MAX_HEADER_BYTES = 10**8


def _sample(file: Path) -> str:
    """A hash of each tensor's name and first values. Training changes those, and reading all would take minutes."""
    sample = hashlib.sha256()
    with open(file, "rb", buffering=0) as data:
        length = int.from_bytes(data.read(8), "little")
        try:
            tensors = json.loads(data.read(min(length, MAX_HEADER_BYTES)))
        except ValueError:
            raise UserError(f"{file} is not a safetensors file.") from None
        tensors.pop("__metadata__", None)
        for name, tensor in sorted(tensors.items()):
            start, end = tensor["data_offsets"]
            sample.update(name.encode() + os.pread(data.fileno(), min(end - start, SAMPLED_BYTES), 8 + length + start))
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
        for setting, model in (("model", recipe.model), ("lora", recipe.lora)):
            if setting in here and here[setting] != made_with.get(setting):
                raise UserError(
                    f"generator.{setting} is {model}, but the clips of {collection} were made with other weights "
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
