"""A hash of all that a function can be seen to depend on: its code, its helpers and its values.

A pickle would not do. It holds most functions by name alone, and differs from one run to the next.
"""

import copyreg
import dis
import functools
import hashlib
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from shardtool._core.user_code.modules import OwnModules, is_own

_SIMPLE = (type(None), bool, float, complex, str, type(...))
_IMPORTS_BY_NAME = {"import_module", "__import__", "spec_from_file_location", "run_path"}
_LOOKS_UP_BY_NAME = {"globals", "eval", "exec"}
# Python keeps these in a class for itself. They change with its use, or its place in the file.
_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"}


def fingerprint_of(function: Any) -> tuple[str | None, OwnModules]:
    """The hash is None where the function may depend on code that cannot be found."""
    walk = _Walk()
    try:
        digest = _joined([walk.digest(function), walk.modules.digest(), sys.version.encode()])
    except RecursionError:
        return None, walk.modules
    return (digest.hex() if walk.is_complete else None), walk.modules


def _joined(parts: Iterable[Any]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


class _Walk:
    def __init__(self) -> None:
        self.modules, self.is_complete = OwnModules(), True
        self._seen: dict[int, tuple[Any, bytes]] = {}  # It keeps each alive, so no id is reused.

    def digest(self, value: Any) -> bytes:
        if type(value) in _SIMPLE:
            return ascii(value).encode()
        if type(value) is int:
            return hex(value).encode()
        if type(value) in (bytes, bytearray):
            return _joined([value])
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"itself"
            parts = [type(value).__qualname__, *self._parts(value)]
            self._seen[id(value)] = value, _joined(map(self.digest, parts))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return value
        if kind in (dict, MappingProxyType):
            return [*value, *value.values()]
        if isinstance(value, set | frozenset):  # Their order differs from process to process.
            return sorted(map(self.digest, value))
        if isinstance(value, ModuleType):
            return self._module(value.__name__, is_whole=True)
        if kind is FunctionType:
            return self._function(value)
        if kind is CodeType:
            names = value.co_names, value.co_varnames, value.co_freevars
            return [value.co_code, value.co_consts, value.co_exceptiontable, value.co_flags, *names]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, MethodType | staticmethod | classmethod):
            return [value.__func__, getattr(value, "__self__", None)]
        if isinstance(value, property | functools.cached_property):
            return [getattr(value, name, None) for name in ("fget", "fset", "func")]
        return self._state(value)

    def _module(self, name: str, is_whole: bool = False) -> list[Any]:
        """A script's own file is no part of it, as that also holds the rest of the job."""
        if self._is_library(name):
            package = sys.modules.get(name.partition(".")[0])
            return [name, str(vars(package).get("__version__")) if package else ""]
        if name != "__main__" and (path := getattr(sys.modules.get(name), "__file__", None)):
            self.modules.add(name, path, is_whole)
        return [name]

    def _is_library(self, name: str) -> bool:
        if name == "__main__" or name not in sys.modules:
            return False
        if path := getattr(sys.modules[name], "__file__", None):
            return not is_own(path)
        return name.partition(".")[0] in sys.stdlib_module_names

    def _function(self, function: FunctionType) -> Iterator[Any]:
        """A library's function may be a decorator's wrapper, with the user's in its closure."""
        space = function.__globals__
        module = str(space.get("__name__"))
        yield from (function.__qualname__, function.__defaults__, function.__kwdefaults__)
        captured = [each for cell in function.__closure__ or () for each in _content_of(cell)]
        yield from (vars(function), captured, self._module(module))
        if self._is_library(module):
            return
        yield from (function.__code__, {k: str(v) for k, v in function.__annotations__.items()})
        codes = list(_with_inner(function.__code__))
        mentioned = sorted({name for code in codes for name in code.co_names})
        if _IMPORTS_BY_NAME.intersection(mentioned):
            self.is_complete = False
        for code in codes:
            for name in self._globals_of(code, str(space.get("__package__") or "")):
                if name in space:
                    captured.append(space[name])
                    yield from (name, space[name])
                elif name in _LOOKS_UP_BY_NAME:
                    self._module(module, is_whole=True)
        yield from self._attributes(captured, mentioned)

    def _globals_of(self, code: CodeType, package: str) -> Iterator[str]:
        """On the way, it notes the modules that the code imports when it runs."""
        constants: list[Any] = [0, None]
        for each in dis.get_instructions(code):
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield each.argval
            elif each.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                constants.append(each.argval)
            elif each.opname == "IMPORT_NAME":
                level, names = constants[-2:]
                self.modules.add_import((each.argval, level, names or ()), package)

    def _attributes(self, values: list[Any], names: list[str]) -> Iterator[Any]:
        """For `settings.LIMIT`, whose value may come from elsewhere than its module's source."""
        waiting, seen = list(values), set()
        while waiting:
            module = waiting.pop()
            if not isinstance(module, ModuleType) or self._is_library(module.__name__):
                continue
            if module not in seen:
                seen.add(module)
                found = [vars(module)[name] for name in names if name in vars(module)]
                waiting += found
                yield from found

    def _class(self, kind: type) -> list[Any]:
        named = [kind.__qualname__, self._module(kind.__module__)]
        if self._is_library(kind.__module__):
            return named
        own = {name: each for name, each in vars(kind).items() if name not in _BOOKKEEPING}
        return [*named, kind.__bases__, own]

    def _state(self, value: Any) -> list[Any]:
        torch = sys.modules.get("torch")
        try:
            if torch and isinstance(value, torch.Tensor):  # Its pickle holds its address.
                flat = value.detach().cpu().to_dense().contiguous().reshape(-1)
                data = _joined([flat.view(torch.uint8).numpy()])
                return [str(value.dtype), tuple(value.shape), data]
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            # A lock or a connection has no value. The source that made it is part of the hash.
            reduced = ""
        if isinstance(reduced, str):
            return [type(value), reduced, getattr(value, "__dict__", None)]
        return [list(each) if isinstance(each, Iterator) else each for each in reduced]


def _content_of(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
