"""What is known of an encoder before it is opened. Planning reads this without torch."""

from pathlib import Path
from typing import NamedTuple

from gen2balance.config import FrozenModel
from gen2balance.errors import UserError
from gen2balance.files import read_json

OPEN_CLIP = "open_clip"


class Family(NamedTuple):
    text_share: float
    """How much its reading of the class names counts beside another encoder's. 0 if it reads no text."""
    options: tuple[str, ...] = ("frames", "size")
    """Those that it lets a user choose."""


FAMILIES = {
    "siglip": Family(1),
    "clip": Family(1),
    "xclip": Family(0.5, ()),
    "videoprism": Family(1),
    "videoprism_vision_model": Family(0),
    "vjepa2": Family(0, ("frames", "size", "layers")),
    "dinov2": Family(0),
    "dinov2_with_registers": Family(0),
    "dinov3_vit": Family(0),
    "dinov3_convnext": Family(0),
    OPEN_CLIP: Family(1, ("frames",)),
}
"""By transformers' model type."""


def model_type(folder: Path) -> str:
    if (folder / "open_clip_config.json").exists() and not (folder / "preprocessor_config.json").exists():
        return OPEN_CLIP
    if not (folder / "config.json").exists():
        raise UserError(f"The encoder in {folder} has neither config.json nor open_clip_config.json.")
    return read_json(folder / "config.json").get("model_type", "nameless")


def family_of(folder: Path, settings: FrozenModel) -> Family:
    kind = model_type(folder)
    if kind not in FAMILIES:
        raise UserError(
            f"The encoder {settings.model} is a {kind} model. The kinds are SigLIP and SigLIP 2 at a fixed size, CLIP, "
            "X-CLIP, VideoPrism, V-JEPA 2, DINOv2, DINOv3, open_clip's, and your own as FILE.py:NAME."
        )
    return allowing(FAMILIES[kind], settings)


def allowing(family: Family, settings: FrozenModel) -> Family:
    for option in ("frames", "size", "layers", "options"):
        if getattr(settings, option) and option not in family.options:
            raise UserError(f"The encoder {settings.model} does not take `{option}`.")
    return family
