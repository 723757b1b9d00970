"""An HDF5 file's datasets, with how they are stored."""

import math
import posixpath
from typing import Any

import h5py

from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.files import Walk, attribute, filters, opened


def describe_hdf5(file: InputFile) -> dict[str, Any]:
    with opened(file) as h5:
        walk = Walk(file, h5)
        datasets = [_describe(path, dataset, file) for path, dataset in walk]
        datasets += [
            _describe(posixpath.join(path, name), node, file)
            for path, group in walk.frames.items()
            for name, node in group.items()
            if isinstance(node, h5py.Dataset)
        ]
    datasets.sort(key=lambda dataset: dataset["path"])
    codecs = {name for dataset in datasets for name in dataset["filters"]}
    return {
        "codec": ", ".join(sorted(codecs)) or "none",
        "decoded_bytes": sum(dataset["decoded_bytes"] for dataset in datasets),
        "decoded_estimated": any("variable" in dataset["type"] for dataset in datasets),
        "datasets": datasets,
        "broken_links": walk.broken,
    }


def _describe(path: str, dataset: h5py.Dataset, file: InputFile) -> dict[str, Any]:
    shape, item = list(dataset.shape or ()), dataset.id.get_type().get_size()
    decoded = math.prod(shape) * item
    chunks = list(dataset.chunks) if dataset.chunks else None
    # The index of the chunks lies all through the file, and would be fetched nearly whole.
    stored = dataset.id.get_storage_size() if file.place.is_local or not chunks else None
    step = -1 if attribute(dataset, "MATLAB_class") else 1
    return {
        "path": path,
        "shape": shape,
        "type": _type_name(dataset),
        "chunks": chunks,
        "filters": list(filters(dataset).values()),
        "bytes": stored,
        "decoded_bytes": decoded,
        "growth": round(decoded / stored, 1) if stored else None,
        "bytes_to_read_a_row": _band(shape[::step], chunks[::step], item) if chunks else None,
        "row_bytes": math.prod(shape[::step][1:]) * item,
    }


def _band(shape: list[int], chunks: list[int], item: int) -> int:
    return min(shape[0], chunks[0]) * math.prod(shape[1:]) * item


def _type_name(dataset: h5py.Dataset) -> str:
    try:
        dtype = dataset.dtype
    except TypeError:
        return "unreadable"
    if text := h5py.check_string_dtype(dtype):
        return "variable string" if text.length is None else f"string[{text.length}]"
    if dtype.names:
        return f"compound({len(dtype.names)})"
    if (item := h5py.check_vlen_dtype(dtype)) is not None:
        return f"variable {item}"
    if h5py.check_ref_dtype(dtype):
        return "reference"
    return "enum" if h5py.check_enum_dtype(dtype) else dtype.newbyteorder("=").name
