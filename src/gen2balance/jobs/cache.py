from dataclasses import dataclass

from gen2balance.config import Precision, Settings
from gen2balance.features.layout import Layout
from gen2balance.jobs.base import Job
from gen2balance.jobs.clips import ClipSet
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class CacheTokens(Job):
    """Runs the frozen trunk over some clips, and stores their tokens."""

    kind = "cache"
    gpu = True
    threads = 8
    keyed_by_code = True

    key: str
    """Names the token cache, which many jobs fill."""
    settings: Settings
    precision: Precision
    clips: ClipSet

    @property
    def name(self) -> str:
        return f"{self.key}-{self.clips.key}"

    def done(self, store: Store) -> bool:
        layout = Layout(store.token_cache(self.key))
        return not any(layout.missing(example) for example in self.clips.examples(store))

    def run(self, store: Store) -> None:
        from gen2balance.features.network import Network

        Network(store, self.settings, self.precision).token_cache(self.key).build(self.clips.examples(store))
