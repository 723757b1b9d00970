"""An array's header, and its rows from the bytes that follow it."""

import ast
import math
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from shardtool._core.classes import frozen
from shardtool._core.errors import Malformed
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._sources.files import InputFile

_LARGEST_HEADER = 1 << 22
_WORTH_A_READ = 1 << 14  # A read of its own pays only for so many bytes.


@frozen(slots=True)
class Stored:
    """An array, as a matrix with a row for each step of its first axis.

    The matrix lies in strips of some columns, one strip after the other and each row by row. In C
    order one strip has all columns, and in Fortran order each has one.
    """

    dtype: np.dtype
    shape: tuple[int, ...]
    is_fortran: bool
    strip: int
    place: Place | InputFile | None = None
    offset: int = 0

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _values(self, first: int, count: int) -> np.ndarray:
        assert self.place
        start, size = self.offset + first * self.dtype.itemsize, count * self.dtype.itemsize
        data = self.place.read_range(start, start + size) if size else b""
        if len(data) != size:
            raise Malformed("it ends in the middle of an array")
        return np.ndarray(count, self.dtype, data)

    def rows(self, start: int, stop: int) -> np.ndarray:
        count, inner = stop - start, self.shape[1:]
        if self.strip >= self.columns:
            matrix = self._values(start * self.columns, count * self.columns)
        else:
            matrix = np.empty((count, self.columns), self.dtype)
            for first in range(0, self.columns, self.strip):
                width = min(self.strip, self.columns - first)
                values = self._values(first * self.shape[0] + start * width, count * width)
                matrix[:, first : first + width] = values.reshape(count, width)
        if not self.is_fortran:
            return matrix.reshape(count, *inner)
        return matrix.reshape(count, *inner[::-1]).transpose(0, *range(len(inner), 0, -1))

    def is_scattered(self, context: Context) -> bool:
        """Whether a batch of rows would take very many small reads."""
        assert self.place
        is_near = self.place.is_local and context.batch_bytes >= _WORTH_A_READ * self.columns
        return self.strip < self.columns and not is_near

    def in_wide_strips(self, context: Context) -> "Stored":
        """A copy in scratch of an array in Fortran order."""
        rows, place = self.shape[0], context.scratch.new_file()
        most = max(1, context.tile_bytes // self.dtype.itemsize)
        strip = max(1, most // max(1, rows))
        with place.create(durable=False) as sink:
            for first in range(0, self.columns, strip):
                width = min(strip, self.columns - first)
                # This runs more than once only for one long column.
                for at in range(0, width * rows, most):
                    values = self._values(first * rows + at, min(most, width * rows - at))
                    sink.write(values.reshape(width, -1).T.tobytes())
        return replace(self, strip=strip, place=place, offset=0)


def read_header(stream: BinaryIO) -> Stored:
    """Leaves the stream at the first value. The header is only ever read as literals."""
    npy = np.lib.format
    version = npy.read_magic(stream)[0]
    if version < 3:
        read = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(stream, _LARGEST_HEADER)
    else:  # NumPy has no public reader for the version whose field names are UTF-8
        size = min(int.from_bytes(stream.read(4), "little"), _LARGEST_HEADER)
        fields = ast.literal_eval(stream.read(size).decode())
        shape, is_fortran = tuple(map(int, fields["shape"])), fields["fortran_order"]
        dtype = npy.descr_to_dtype(fields["descr"])
    if min(shape, default=0) < 0:
        raise Malformed("an array has a negative length")
    return Stored(dtype, shape, is_fortran, 1 if is_fortran else math.prod(shape[1:]))
