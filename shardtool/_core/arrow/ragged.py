"""Arrays whose shapes differ from row to row, and so become lists."""

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, ndarrays
from shardtool._core.arrow.schema import is_listlike, is_tensor, item_type, walk
from shardtool._core.arrow.unify import unify


def merged(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """As files are united, but that arrays of different shapes become lists."""
    if one == other or pa.types.is_null(one) or pa.types.is_null(other):
        return unify(one, other)
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        fields = {field.name: field.type for field in one}
        fields |= {f.name: merged(fields.get(f.name, pa.null()), f.type) for f in other}
        return pa.struct(fields)
    if is_tensor(one) and is_tensor(other) and one.shape == other.shape:
        return unify(one, other)
    if all(is_listlike(kind) and not pa.types.is_map(kind) for kind in (one, other)):
        return pa.list_(merged(_inner(one), _inner(other)))
    return unify(one, other)


def _inner(kind: pa.DataType) -> pa.DataType:
    inner = item_type(kind)
    for _ in getattr(kind, "shape", [0])[1:]:
        inner = pa.list_(inner)
    return inner


def untensored(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """With lists in lists wherever it has a tensor and `kind` has none. `conform` does the rest."""
    source, valid = array.type, arrays.validity(array)
    if is_tensor(kind) or not any(map(is_tensor, walk(source))):
        return array
    if pa.types.is_struct(source) and pa.types.is_struct(kind):
        pairs = zip(source, array.flatten(), strict=True)
        children = {f.name: untensored(child, kind.field(f.name).type) for f, child in pairs}
        own = pa.struct([(name, child.type) for name, child in children.items()])
        return arrays.make_struct(own, list(children.values()), len(array), valid)
    if not (is_listlike(source) and is_listlike(kind)):
        return array
    sizes, items = arrays.list_parts(array)
    if is_tensor(source):
        return ndarrays.as_lists(items, np.outer(sizes > 0, source.shape), valid)
    return ndarrays.as_lists(untensored(items, item_type(kind)), sizes[:, None], valid)
