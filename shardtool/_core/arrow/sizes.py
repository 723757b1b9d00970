"""What rows will take in memory, told before they are built."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import inner_types, is_listlike, item_type, walk


def fixed_width(kind: pa.DataType) -> int:
    """The bytes that every value of a plain type takes, even a null."""
    if pa.types.is_struct(kind):
        return 1 + sum(fixed_width(field.type) for field in kind)
    size = getattr(getattr(kind, "storage_type", kind), "list_size", None)
    if size is not None:
        return 1 + size * fixed_width(kind.value_type)
    is_fixed = pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType)
    return -(-kind.bit_width // 8) if is_fixed and not pa.types.is_null(kind) else 4


def leaf_count(kind: pa.DataType) -> int:
    return sum(not inner_types(inner) for inner in walk(kind))


@lru_cache(maxsize=8)
def width_and_leaves(schema: pa.Schema) -> tuple[int, int]:
    """The bytes that every row takes, and the number of its innermost columns."""
    return sum(map(fixed_width, schema.types)), sum(map(leaf_count, schema.types))


def widest_item(schema: pa.Schema) -> int:
    """Of the structs that lists hold, the bytes that each takes even with no field set."""
    items = (item_type(k) for kind in schema.types for k in walk(kind) if is_listlike(k))
    return max((fixed_width(kind) for kind in items if pa.types.is_struct(kind)), default=0)


def item_bytes(array: pa.Array, kind: pa.DataType, least: int = 0) -> np.ndarray | int:
    """For each row, what the items of its lists take as this type, at `least` bytes each."""
    if pa.types.is_struct(array.type) and pa.types.is_struct(kind):
        children = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        return sum(item_bytes(children[f.name], f.type, least) for f in kind if f.name in children)
    if not (is_listlike(array.type) and is_listlike(kind)):
        return 0
    sizes, items = arrays.list_parts(array)
    own = sizes.astype(np.int64) * max(least, fixed_width(item_type(kind)))
    inner = item_bytes(items, item_type(kind), least)
    return (
        own
        if isinstance(inner, int)
        else own + np.diff(arrays.edges_of(inner)[arrays.edges_of(sizes)])
    )
