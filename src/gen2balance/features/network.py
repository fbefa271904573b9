"""Loads the backbone that the settings name, in the pieces that jobs need."""

from gen2balance import hardware, hub
from gen2balance.config import Precision, Settings
from gen2balance.features import weights
from gen2balance.features.backbones import read_config
from gen2balance.features.cache import TokenCache
from gen2balance.features.extractor import FeatureExtractor
from gen2balance.features.token_sampler import TokenSampler
from gen2balance.features.vit import Top
from gen2balance.store import Store


class Network:
    """A backbone on this job's device, at the precision that was planned. Each piece loads when it is asked for."""

    def __init__(self, store: Store, settings: Settings, precision: Precision) -> None:
        hardware.one_thread_each()
        self.store = store
        self.settings = settings.changed({"train.precision": precision})
        self.device = hardware.best_device()
        self.folder = hub.locate(settings.backbone.model, store)
        self.config = read_config(self.folder, settings.backbone)

    def extractor(self) -> FeatureExtractor:
        return FeatureExtractor(weights.load_trunk(self.folder, self.config), self.settings, self.device)

    def top(self, classes: int) -> Top:
        """The pre-trained last block, under a new head."""
        return weights.load_top(self.folder, self.config, classes).to(self.device)

    def token_cache(self, key: str) -> TokenCache:
        def open_token_sampler() -> TokenSampler:
            return TokenSampler(self.extractor(), self.top(1))

        return TokenCache(self.store.token_cache(key), self.config, self.settings.cache, open_token_sampler)
