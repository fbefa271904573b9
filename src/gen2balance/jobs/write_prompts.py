from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from gen2balance.config import Prompts
from gen2balance.errors import UserError
from gen2balance.jobs.base import Job
from gen2balance.names import digest
from gen2balance.plugins import Plugin
from gen2balance.prompts import registry
from gen2balance.prompts.log import PromptLog
from gen2balance.prompts.writer import Profile, has_profile
from gen2balance.store import Store


@dataclass(frozen=True)
class ClassPrompts:
    class_name: str
    log: str
    count: int
    """The length that the class's log should reach. 0 asks for the profile alone."""
    exemplars: dict[str, str]
    """Hash to path, of the training clips that the writer is shown."""
    corrected: Profile | None


@dataclass(frozen=True, eq=False)
class WritePrompts(Job):
    """Asks the writer, for every class of one prompt set.

    One job serves them all, so that they share a rate limit.
    """

    kind = "write_prompts"
    resources: ClassVar[Mapping[str, int]] = {"writer": 1}

    prompt_set: str
    settings: Prompts
    own_writer: Plugin | None
    classes: list[ClassPrompts]

    @property
    def name(self) -> str:
        return f"{self.prompt_set}.{digest([(wanted.log, wanted.count) for wanted in self.classes], 8)}"

    def log(self, wanted: ClassPrompts, store: Store) -> PromptLog:
        return PromptLog(store, self.prompt_set, wanted.log)

    def lacks_profile(self, wanted: ClassPrompts, store: Store) -> bool:
        return has_profile(self.settings) and not self.log(wanted, store).profile_path.exists()

    def lacks_anything(self, wanted: ClassPrompts, store: Store) -> bool:
        return len(self.log(wanted, store)) < wanted.count or self.lacks_profile(wanted, store)

    def unprofiled(self, store: Store) -> list[ClassPrompts]:
        """The classes whose profile the writer will be asked for."""
        return [wanted for wanted in self.classes if not wanted.corrected and self.lacks_profile(wanted, store)]

    @property
    def writer(self) -> registry.WriterInfo:
        return registry.writer_info(self.settings, self.own_writer)

    def obstacles(self, store: Store) -> list[str]:
        return registry.obstacles(self.settings, self.writer, profiles=bool(self.unprofiled(store)))

    def done(self, store: Store) -> bool:
        return not any(self.lacks_anything(wanted, store) for wanted in self.classes)

    def run(self, store: Store) -> None:
        from gen2balance.prompts import compose

        if obstacles := self.obstacles(store):
            raise UserError("\n".join(obstacles))
        orders = [
            compose.Order(wanted.class_name, self.log(wanted, store), wanted.count, wanted.exemplars, wanted.corrected)
            for wanted in self.classes
        ]
        compose.compose(self.settings, self.writer.open(self.settings, store), orders)
        print(compose.summary([order.prompt_log for order in orders]))
