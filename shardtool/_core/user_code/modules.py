"""Which modules are the user's own, and what of their source can matter to a function."""

import ast
import hashlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_LIBRARIES = tuple(
    os.path.realpath(folder) + os.sep
    for folder in (sysconfig.get_path("stdlib"), Path(__file__).parents[2])
)
_Import = tuple[str, int, Iterable[str]]  # It has the module, the leading dots, and the names.


def is_own(path: str | None) -> bool:
    """Whether a file is neither part of Python nor of an installed package."""
    if not path or not os.path.isfile(path):
        return False
    path = os.path.realpath(path)
    is_installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
    return not is_installed and not path.startswith(_LIBRARIES)


class OwnModules:
    """The user's modules that some code may use. None of them is run to find that out."""

    def __init__(self) -> None:
        self.paths: dict[str, str] = {}
        self.sources: dict[str, str] = {}
        self._digests: dict[str, str] = {}
        self._whole: set[str] = set()

    def digest(self) -> bytes:
        return repr(sorted(self._digests.items())).encode()

    def add(self, name: str, path: str, is_whole: bool) -> None:
        """Unless it counts whole, the functions that its import does not call are left out."""
        if name in self._whole or (name in self.paths and not is_whole):
            return
        self.paths[name], content = path, Path(path).read_bytes()
        self._digests[name] = hashlib.sha256(content).hexdigest()
        if is_whole:
            self._whole.add(name)
        if not path.endswith(".py"):
            return
        try:
            statements = ast.parse(content).body
        except (SyntaxError, ValueError):  # Importing it will say so, if it comes to that.
            return
        self.sources[name] = importlib.util.decode_source(content)
        tree = ast.Module(statements if is_whole else _run_on_import(statements), [])
        self._digests[name] = hashlib.sha256(ast.dump(tree).encode()).hexdigest()
        is_package = os.path.basename(path) == "__init__.py"
        for each in _imports_in(tree):
            self.add_import(each, name if is_package else name.rpartition(".")[0])

    def add_import(self, imported: _Import, package: str) -> None:
        module, level, names = imported
        with suppress(ImportError):
            module = importlib.util.resolve_name("." * level + module, package)
            for name in (module, *(f"{module}.{each}" for each in names)):
                for spec in _specs_on_the_way_to(name):
                    if spec.origin and is_own(spec.origin):
                        self.add(spec.name, spec.origin, is_whole=True)


def _specs_on_the_way_to(name: str) -> Iterator[ModuleSpec]:
    """`importlib.util.find_spec` would import the packages above a module."""
    first, *others = name.split(".")
    try:
        spec = None if first == "__main__" else importlib.util.find_spec(first)
    except ValueError:
        return
    while spec:
        yield spec
        if not (others and (folders := list(spec.submodule_search_locations or ()))):
            return
        inner = f"{spec.name}.{others.pop(0)}"
        if inner in sys.modules:
            spec = getattr(sys.modules[inner], "__spec__", None)
        elif spec := PathFinder.find_spec(inner.rpartition(".")[2], folders):
            spec.name = inner


def _imports_in(tree: ast.AST) -> Iterator[_Import]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((each.name, 0, ()) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or "", node.level, [each.name for each in node.names]


def _run_on_import(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Without the block for `__main__`, and the plain functions that nothing else here names."""
    statements = [each for each in statements if not _is_for_main(each)]
    unused = {
        each: each.name
        for each in statements
        if isinstance(each, ast.FunctionDef) and not each.decorator_list
    }
    waiting = [each for each in statements if each not in unused]
    while waiting:
        names = {node.id for node in ast.walk(waiting.pop()) if isinstance(node, ast.Name)}
        used = [each for each, name in unused.items() if name in names]
        unused = {each: name for each, name in unused.items() if each not in used}
        waiting += used
    return [each for each in statements if each not in unused]


def _is_for_main(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    return ast.unparse(statement.test) == "__name__ == '__main__'"
