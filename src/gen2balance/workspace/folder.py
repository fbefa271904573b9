"""A folder with a params.yaml: its settings, its store and its real clips."""

import copy
import subprocess
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from gen2balance import config, hub, plugins
from gen2balance.config import FrozenModel, Settings
from gen2balance.data.descriptions import read_prompts
from gen2balance.data.manifest import Manifest, Survey
from gen2balance.data.probe import Prober
from gen2balance.data.survey import survey
from gen2balance.errors import UserError, bullets
from gen2balance.files import native_path
from gen2balance.names import digest, tag
from gen2balance.plugins import Plugin
from gen2balance.prompts.registry import WRITERS
from gen2balance.store import Store
from gen2balance.synthesis.generators import BACKENDS, POOL
from gen2balance.workspace.ledger import Ledger

MANIFEST = "data/manifest.json"
LOGS = "logs"
_MODELS = {
    "generator": ("model", "turbo_model", "tiny_decoder", "lora"),
    "backbone": ("model",),
    "scoring": ("image_model", "text_model"),
    "studies": ("stills_model",),
}


class Workspace:
    """Reads a workspace, each part once and only when it is asked for.

    It changes no file of the user's. All that it writes is its memory of file hashes, in the store's cache.
    """

    def __init__(self, root: Path | str = ".") -> None:
        self.root = Path(root).resolve()
        # `dvc exp run --temp` and `--queue` work in a copy of the tracked files, below the real workspace.
        self.home = Path(str(self.root).partition("/.dvc/tmp/exps/")[0])
        self._own_prompts: dict[str, dict[str, list[str]]] = {}

    @classmethod
    def around(cls, path: Path) -> "Workspace":
        """The workspace that a path lies in."""
        path = path.resolve()
        return cls(next((folder for folder in (path, *path.parents) if (folder / "params.yaml").is_file()), path))

    def path(self, setting: str) -> Path:
        return self.home / Path(native_path(setting)).expanduser()

    @cached_property
    def settings(self) -> Settings:
        return self.resolved(config.load(self.root / "params.yaml"))

    def with_settings(self, overrides: Mapping[str, Any]) -> "Workspace":
        """The same store and real clips, under other settings."""
        other = copy.copy(self)
        other.settings = self.resolved(self.settings.changed(overrides))
        return other

    def own_generator(self, settings: Settings) -> Plugin | None:
        generator = settings.generator
        return plugins.find("generator.backend", generator.backend, [*BACKENDS, POOL], generator.options, self.root)

    def own_writer(self, settings: Settings) -> Plugin | None:
        return plugins.find("prompts.writer", settings.prompts.writer, WRITERS, settings.prompts.options, self.root)

    def own_encoder(self, model: FrozenModel) -> Plugin | None:
        return plugins.find("encoders", model.model, (), model.options, self.root) if ".py:" in model.model else None

    def encoder_identity(self, model: FrozenModel) -> str:
        """A hub id, or a hash of a folder or of a user's code."""
        own = self.own_encoder(model)
        if own and not own.has("embed"):
            raise UserError(f"encoders: {own} must be a class with an `embed` method.")
        if own:
            return digest([own.revision(method) for method in ("embed", "embed_texts") if own.has(method)])
        return self.model_key(model.model)

    def _is_path(self, model: str) -> bool:
        return ".py:" not in model and (model.startswith((".", "~")) or self.path(model).exists())

    def resolved(self, settings: Settings) -> Settings:
        """Checks the generator and the writer, and makes absolute every model that is a path and not a hub id."""
        self.own_generator(settings)
        self.own_writer(settings)
        named = {
            f"{part}.{key}": getattr(getattr(settings, part), key) for part, keys in _MODELS.items() for key in keys
        }
        named["prompts.model"] = settings.prompts.model if settings.prompts.writer == "local" else None
        paths = {k: v for k, v in named.items() if v and self._is_path(v)}
        paths |= {f"scoring.{key}": v for key in ("i3d", "viclip") if (v := getattr(settings.scoring, key))}
        changes: dict[str, Any] = {key: str(self.path(value)) for key, value in paths.items()}
        if local := {own.model: str(self.path(own.model)) for own in settings.encoders if self._is_path(own.model)}:
            changes["encoders"] = [vars(own) | {"model": local.get(own.model, own.model)} for own in settings.encoders]
        return settings.changed(changes)

    @cached_property
    def store(self) -> Store:
        """By default inside the git directory, where `git clean` does not reach."""
        if self.settings.store:
            return Store(self.path(self.settings.store)).open()
        if (self.home / ".git").is_dir():
            return Store(self.home / ".git" / "gen2balance").open()
        command = ["git", "rev-parse", "--git-common-dir", "--show-prefix"]
        found = subprocess.run(command, cwd=self.home, capture_output=True, text=True)
        if found.returncode:
            raise UserError(
                f"{self.home} is not in a git repository. Run `git init` there, or set `store` to a folder."
            )
        return Store((self.home / found.stdout.splitlines()[0] / "gen2balance").resolve()).open()

    @property
    def shares_store(self) -> bool:
        """Whether other projects may be using the store."""
        return self.settings.store is not None or not (self.home / ".git").is_dir()

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.read(self.root)

    @cached_property
    def _in_ledger(self) -> set[str]:
        return {name.partition("/")[0] for name in self.ledger.prompts | self.ledger.clips}

    def owns(self, name: str) -> bool:
        """Whether a collection or a prompt set in the store is this project's."""
        dataset = self.settings.dataset
        if not self.shares_store or name in self._in_ledger:
            return True
        return dataset.benchmark != "none" if name == "released" else name.startswith(f"{tag(dataset.name)}.")

    def published_pool(self) -> set[str]:
        """The ids of the pool videos that the user has chosen to share."""
        if not self.settings.generator.publish_pool:
            return set()
        return {clip.uid for clip in self.survey.manifest.split("pool")}

    @cached_property
    def saved_manifest(self) -> Manifest:
        return Manifest.load(self.root / MANIFEST)

    @cached_property
    def prober(self) -> Prober:
        return Prober(self.store.cache / "files.json")

    @cached_property
    def survey(self) -> Survey:
        """Lists the videos, and opens those that are new."""
        return survey(self.settings.dataset, self.settings.generator.pool, self.path, self.saved_manifest, self.prober)

    @property
    def manifest(self) -> Manifest:
        if self.survey.errors:
            raise UserError(bullets("The data set is not ready:", self.survey.errors))
        return self.survey.manifest

    def own_prompts(self, file: str | None) -> dict[str, list[str]]:
        """By class, the prompts in a user's file."""
        if file and file not in self._own_prompts:
            self._own_prompts[file] = read_prompts(self.path(file), self.manifest.all_counts, self.survey.notes)
        return self._own_prompts[file] if file else {}

    def notes(self) -> list[str]:
        """What the user should know of how their files were read."""
        self.own_prompts(self.settings.prompts.file)  # Reading it adds to the survey's notes.
        return list(self.survey.notes)

    def model_key(self, model: str) -> str:
        """A hub id, which the store pins to a commit, or the content of a folder or file."""
        if not hub.is_local(model):
            return hub.identity(model, self.store)
        found = hub.locate(model)
        files = (
            [found] if found.is_file() else sorted(f for f in found.iterdir() if f.suffix in (".json", ".safetensors"))
        )
        return digest([self.prober.hash(str(file)) for file in files])
