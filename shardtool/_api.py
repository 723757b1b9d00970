"""The two public functions. They import the rest only when called."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

if TYPE_CHECKING:
    import pyarrow as pa

    from shardtool._loaders.dataset import Dataset

_Path = str | os.PathLike
_Names = str | Iterable[str] | None
_Pairs = str | Iterable[str] | Mapping[str, Any] | None


class _Reading(TypedDict, total=False):
    input_format: str | None
    delimiter: str | None
    quote: str | None
    encoding: str | None
    decimal: str | None
    date_order: str | None
    skip_rows: int | None
    header: bool | None
    no_header: bool
    null_values: _Names
    skip_bad_rows: bool
    hdf5_group: str | None
    hdf5_unpack: bool
    storage_options: Mapping[str, Any] | None


def _check_keywords(function: str, reading: Mapping[str, Any]) -> None:
    for name in reading.keys() - _Reading.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def convert(
    inputs: _Path | Iterable[_Path],
    output: _Path,
    *,
    format: str = "parquet",
    compression: str | None = None,
    compression_level: int | None = None,
    lossless: bool = False,
    key: str | None = None,
    member: _Pairs = None,
    overwrite: bool = False,
    allow_empty: bool = False,
    num_shards: int | None = None,
    shard_rows: int | None = None,
    shard_size: int | str | None = None,
    row_group_size: int | str | None = None,
    columns: _Names = None,
    drop: _Names = None,
    rename: _Pairs = None,
    cast: _Pairs = None,
    schema: "_Path | Mapping[str, Any] | pa.Schema | None" = None,
    limit: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    group_by: _Names = None,
    sort_by: _Names = None,
    split: _Pairs = None,
    split_key: _Names = None,
    stats: bool = False,
    max_memory: int | str | None = None,
    workers: int | None = None,
    scratch: _Path | None = None,
    engine: str = "local",
    dry_run: bool = False,
    **reading: Unpack[_Reading],
) -> dict[str, Any]:
    """Write a dataset, and return its manifest; with `dry_run`, return the plan.

    The keywords are the options of `shardtool convert`. Notices go to the logger "shardtool".
    Raises ShardtoolError for bad data, a storage fault or a wrong option.
    """
    options = {**locals(), **reading}
    _check_keywords("convert", reading)
    from shardtool._core.runtime.context import Log
    from shardtool._pipeline.job import make_job
    from shardtool._pipeline.run import run

    return run(make_job(inputs, output, options), Log()).to_json()


def open(
    path: _Path | Iterable[_Path],
    *,
    split: str | None = None,
    columns: _Names = None,
    max_memory: int | str | None = None,
    scratch: _Path | None = None,
    **reading: Unpack[_Reading],
) -> "Dataset":
    """Open a dataset, or anything else that `convert` reads."""
    _check_keywords("open", reading)
    from shardtool._loaders.dataset import Dataset
    from shardtool._loaders.handle import Handle

    return Dataset(Handle.opened(path, split, columns, max_memory, scratch, dict(reading)))
