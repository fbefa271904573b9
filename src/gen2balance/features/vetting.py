"""Whether a backbone can be loaded, told without its weights."""

import tempfile
from fnmatch import fnmatch
from pathlib import Path

from gen2balance import hub
from gen2balance.config import Backbone
from gen2balance.errors import UserError, first_line
from gen2balance.features.backbones import KNOWN_MODELS, check_view, read_config
from gen2balance.files import names_in
from gen2balance.store import Store


def check_backbone(backbone: Backbone, store: Store) -> str | None:
    """Raises a UserError if it cannot. Gives a message if the hub would have to say, and does not answer."""
    model = backbone.model
    if hub.is_local(model):
        folder = hub.locate(model)
        _check(backbone, folder, names_in(folder))
        return None
    if known := KNOWN_MODELS.get(model):
        size = known.size if known.architecture.positions == "sinusoid" else backbone.size
        check_view(backbone, size, known.patch, known.tubelet)
        return None
    try:
        folder = hub.locate(model, store)
    except UserError:
        return _ask_hub(backbone)
    _check(backbone, folder, names_in(folder))
    return None


def _ask_hub(backbone: Backbone) -> str | None:
    from huggingface_hub import errors, hf_hub_download, model_info

    hub.limit_timeout()
    with tempfile.TemporaryDirectory() as folder:  # In the hub's cache, a lone config.json would pass for the model.
        try:
            files = [file.rfilename for file in model_info(backbone.model, timeout=10).siblings or ()]
            if "config.json" in files:
                hf_hub_download(backbone.model, "config.json", local_dir=folder)
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise UserError(f"The backbone `{backbone.model}` is not a folder here, nor a model on the hub.") from None
        except Exception as error:  # The hub raises its own errors, and its HTTP library's.
            return (
                f"The backbone {backbone.model} could not be checked, since the hub did not answer: {first_line(error)}"
            )
        _check(backbone, Path(folder), files)
    return None


def _check(backbone: Backbone, folder: Path, files: list[str]) -> None:
    if "config.json" not in files:
        raise UserError(f"{backbone.model} is not a transformers model, since it has no config.json.")
    read_config(folder, backbone)
    if not any(fnmatch(name, "model*.safetensors") for name in files):
        raise UserError(f"{backbone.model} has no model.safetensors. Other formats can hold code, and are not read.")
