"""An encoder as the settings name it."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gen2balance import hub
from gen2balance.config import FrozenModel
from gen2balance.plugins import Plugin
from gen2balance.scoring.families import Family, allowing, family_of
from gen2balance.store import Store

if TYPE_CHECKING:
    from gen2balance.scoring.encoders.base import Encoder


@dataclass(frozen=True)
class NamedEncoder:
    """An entry of `encoders`, with the key under which its embeddings are stored."""

    settings: FrozenModel
    own: Plugin | None = None
    identity: str = ""
    """Its hub id, or a hash of its folder or its code."""
    key: str = ""

    @property
    def hub_id(self) -> str | None:
        return None if self.own or hub.is_local(self.settings.model) else self.settings.model

    def family(self, store: Store | None) -> Family:
        if self.own:
            return allowing(Family(float(self.own.has("embed_texts")), ("frames", "options")), self.settings)
        return family_of(hub.locate(self.settings.model, store), self.settings)

    @property
    def may_read_text(self) -> bool:
        """A model on the hub may not be here yet, so it is judged by its name."""
        if self.hub_id:
            return not re.search(r"dino|jepa|videoprism(?!-lvt)", self.hub_id.rpartition("/")[2].lower())
        return self.family(None).text_share > 0

    def open(self, precision: str, store: Store | None) -> "Encoder":
        from gen2balance.scoring.encoders.libraries import Own, open_pretrained

        if self.own:
            return Own(self.own, self.settings).ready()
        return open_pretrained(hub.locate(self.settings.model, store), self.settings, precision)
