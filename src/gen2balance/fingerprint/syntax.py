"""The hash of some statements, less whatever cannot change a number.

Layout, comments, docstrings, annotations, the names of local variables, error messages, printed text and progress bars
do not count. The hash is the same under every supported version of Python.
"""

import ast
import builtins
import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

_PRINTERS = {"print", "note", "warn", "set_postfix", "set_description"}
_IGNORED_FIELDS = {"annotation", "returns", "ctx", "kind", "type_comment", "type_params", "msg"}
_BUILTINS = frozenset(vars(builtins))


class Syntax(NamedTuple):
    hash: str
    references: set[str]
    """The module-level names that the statements use, with any attributes: `np.random.default_rng`."""
    attributes: set[str]
    """The attributes that they read of anything else."""


def analyse(statements: Sequence[ast.AST], module_names: Collection[str], *, rename_locals: bool = True) -> Syntax:
    writer = _Writer(module_names, rename_locals)
    writer.write(statements)
    digest = hashlib.sha256(" ".join(writer.words).encode()).hexdigest()[:12]
    return Syntax(digest, writer.references, writer.attributes)


def _callee(node: ast.AST) -> str:
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "id", None) or getattr(node.func, "attr", "")


def is_inert(node: object) -> bool:
    """Whether a statement computes nothing: a docstring, a message, an import or `pass`."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant) or _callee(node.value) in _PRINTERS
    return isinstance(node, ast.Import | ast.ImportFrom | ast.Pass)


class _Writer:
    """Writes a syntax tree as a list of words, and notes the names that it meets."""

    def __init__(self, module_names: Collection[str], rename_locals: bool) -> None:
        self.module_names = module_names
        self.rename_locals = rename_locals
        self.words: list[str] = []
        self.references: set[str] = set()
        self.attributes: set[str] = set()
        self.locals: dict[str, str] = {}

    def write(self, node: object) -> None:
        if isinstance(node, ast.Name | ast.Attribute):
            self._dotted(node)
        elif isinstance(node, ast.Constant):
            self.words.append(ascii(node.value))
        elif isinstance(node, ast.AST):
            self._fields(_simplified(node))
        elif isinstance(node, list | tuple):
            self.words.append("[")
            for item in node:
                if not is_inert(item):
                    self.write(item)
            self.words.append("]")
        else:
            self.words.append(ascii(node))

    def _fields(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name | ast.Attribute | ast.Constant):
            self.write(node)
            return
        # Parameters and inner functions keep their names, since callers use them.
        bound = node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)
        if isinstance(bound, str):
            self.words.append(self.locals.setdefault(bound, bound))
        self.words.append(type(node).__name__)
        for field in node._fields:
            value = getattr(node, field, None)
            if value and field not in _IGNORED_FIELDS:  # Later versions of Python add empty fields.
                self.words.append(field)
                self.write(value)
        self.words.append(")")

    def _dotted(self, node: ast.expr) -> None:
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            self.write(node)
            self.attributes.update(attributes)
        elif node.id in self.module_names:
            self.words.append(node.id)
            self.references.add(".".join([node.id, *attributes]))
            if node.id in self.locals:  # A parameter that hides a module-level name.
                self.attributes.update(attributes)
        else:
            renamed = self.rename_locals and node.id not in _BUILTINS
            self.words.append(self.locals.setdefault(node.id, f"${len(self.locals)}" if renamed else node.id))
            self.attributes.update(attributes)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            self.locals.setdefault(node.id, node.id)
        self.words += [f".{name}" for name in attributes]


def _simplified(node: ast.AST) -> ast.AST:
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        return ast.Raise(node.exc.func, None)
    if isinstance(node, ast.Call) and _callee(node) == "tqdm":
        iterables = [*node.args[:1], *(keyword.value for keyword in node.keywords if keyword.arg == "iterable")]
        return iterables[0] if iterables else ast.Constant(None)
    if isinstance(node, ast.AnnAssign):
        return ast.Assign([node.target], node.value or ast.Constant(...))
    if isinstance(node, ast.JoinedStr):  # Some versions of Python pad a format with empty strings.
        return ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""])
    return node
