"""Follows references from some definitions to all the code that they can run."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gen2balance.fingerprint.module import ON_IMPORT, Module, is_used, parse

Hashes = dict[str, str]
"""Definitions by their full dotted names, and the hash of each."""


@dataclass
class Reach:
    hashes: Hashes = field(default_factory=dict)
    attributes: set[str] = field(default_factory=set)
    """Every attribute that the code reads. A member of a class counts as used if its name is among them."""
    owners: set[str] = field(default_factory=set)
    """The modules and classes that were entered."""

    def changes(self, known: Mapping[str, str]) -> Hashes:
        """The definitions that differ from the `known` ones, and any known member that would be used but is gone."""
        changed = {name: found for name, found in self.hashes.items() if known.get(name) != found}
        for name in known.keys() - self.hashes.keys():
            owner, _, member = name.rpartition(".")
            in_class = owner in self.hashes and is_used(member, self.attributes)
            if in_class or (member == ON_IMPORT and owner in self.owners):
                changed[name] = "removed"
        return changed


class SourceTree:
    """The Python files under some top-level names. Any other module is a library, and is not followed.

    References are found by name, so a call through `getattr` or `importlib` is not seen.
    """

    def __init__(self, tops: Mapping[str, Path], folder: Path | None = None) -> None:
        """`tops` gives a package's folder or a module's file by name. Other names are looked for in `folder`."""
        self.tops = tops
        self.folder = folder
        self._module = cache(self._read)

    def _read(self, name: str) -> Module | None:
        top, *rest = name.split(".")
        if top in self.tops:
            path = self.tops[top].joinpath(*rest)
        elif self.folder:
            path = self.folder.joinpath(top, *rest)
        else:
            return None
        files = (path, path.with_name(f"{path.name}.py"), path / "__init__.py")
        file = next((file for file in files if file.suffix == ".py" and file.is_file()), None)
        return parse(name, file.read_text(encoding="utf-8-sig")) if file else None

    def _locate(self, reference: str) -> tuple[Module, list[str]] | None:
        """The module that a dotted name lies in, and the rest of the name."""
        parts = reference.split(".")
        for length in range(len(parts), 0, -1):
            if module := self._module(".".join(parts[:length])):
                return module, parts[length:]
        return None

    def _inherits_from_library(self, module: Module, owner: str) -> bool:
        """Directly, or through other classes of ours. The library may then call any of its methods."""
        for base in module.bases(owner):
            located = self._locate(base)
            if located is None:
                return True
            home, rest = located
            if rest[:1] and rest[0] in home.members and self._inherits_from_library(home, rest[0]):
                return True
        return False

    def reach(
        self,
        roots: Iterable[str],
        ignored: Collection[str] = (),
        unused: Collection[str] = (),
        known: Mapping[str, str] | None = None,
    ) -> Reach:
        """All that the roots use, directly or not.

        `ignored` modules and definitions are never entered. `unused` definitions lie in branches that are not taken.
        That is only sure of the code as it is `known`, so they are entered if a changed definition refers to them.
        """
        found = Reach()
        classes: dict[str, Module] = {}
        waiting = [(root, False) for root in roots]

        def enter(module: Module, name: str) -> None:
            full_name = f"{module.name}.{name}"
            if full_name not in found.hashes:
                definition = module.definition(name)
                found.hashes[full_name] = definition.hash
                found.attributes |= definition.attributes
                unchanged = known is None or known.get(full_name) == definition.hash
                waiting.extend((reference, unchanged) for reference in definition.references)
                if name in module.members:
                    classes[full_name] = module

        while waiting:
            while waiting:
                reference, unchanged = waiting.pop()
                if not (located := self._locate(reference)) or located[0].name in ignored:
                    continue
                module, rest = located
                whole = rest in ([], ["*"])
                for name in module.statements if whole else rest[:1]:
                    full_name = f"{module.name}.{name}"
                    if full_name in ignored or (unchanged and full_name in unused):
                        continue
                    found.owners.add(module.name)
                    found.attributes.update(rest[1:])
                    waiting += [(".".join([origin, *rest[1:]]), unchanged) for origin in module.imports.get(name, ())]
                    for own in module.statements.keys() & {name, ON_IMPORT}:
                        enter(module, own)
            entered = -1
            while entered < len(found.hashes):  # A method may read attributes that make further members used.
                entered = len(found.hashes)
                for full_name, module in list(classes.items()):
                    owner = full_name.rpartition(".")[2]
                    library = self._inherits_from_library(module, owner)
                    for member in module.used_members(owner, found.attributes, inherits_from_library=library):
                        enter(module, f"{owner}.{member}")
        return found
