"""One Python file as a set of definitions: its functions, constants and classes, and each member of a class."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from gen2balance.fingerprint.syntax import Syntax, analyse, is_inert

ON_IMPORT = "__import__"
"""The name given to a module's other statements, which run when it is imported."""
_PLAIN_BASES = {"ABC", "NamedTuple", "Protocol"}


class Definition(NamedTuple):
    hash: str
    references: set[str]
    """The full dotted names that it uses."""
    attributes: set[str]


@cache
def parse(name: str, text: str) -> "Module":
    return Module(name, text)


def _bound_by(statement: ast.stmt) -> list[str]:
    """The names that a definition or an assignment makes, or none if it does anything else."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    else:
        return []
    parts = [part for target in targets for part in getattr(target, "elts", [target])]
    names = [part.id for part in parts if isinstance(part, ast.Name)]
    return names if len(names) == len(parts) else []


def _grouped(body: Sequence[ast.stmt]) -> dict[str, list[ast.stmt]]:
    groups: dict[str, list[ast.stmt]] = {}
    for statement in body:
        test = ast.unparse(statement.test) if isinstance(statement, ast.If) else ""
        if not is_inert(statement) and test not in ("TYPE_CHECKING", "__name__ == '__main__'"):
            for name in _bound_by(statement) or [ON_IMPORT]:
                groups.setdefault(name, []).append(statement)
    return groups


def _imports(body: Iterable[ast.AST], package: str) -> Iterator[tuple[str, str]]:
    """Each imported name and what it stands for, in functions too."""
    for node in body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            origin = ".".join(filter(None, [*parents, node.module]))
            yield from ((alias.asname or alias.name, f"{origin}.{alias.name}") for alias in node.names)
        else:
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                yield from _imports(getattr(node, field, ()), package)


class Module:
    """Definitions are named within the module: `train`, `Block` or `Block.forward`."""

    def __init__(self, name: str, text: str) -> None:
        body = ast.parse(text).body
        self.name = name
        self.statements = _grouped(body)
        self.imports: dict[str, set[str]] = {}
        for alias, origin in _imports(body, name.rpartition(".")[0]):
            self.imports.setdefault(alias, set()).add(origin)
        self._names = {*self.statements, *self.imports}
        self.members: dict[str, dict[str, list[ast.stmt]]] = {
            owner: _grouped(first.body)
            for owner, (first, *later) in self.statements.items()
            if isinstance(first, ast.ClassDef) and not later
        }
        self.definition = cache(self._definition)

    def _definition(self, name: str) -> Definition:
        owner, _, member = name.partition(".")
        statements: Sequence[ast.AST] = self.members[owner][member] if member else self.statements[owner]
        first = statements[0]
        if isinstance(first, ast.ClassDef) and name in self.members:
            statements = [*first.decorator_list, *first.bases, *first.keywords]
        # Where names are made that this module does not list, an unknown name need not be a local variable.
        names_known = ON_IMPORT not in self.statements and "*" not in self.imports
        is_function = isinstance(first, ast.FunctionDef)
        found = analyse(statements, self._names, rename_locals=names_known and is_function)
        references = self._resolved(found)
        aliases = sorted({reference.partition(".")[0] for reference in found.references} & self.imports.keys())
        origins = [ast.Constant(f"{alias}={sorted(self.imports[alias])}") for alias in aliases]
        if member and isinstance(first, ast.AnnAssign):  # A field's type says whose methods its value will have.
            references |= self._resolved(analyse([first.annotation], self._names))
        return Definition(analyse([ast.Constant(found.hash), *origins], ()).hash, references, found.attributes)

    def _resolved(self, found: Syntax) -> set[str]:
        resolved = set(self.imports.get("*", ()))
        for reference in found.references:
            first, dot, rest = reference.partition(".")
            resolved |= {origin + dot + rest for origin in self.imports.get(first, ())}
            if first in self.statements:
                resolved.add(f"{self.name}.{reference}")
        return resolved

    def used_members(self, owner: str, attributes: set[str], *, inherits_from_library: bool) -> list[str]:
        """The members of a class that run or are read, if the code around it reads only these attributes."""
        members = self.members[owner]
        used = {name for name in members if inherits_from_library or is_used(name, attributes)}
        fields = [
            (name, first)
            for name, (first, *_) in members.items()
            if isinstance(first, ast.AnnAssign) and "ClassVar" not in ast.unparse(first.annotation)
        ]
        while fields and fields[-1][0] not in used and fields[-1][1].value:
            fields.pop()  # Fields can be given by position, so only unread ones at the end do not count.
        return sorted(used | {name for name, _ in fields})

    def bases(self, owner: str) -> set[str]:
        """The full names of the classes that may call a class's methods unasked."""
        (first,) = self.statements[owner]
        assert isinstance(first, ast.ClassDef)
        bases = self._resolved(analyse(first.bases, self._names))
        return {base for base in bases if base.rpartition(".")[2] not in _PLAIN_BASES}


def is_used(member: str, attributes: set[str]) -> bool:
    return member in attributes or member.startswith("__")
