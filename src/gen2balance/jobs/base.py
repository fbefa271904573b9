"""What every kind of job has in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from gen2balance.store import Store


class JobId(NamedTuple):
    kind: str
    name: str


@dataclass(frozen=True, eq=False)
class Job(ABC):
    """A piece of work, with all that it needs in its fields.

    The planner builds it, and a worker validates it from JSON, perhaps days later on another node. So it never reads
    params.yaml. Running it twice, or beside a rival, must do no harm. The first line of a subclass's docstring
    describes its Snakemake rule.
    """

    kind: ClassVar[str]
    """The name of its Snakemake rule."""
    gpu: ClassVar[bool] = False
    """Whether it takes a GPU. Other jobs run where Snakemake was started."""
    threads: ClassVar[int] = 1
    """The cores that keep its GPU fed."""
    resources: ClassVar[Mapping[str, int]] = {}
    """Any further Snakemake resources."""
    keyed_by_code: ClassVar[bool] = False
    """Whether its result is named after the code that was planned, so that no other code may make it."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Safe in a path. Two jobs of one kind and name do the same work."""

    @property
    def id(self) -> JobId:
        return JobId(self.kind, self.name)

    @property
    def uses_all_cores(self) -> bool:
        """On a machine with no GPU, whether it takes every core or just one."""
        return self.gpu

    @property
    def cluster_threads(self) -> int:
        """The cores that it asks a cluster for."""
        return self.threads

    @property
    def is_canary(self) -> bool:
        """Whether the run's other GPU jobs wait for it, so that a fault of the hardware costs one job."""
        return False

    def obstacles(self, store: Store) -> list[str]:
        """Why it cannot start, as far as can be told without a GPU."""
        return []

    @abstractmethod
    def done(self, store: Store) -> bool:
        """Whether its result exists."""

    @abstractmethod
    def run(self, store: Store) -> None: ...


@dataclass(frozen=True, eq=False)
class ResultJob(Job):
    """A job that writes small files under results/, from what is in the store.

    The first file holds the key, since modification times say nothing after a clone.
    """

    output: ClassVar[str]
    """The first file's path, with any Snakemake wildcards."""

    root: Path
    key: str

    @property
    def name(self) -> str:
        """This and `files` serve a job with one output and no wildcard. Any other gives its own."""
        return self.kind

    @property
    def files(self) -> list[Path]:
        return [self.root / self.output]

    @property
    def target(self) -> str:
        """The first file, as Snakemake is asked for it."""
        return str(self.files[0].relative_to(self.root))

    @classmethod
    def name_pattern(cls) -> str:
        """Its name, with the output's wildcards: their values joined by dots, or its kind if there are none."""
        return ".".join(re.findall(r"\{\w+\}", cls.output)) or cls.kind

    def has_key(self) -> bool:
        return self.files[0].exists() and self.key.encode() in self.files[0].read_bytes()

    def done(self, store: Store) -> bool:
        return self.has_key() and all(file.exists() for file in self.files)

    def discard_if_stale(self) -> None:
        """So that a run which fails leaves no old figure to pass for a new one. The store keeps what it came from."""
        if not self.has_key():
            for file in self.files:
                file.unlink(missing_ok=True)
