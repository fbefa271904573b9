from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from gen2balance.config import Prompts
from gen2balance.errors import UserError, bullets, note
from gen2balance.jobs.base import Job
from gen2balance.names import digest
from gen2balance.plugins import Plugin
from gen2balance.prompts import registry
from gen2balance.prompts.axes import axes_of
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
    """Hash to path, of the training clips that the writer may be shown."""
    corrected: Profile | None
    awaited: bool = False
    """Whether a job will make clips from them, and so will report it if they are missing."""
    description: str = ""
    taken_for: list[str] = field(default_factory=list)
    own_prompts: list[str] = field(default_factory=list)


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
        is_absent = has_profile(self.settings) and not self.log(wanted, store).profile_path.exists()
        return is_absent and not self.is_supplied(wanted, store)

    def is_supplied(self, wanted: ClassPrompts, store: Store) -> bool:
        """Whether the user's own prompts are enough, so that no writer is needed."""
        log = self.log(wanted, store)
        return bool(wanted.own_prompts) and 0 < wanted.count <= len(log) + len(log.unwritten(wanted.own_prompts))

    def lacks_anything(self, wanted: ClassPrompts, store: Store) -> bool:
        return len(self.log(wanted, store)) < wanted.count or self.lacks_profile(wanted, store)

    def unprofiled(self, store: Store) -> list[ClassPrompts]:
        """The classes whose profile the writer will be asked for."""
        return [wanted for wanted in self.classes if not wanted.corrected and self.lacks_profile(wanted, store)]

    @property
    def writer(self) -> registry.WriterInfo:
        return registry.writer_info(self.settings, self.own_writer)

    @property
    def model(self) -> str | None:
        """The model that it loads."""
        return self.settings.model if self.writer.runs_model else None

    def obstacles(self, store: Store) -> list[str]:
        if all(self.is_supplied(wanted, store) for wanted in self.classes):
            return []
        return registry.obstacles(self.settings, self.writer, profiles=bool(self.unprofiled(store)))

    def done(self, store: Store) -> bool:
        return not any(self.lacks_anything(wanted, store) for wanted in self.classes)

    def run(self, store: Store) -> None:
        from gen2balance.prompts import compose

        orders = [
            compose.Order(
                wanted.class_name,
                self.log(wanted, store),
                wanted.count,
                wanted.exemplars,
                wanted.corrected,
                wanted.description,
                wanted.taken_for,
                wanted.own_prompts,
            )
            for wanted in self.classes
        ]
        for order in (order for order in orders if order.own_prompts):
            with store.claim("prompts", str(order.prompt_log)):
                compose.append_own(order)
        left = [
            order for order, wanted in zip(orders, self.classes, strict=True) if not self.is_supplied(wanted, store)
        ]
        failed = compose.compose(self.settings, self.writer.open(self.settings, store), left) if left else {}
        if written := [order.prompt_log for order in orders if order.name not in failed]:
            print(compose.summary(written, axes_of(self.settings)))
        if failed:
            self._report(failed, store)

    def _report(self, failed: dict[str, str], store: Store) -> None:
        """Every job that makes clips waits for this one, so it succeeds if the failed classes' own jobs will fail."""
        title = f"No usable reply in {registry.ATTEMPTS} tries. Run again, or try another prompts.model:"
        unwritten = [wanted for wanted in self.classes if wanted.class_name in failed]
        faults = [f"{wanted.class_name}: {failed[wanted.class_name]}" for wanted in unwritten]
        for wanted, fault in zip(unwritten, faults, strict=True):
            self.log(wanted, store).note_failure(f"{title} {fault}")
        if not all(wanted.awaited for wanted in unwritten):
            raise UserError(bullets(title, sorted(faults)))
        note(bullets(f"The other classes go on. {title}", sorted(faults)))


@dataclass(frozen=True, eq=False)
class WritePromptsOnGpu(WritePrompts):
    """Runs the `local` writer, for every class of one prompt set."""

    kind = "write_prompts_on_gpu"
    gpu = True
    threads = 4

    @property
    def is_canary(self) -> bool:
        return True
