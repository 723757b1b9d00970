"""Booleans as PyTables writes them since 3.12: in fields of one bit, which HDF5 cannot convert."""

import h5py
import numpy as np


def has_narrow_bits(kind: h5py.h5t.TypeID) -> bool:
    if kind.get_class() == h5py.h5t.COMPOUND:
        return any(has_narrow_bits(kind.get_member_type(at)) for at in range(kind.get_nmembers()))
    if kind.get_class() == h5py.h5t.ARRAY:
        return has_narrow_bits(kind.get_super())
    is_byte = kind.get_class() == h5py.h5t.BITFIELD and kind.get_size() == 1
    return is_byte and kind not in (h5py.h5t.STD_B8LE, h5py.h5t.STD_B8BE)


class Unconverted:
    """A dataset that is read in its stored type, so that HDF5 has nothing to convert."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        dataset = self._dataset
        ranges = [range(size)[part] for part, size in zip(box, dataset.shape, strict=True)]
        values = np.empty(shape := tuple(map(len, ranges)), dataset.dtype)
        if values.size:
            stored = dataset.id.get_space()
            stored.select_hyperslab(tuple(each.start for each in ranges), shape)
            dataset.id.read(h5py.h5s.create_simple(shape), stored, values, dataset.id.get_type())
        return values
