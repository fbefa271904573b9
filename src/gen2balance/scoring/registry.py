"""The encoders that scores use, by the setting that names each one's model. None imports torch until it is opened."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from gen2balance import hub
from gen2balance.config import Scoring
from gen2balance.store import Store

if TYPE_CHECKING:
    from gen2balance.scoring.encoders.base import Encoder

Role = Literal["image_model", "text_model", "i3d", "viclip"]


@dataclass(frozen=True)
class EncoderInfo:
    model: Callable[[Scoring], str]
    open: Callable[[Scoring, str, Store], Encoder]
    """Takes the settings, the precision and the store."""


def _image_model(settings: Scoring, precision: str, store: Store) -> Encoder:
    from gen2balance.scoring.encoders.measuring import ImageModel

    return ImageModel(hub.locate(settings.image_model, store), precision)


def _text_model(settings: Scoring, precision: str, store: Store) -> Encoder:
    from gen2balance.scoring.encoders.measuring import text_model

    return text_model(hub.locate(settings.text_model, store), precision)


def _i3d(settings: Scoring, precision: str, store: Store) -> Encoder:
    from gen2balance.scoring.encoders.measuring import I3D

    return I3D(Path(settings.i3d or ""), settings.i3d_sha256)


def _viclip(settings: Scoring, precision: str, store: Store) -> Encoder:
    from gen2balance.scoring.encoders.measuring import ViCLIP

    return ViCLIP(Path(settings.viclip or ""), agreed=settings.run_viclip_code)


ENCODERS: dict[Role, EncoderInfo] = {
    "image_model": EncoderInfo(lambda settings: settings.image_model, _image_model),
    "text_model": EncoderInfo(lambda settings: settings.text_model, _text_model),
    "i3d": EncoderInfo(lambda settings: settings.i3d or "", _i3d),
    "viclip": EncoderInfo(lambda settings: settings.viclip or "", _viclip),
}


def image_role(settings: Scoring) -> Role:
    """The encoder for distances: the paper's own if the user has its weights."""
    return "i3d" if settings.i3d else "image_model"


def text_role(settings: Scoring) -> Role:
    return "viclip" if settings.viclip else "text_model"
