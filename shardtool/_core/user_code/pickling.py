"""Pickles of the functions that a script or a notebook passes to us. None is ever stored."""

import io
import linecache
import marshal
import os
from types import CodeType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]


def pickled(function: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(function)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    """cloudpickle forgets where code came from, which the frames of an exception are to show."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        # A notebook's cells are in no file, and only this process knows their lines.
        is_cell = not os.path.isfile(value.co_filename)
        lines = linecache.getlines(value.co_filename) if is_cell else []
        return _code, (marshal.dumps(value), lines)


def _code(data: bytes, lines: list[str]) -> CodeType:
    code = marshal.loads(data)
    if lines:
        linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code
