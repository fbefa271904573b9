"""A user's own loss, generator, writer or encoder, named in the settings as FILE.py:NAME."""

import ast
import inspect
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from gen2balance.errors import UserError
from gen2balance.files import read_text
from gen2balance.fingerprint.module import parse
from gen2balance.fingerprint.reach import SourceTree
from gen2balance.names import digest

MODULE = "own_file"
"""The module name under which a user's file is fingerprinted."""


@dataclass(frozen=True)
class Plugin:
    """A function or class in a user's file.

    It holds the file's text, so a queued job runs the code that was planned. Planning only reads that text.
    """

    root: Path
    """The workspace, from which the file may import other modules."""
    file: str
    name: str
    source: str

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def declared(self, attribute: str, default: Any) -> Any:
        """A constant that the class states in its own body, such as `sends_videos = False`."""
        statements = parse(MODULE, self.source).members.get(self.name, {}).get(attribute)
        if not statements:
            return default
        try:
            return ast.literal_eval(getattr(statements[-1], "value", ""))
        except (ValueError, SyntaxError):
            raise UserError(
                f"{self}: `{attribute}` is read without running the file, so give it a plain value."
            ) from None

    def has(self, method: str) -> bool:
        """Whether the class defines a method in its own body."""
        return method in parse(MODULE, self.source).members.get(self.name, {})

    def tree(self, packages: Mapping[str, Path] | None = None) -> SourceTree:
        return SourceTree({**(packages or {}), MODULE: self.root / self.file}, self.root)

    def revision(self, method: str) -> str:
        """A hash of the code that a call of this method can run, with what that imports from the workspace."""
        return "code-" + digest(self.tree().reach([f"{MODULE}.{self.name}.{method}"]).hashes)

    def call(self, *arguments: Any, options: Mapping[str, Any]) -> Any:
        """Runs the file, and calls NAME with the user's options as keywords."""
        if str(self.root) not in sys.path:
            sys.path.append(str(self.root))
        module = ModuleType(f"{MODULE}_{digest(self.source)}")
        module.__file__ = str(self.root / self.file)
        sys.modules[module.__name__] = module  # Dataclasses look their module up there.
        exec(compile(self.source, module.__file__, "exec"), vars(module))
        target = vars(module)[self.name]
        try:
            inspect.signature(target).bind(*arguments, **options)
        except TypeError as error:
            raise UserError(f"{self} cannot be called with the options {dict(options)}: {error}.") from None
        return target(*arguments, **options)


def find(setting: str, choice: str, built_in: Collection[str], options: Mapping[str, Any], root: Path) -> Plugin | None:
    """The plugin that a setting names, or None if it names a built-in. Any other value is an error."""
    if choice in built_in:
        if options:
            raise UserError(f"{setting} is {choice}, which takes no `options`. They are for your own FILE.py:NAME.")
        return None
    file, _, name = choice.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise UserError(f"{setting}: `{choice}` is not one of {', '.join(built_in)}, nor FILE.py:NAME.")
    if not (root / file).is_file():
        raise UserError(f"{setting}: there is no {root / file}.")
    source = read_text(root / file)
    try:
        module = parse(MODULE, source)
    except SyntaxError as error:
        raise UserError(f"{setting}: {file}, line {error.lineno}: {error.msg}.") from None
    if name not in module.statements and name not in module.imports:
        raise UserError(f"{setting}: {file} does not define `{name}`.")
    return Plugin(root, file, name, source)
