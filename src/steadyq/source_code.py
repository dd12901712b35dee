"""Hashes of the user's source code, to detect edits. Comments, docstrings and formatting are ignored."""

import ast
import hashlib
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from steadyq.errors import is_users_file

Name = tuple[str, str]  # a module, and a name at its top level
Digests = dict[str, str]
MUTATORS = ("add", "append", "extend", "insert", "pop", "remove", "setdefault", "update")


def digests(roots: Iterable[Any]) -> Digests:
    """Hash these classes and functions, and all of the user's top-level code that they use, by name."""
    # Modules are left out of the keys, since a script is `__main__` when run and has a name when imported.
    by_name = defaultdict[str, list[str]](list)
    for (_, name), text in _code_used(roots).items():
        by_name[name] += [text] if text else []
    return {name: digest("".join(sorted(found))) for name, found in sorted(by_name.items()) if found}


def mentions(roots: Iterable[Any], library: ModuleType) -> bool:
    """Whether the user's code behind these roots names this module, or anything that it imports from it."""
    return any(
        module == library.__name__ or getattr(sys.modules.get(module), "__dict__", {}).get(name) is library
        for module, name in _code_used(roots)
    )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def edited(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The names whose hashes differ. A name on one side only is ignored: its user's hash differs too."""
    return [name for name, digest in before.items() if now.get(name, digest) != digest]


def _code_used(roots: Iterable[Any]) -> dict[Name, str]:
    """The source of each name that the roots depend on. It is empty for a library's."""
    pending, texts = [_top_level_name(root) for root in roots], dict[Name, str]()
    modules: dict[str, Mapping[str, list[ast.stmt]]] = {}
    while pending:
        module, name = key = pending.pop()
        if key in texts:
            continue
        if module not in modules:
            modules[module] = _statements_by_name(module)
        statements = modules[module].get(name) or modules[module].get("*", [])
        code = (each for each in statements if not isinstance(each, ast.Import | ast.ImportFrom))
        texts[key] = "".join(map(ast.unparse, code))
        pending += (used for statement in statements for used in _names_used(module, name, statement))
    return texts


def _top_level_name(root: Any) -> Name:
    while isinstance(root, partial):
        root = root.func
    named = root if hasattr(root, "__qualname__") else type(root)
    return named.__module__, named.__qualname__.partition(".")[0]


def _statements_by_name(module: str) -> dict[str, list[ast.stmt]]:
    """The statements that bind or change each name. There are none for a library or a notebook."""
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    if not (path.endswith(".py") and is_users_file(path) and Path(path).is_file()):
        return {}
    tree, found = ast.parse(Path(path).read_bytes()), defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    for statement in _flattened(tree.body):
        for name in set(_names_bound(statement)):
            found[name].append(statement)
    return found


def _flattened(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the top-level statements, including those under `if __name__ == "__main__"` or `try`."""
    for statement in statements:
        if isinstance(statement, ast.If | ast.Try | ast.With):
            yield from _flattened([*statement.body, *getattr(statement, "orelse", ())])
        else:
            yield statement


def _names_bound(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        yield statement.name
    elif isinstance(statement, ast.Import | ast.ImportFrom):
        yield from (alias.asname or alias.name for alias in statement.names)
    elif isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        if isinstance(call.func, ast.Attribute) and call.func.attr in MUTATORS:
            yield from (node.id for node in ast.walk(call.func) if isinstance(node, ast.Name))
    else:
        for node in ast.walk(statement):
            if isinstance(getattr(node, "ctx", None), ast.Store):  # as in X = 1, X["a"] = 1 or X.a = 1
                yield from (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))


def _names_used(module: str, name: str, statement: ast.stmt) -> Iterator[Name]:
    namespace = vars(sys.modules[module])
    imported: dict[str, ModuleType | None] = {}  # within a function
    for node in ast.walk(statement):
        if isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), namespace.get("__package__"))
            if node is statement:
                yield origin, next((alias.name for alias in node.names if alias.asname == name), name)
            else:
                yield from ((origin, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            imported |= {alias.asname or alias.name: sys.modules.get(alias.name) for alias in node.names}
        elif isinstance(node, ast.Attribute):
            dotted = ast.unparse(node.value)
            submodule = sys.modules.get(dotted) if "." in dotted else None
            owner = imported.get(dotted) or namespace.get(dotted, submodule)
            if isinstance(owner, ModuleType):
                yield owner.__name__, node.attr
    for used in _globals(symtable.symtable(ast.unparse(statement), module, "exec")):
        yield module, used


def _globals(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in scope.get_symbols() if each.is_referenced() and each.is_global())
    for inner in scope.get_children():
        yield from _globals(inner)
