"""A trained top or head in safetensors, with a record of what made it and a hash of its weights."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gen2balance.errors import UserError
from gen2balance.files import check_format
from gen2balance.store import Store

if TYPE_CHECKING:
    from gen2balance.features.vit import Top

FORMAT = 2
"""That of a head on frozen encoders. A trained top is still written as format 1."""


def _hash(weights: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()


def encode(top: "Top", record: dict[str, Any]) -> bytes:
    return encode_arrays({name: value.cpu().numpy() for name, value in top.state_dict().items()}, record)


def encode_arrays(weights: dict[str, np.ndarray], record: dict[str, Any]) -> bytes:
    weights = {name: value.copy(order="C") for name, value in weights.items()}
    version = 2 if "encoders" in record else 1
    return save(weights, {"gen2balance": json.dumps(record | {"format": version, "sha256": _hash(weights)})})


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, "np") as file:
            record = json.loads(file.metadata()["gen2balance"])
            check_format(record["format"], FORMAT, path)
            yield file, record
    except FileNotFoundError:
        raise UserError(f"The checkpoint {path} is not here. Run `dvc pull`, or build its row again.") from None
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise UserError(
            f"The checkpoint {path} is damaged. `gen2balance verify --repair` sets it aside to be trained again."
        ) from None


def read_record(path: Path) -> dict[str, Any]:
    """What made a checkpoint, without reading its weights."""
    with _opened(path) as (_, record):
        return record


def lineage(store: Store, key: str) -> list[dict[str, Any]]:
    """The records of a checkpoint and of the stages before it that are here, first stage first."""
    records = [read_record(store.checkpoint(key))]
    while records[0]["parent"] and store.checkpoint(records[0]["parent"]).exists():
        records.insert(0, read_record(store.checkpoint(records[0]["parent"])))
    return records


def read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    with _opened(path) as (file, record):
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if record["sha256"] != _hash(weights):
            raise ValueError("the weights do not match their hash")
        return weights, record


def restore(top: "Top", path: Path) -> dict[str, Any]:
    import torch

    weights, record = read(path)
    top.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    return record
