"""Attributes as columns. A group also has those of the groups above it, and of its file."""

from contextlib import suppress
from pathlib import PurePosixPath

import h5py
import numpy as np
import pyarrow as pa

from shardtool._sources.hdf5.columns import Column, Stored


def holders(h5: h5py.File, path: str) -> dict[str, h5py.HLObject]:
    """By attribute, the nearest object that has it."""
    found: dict[str, h5py.HLObject] = {}
    for node in (h5[str(each)] for each in (path, *PurePosixPath(path).parents)):
        found |= {name: node for name in node.attrs if isinstance(name, str) and name not in found}
    return found


def value_of(node: h5py.HLObject, name: str, encoding: str) -> pa.Array:
    """As one row. Raises LookupError for a type that has no counterpart."""
    stored = node.attrs.get_id(name)
    if stored.shape is None:
        return pa.nulls(1)
    try:
        values = np.zeros(stored.shape, stored.dtype)
    except TypeError as error:
        raise LookupError(f"h5py cannot read its type ({error})") from None
    stored.read(values, mtype=h5py.h5t.py_create(stored.dtype))  # `attrs[name]` would decode text
    with suppress(ValueError):
        return Column(name, Stored(""), encoding=encoding).convert(values[None], stored.dtype)
    return Column(name, Stored("")).convert(values[None], stored.dtype)
