from dataclasses import dataclass

from gen2balance.config import Precision, Settings
from gen2balance.features.packs import Packs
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
        return f"{'real' if self.clips.real else 'generated'}.{self.key}-{self.clips.key}"

    def done(self, store: Store) -> bool:
        packs = Packs(store.token_cache(self.key))
        return not any(packs.missing(example.uid, example.views) for example in self.clips.examples(store))

    def run(self, store: Store) -> None:
        from gen2balance.features.network import Network

        with store.claim("tokens", self.name):  # A rival's packs would repeat these, and take as much room again.
            Network(store, self.settings, self.precision).token_cache(self.key).build(self.clips.examples(store))
