"""Rows as framed `tf.train.Example`s."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.conform import conform_batch
from shardtool._core.arrow.schema import is_listlike, item_type, with_leaves
from shardtool._core.arrow.windows import Window, exported
from shardtool._core.errors import BadValue
from shardtool._core.notices import Notice
from shardtool._core.words import brief
from shardtool._formats.tfrecord.features import lengths_name, nulls_name
from shardtool._formats.varints import with_length
from shardtool._kernel import native

_NULLS_IN_LISTS = (
    "A TFRecord list cannot hold a null, so nulls inside lists are written as zero or empty. "
    "The features {names} give their positions"
)


class ExampleEncoder:
    def __init__(self, schema: pa.Schema, lossless: bool) -> None:
        self._lossless = lossless
        # Features have no order. Side by side, those of one type compress a tenth better.
        kinds = list(map(str, schema.types))
        order = sorted(range(len(schema)), key=kinds.__getitem__)
        self._order = np.array(order, np.int64).tobytes()
        spelled = pa.schema(with_leaves(pa.struct(schema), pa.types.is_decimal, pa.string()))
        self._spelled = None if spelled.types == schema.types else spelled
        # For the batch and all that it holds: the column, the feature, and the lists around it.
        self._places = [("", "", 0)]
        self._places += [
            (f.name, *place)
            for f in map(schema.field, order)
            for place in _places(f.name, f.type, 0)
        ]
        self._labels = tuple(
            _map_key(key)
            for _, name, depth in self._places
            for key in (name, nulls_name(name, depth), lengths_name(name, depth))
        )

    def encode(self, windows: list[Window], expected_size: int) -> tuple[memoryview, list[Notice]]:
        rows = windows
        if self._spelled:
            rows = [Window.whole(conform_batch(each.sliced(), self._spelled)) for each in windows]
        try:
            records, marked = native.examples_encode(
                exported(rows), self._order, self._labels, self._lossless, expected_size
            )
        except native.Fault as fault:
            what, row, place = fault.args
            if what != "overflow":
                raise
            name = self._places[place][0]
            column = pa.chunked_array([each.sliced().column(name) for each in windows])
            value = brief(column[row].as_py())
            problem = f"{value} overflows TFRecord's 32-bit floats. Use --lossless."
            raise BadValue(row, name, problem) from None
        names = (nulls_name(*self._places[place][1:]) for place in marked)
        return records, [Notice(_NULLS_IN_LISTS, (name,)) for name in names]


def _places(name: str, kind: pa.DataType, depth: int) -> Iterator[tuple[str, int]]:
    yield name, depth
    if is_listlike(kind):
        yield from _places(name, item_type(kind), depth + 1)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _places(f"{name}/{field.name}", field.type, depth)


def _map_key(name: str) -> bytes:
    """A map entry's first field, and the tag of its second."""
    return b"\n" + with_length(name.encode()) + b"\x12"
