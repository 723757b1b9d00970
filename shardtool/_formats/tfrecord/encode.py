"""Rows as framed `tf.train.Example`s."""

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.conform import conform_batch
from shardtool._core.arrow.schema import with_leaves
from shardtool._core.arrow.windows import Window, exported
from shardtool._core.notices import Notice
from shardtool._formats.tfrecord.doubles import Doubles
from shardtool._formats.tfrecord.features import lengths_name, nulls_name, places_of
from shardtool._formats.varints import with_length
from shardtool._kernel import native

_ITEMIZED = 2  # The kernel knows rests as 0, and --lossless as 1.
_NULLS_IN_LISTS = (
    "TFRecord has no null for an item of a list, so the features {names} mark where those lie. "
    "shardtool reads them as nulls, and other readers find a zero or an empty value there"
)


class ExampleEncoder:
    def __init__(self, schema: pa.Schema, doubles: Doubles) -> None:
        self._way = _ITEMIZED if doubles.is_itemized else int(doubles.is_lossless)
        # Features have no order. Side by side, those of one type compress a tenth better.
        kinds = list(map(str, schema.types))
        order = sorted(range(len(schema)), key=kinds.__getitem__)
        self._order = np.array(order, np.int64).tobytes()
        spelled = pa.schema(with_leaves(pa.struct(schema), pa.types.is_decimal, pa.string()))
        self._spelled = None if spelled.types == schema.types else spelled
        # The kernel numbers the batch itself first, and then all that it holds.
        self._places = [("", 0)]
        for column in map(schema.field, order):
            places = places_of(column.name, column.type)
            self._places += [(name, depth) for name, _, depth in places]
        self._labels = tuple(
            _map_key(key)
            for name, depth in self._places
            for key in (
                name,
                nulls_name(name, depth),
                lengths_name(name, depth),
                doubles.rests.get(name, ""),
            )
        )

    def encode(self, windows: list[Window], expected_size: int) -> tuple[memoryview, list[Notice]]:
        if self._spelled:
            windows = [Window.whole(conform_batch(w.sliced(), self._spelled)) for w in windows]
        records, marked = native.examples_encode(
            exported(windows), self._order, self._labels, self._way, expected_size
        )
        names = (nulls_name(*self._places[place]) for place in marked)
        return records, [Notice(_NULLS_IN_LISTS, (name,)) for name in names]


def _map_key(name: str) -> bytes:
    """A map entry's first field, and the tag of its second."""
    return b"\n" + with_length(name.encode()) + b"\x12"
