"""The user's function: as a step names it, and as it travels to the processes that call it."""

import functools
import importlib
import importlib.util
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, replace
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.names import unknown
from shardtool._core.user_code.fingerprint import fingerprint_of
from shardtool._core.user_code.modules import OwnModules, is_own

_OURS = str(Path(__file__).parents[2]) + os.sep
_LOOK = """\
import sys
sys.path[:] = sys.argv[3:]
from shardtool._core.user_code.loading import look_and_report
sys.dont_write_bytecode = True
arguments, sys.argv[1:] = sys.argv[1:3], []
look_and_report(*arguments)
"""


@frozen
class Function:
    """With no file and no module, its name is only a label, such as `<lambda>`."""

    name: str
    file: str | None = None
    module: str | None = None
    given: Any = field(default=None, compare=False)  # This is the object that Python passed.
    given_id: int = 0

    @classmethod
    def of(cls, given: Any) -> "Function":
        """Raises UsageError."""
        if isinstance(given, Function):
            return given
        if callable(given):
            return replace(_name_for(given), given=given, given_id=id(given))
        if isinstance(given, str) and re.fullmatch(r"<.+>", given):
            return cls(given)
        place, _, name = str(given).rpartition(":")
        if _is_dotted(name) and place.endswith(".py") and "://" not in place:
            return cls(name, file=place)
        if _is_dotted(name) and _is_dotted(place):
            return cls(name, module=place)
        raise UsageError(
            "map takes a function as FILE.py:NAME or MODULE:NAME, with the file on this machine."
        )

    def __str__(self) -> str:
        place = self.file or self.module
        return f"{place}:{self.name}" if place else self.name

    @property
    def label(self) -> str:
        return self.name if self.name == "<lambda>" else self.name.strip("<>")


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _name_for(given: Any) -> Function:
    """A script's function gets only a label, as importing the script would run it again."""
    module, name = getattr(given, "__module__", ""), getattr(given, "__qualname__", "")
    if module != "__main__" and name and getattr(sys.modules.get(module), name, None) is given:
        return Function(name, module=module)
    inner = given.func if isinstance(given, functools.partial) else given
    return Function(f"<{getattr(inner, '__name__', type(inner).__name__).strip('<>')}>")


@frozen
class Code:
    """All that another process needs to load a function, on any machine."""

    function: Function
    folders: list[str]  # Imports look here first.
    pickled: bytes = b""
    # By name, each of the user's modules has its path and its source, as they were hashed.
    modules: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    fingerprint: str | None = None
    may_use_pandas: bool = True

    @classmethod
    def named_by(cls, function: Function) -> "Code":
        """It is loaded from the files as they are then."""
        if function.file:
            path = os.path.abspath(os.path.expanduser(function.file))
            if not os.path.isfile(path):
                raise UsageError(f"map: there is no file {function.file}.")
            return cls(replace(function, file=path), [os.path.dirname(path)])
        if function.module:
            return cls(function, [os.getcwd()])
        raise UsageError(
            f"The step 'map {function}' was a function in a running Python program, which a "
            "dataset does not keep. Pass the function again in steps=[...]. A function that is "
            "named as FILE.py:NAME can be run from a recipe, and by prepare."
        )

    @classmethod
    def of(cls, function: Function) -> "Code":
        """With its fingerprint and its modules. Raises UsageError."""
        if function.given is None:
            return _looked_at(cls.named_by(function))
        from shardtool._core.user_code.pickling import pickled

        fingerprint, modules = fingerprint_of(function.given)
        try:
            data = pickled(function.given)
        except Exception as error:
            raise UsageError(
                f"map: {function.label} cannot be sent to a worker process: {error}. Open files, "
                "connections and models in the __init__ of a class, and pass the class."
            ) from error
        sent = replace(function, given=None)
        return cls(sent, [], data, _sources_of(modules), fingerprint)

    def load(self) -> Callable[..., Any]:
        """Raises UsageError."""
        sys.path[:0] = [folder for folder in self.folders if folder not in sys.path]
        if self.modules:
            sys.meta_path.insert(0, _Finder(self.modules))
        function = self.function
        with failing_as(f"map: {function.label} could not be loaded."):
            found = pickle.loads(self.pickled) if self.pickled else self._module()
        for name in () if self.pickled else function.name.split("."):
            if not hasattr(found, name):
                known = [n for n, each in vars(found).items() if callable(each) and n[0] != "_"]
                place = os.path.basename(function.file or function.module or "")
                raise unknown(name, known, f"map {place}", "function")
            found = getattr(found, name)
        if not callable(found):
            raise UsageError(f"map: {function.label} is a {type(found).__name__}, not a function.")
        return found

    def _module(self) -> Any:
        if not (path := self.function.file):
            return importlib.import_module(str(self.function.module))
        name = f"{Path(path).stem.replace('.', '_')}__map"  # Its own name may be a library's.
        source = self.modules[name][1] if name in self.modules else None
        spec = _spec(name, path, source)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        assert spec.loader
        spec.loader.exec_module(module)
        return module


def _sources_of(modules: OwnModules) -> dict[str, tuple[str, str]]:
    return {name: (modules.paths[name], source) for name, source in modules.sources.items()}


def _spec(name: str, path: str, source: str | None) -> ModuleSpec:
    class Loader(SourceFileLoader):
        def get_source(self, name: str) -> str | None:
            return super().get_source(name) if source is None else source

        def get_code(self, name: str) -> Any:
            return compile(self.get_source(name) or "", path, "exec", dont_inherit=True)

    spec = importlib.util.spec_from_file_location(name, path, loader=Loader(name, path))
    assert spec
    return spec


@frozen
class _Finder:
    """Workers run the source that was hashed, though its file is edited or on another machine."""

    modules: Mapping[str, tuple[str, str]]

    def find_spec(self, name: str, *others: Any) -> ModuleSpec | None:
        return _spec(name, *self.modules[name]) if name in self.modules else None


def _looked_at(code: Code) -> Code:
    """Another process imports it, so that the job itself holds none of the user's libraries."""
    with tempfile.NamedTemporaryFile() as report:
        done = subprocess.run(
            [sys.executable, "-c", _LOOK, str(code.function), report.name, *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=False,
        )
        found = json.loads(report.read() or "{}")
    if "modules" not in found:
        said = done.stderr.decode(errors="replace").strip()[-2000:]
        crash = f"map: importing {code.function.label} ended Python ({done.returncode}).\n{said}"
        raise UsageError(found.get("error", crash.strip()))
    return replace(code, **found)


def look_and_report(spelled: str, report: str) -> None:
    found: dict[str, Any]
    try:
        function = Code.named_by(Function.of(spelled)).load()
        # An import may have changed sys.path, or loaded modules that no source names.
        own = [
            module
            for name, module in sorted(sys.modules.items())
            if name != getattr(function, "__module__", None)
            and is_own(getattr(module, "__dict__", {}).get("__file__"))
        ]
        fingerprint, modules = fingerprint_of([function, own])
        found = {"fingerprint": fingerprint, "modules": _sources_of(modules)}
        is_named = any("pandas" in source for source in modules.sources.values())
        found["may_use_pandas"] = is_named or "pandas" in sys.modules
    except UsageError as error:
        found = {"error": str(error)}
    Path(report).write_text(json.dumps(found))
    os._exit(0)  # A thread that the import started must not hold the job up.


def users_traceback(error: BaseException) -> str:
    """Without the frames that lead from here to the user's code."""
    trace = error.__traceback__
    while trace and _is_ours(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    lines = traceback.format_exception(type(error), error, trace)
    return "".join(line for line in lines if not line.startswith("Traceback (")).rstrip()


def _is_ours(path: str) -> bool:
    return path.startswith((_OURS, "<frozen ", os.path.dirname(importlib.__file__)))


@contextmanager
def failing_as(problem: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UsageError(f"{problem}\n{users_traceback(error)}") from None
