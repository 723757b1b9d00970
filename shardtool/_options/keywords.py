"""The options as typed keywords, since editors and type checkers cannot read the declarations.

A test keeps the two in step.
"""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from shardtool._options.values import Names, Pairs

if TYPE_CHECKING:
    import pyarrow as pa

PathLike = str | os.PathLike


class ReadingKeywords(TypedDict, total=False):
    input_format: str | None
    delimiter: str | None
    quote: str | None
    encoding: str | None
    decimal: str | None
    date_order: str | None
    skip_rows: int | None
    header: bool | None
    no_header: bool
    null_values: Names
    skip_bad_rows: bool
    hdf5_group: str | None
    hdf5_unpack: bool
    zip: bool
    hdf5_rows: str
    hdf5_attrs: Names
    source_column: str | None
    embed: Names
    embed_root: PathLike | None
    max_bad_rows: int | None
    allow: Names
    storage_options: Mapping[str, Any] | None


class RewritingKeywords(TypedDict, total=False):
    dry_run: bool
    max_memory: int | str | None
    workers: int | None
    scratch: PathLike | None
    storage_options: Mapping[str, Any] | None


class ConvertingKeywords(ReadingKeywords, total=False):
    format: str
    compression: str | None
    compression_level: int | None
    lossless: bool
    for_: str | None
    key: str | None
    member: Pairs
    overwrite: bool
    append: bool
    allow_empty: bool
    num_shards: int | None
    shard_rows: int | None
    shard_size: int | str | None
    row_group_size: int | str | None
    columns: Names
    drop: Names
    rename: Pairs
    cast: Pairs
    schema: "PathLike | Mapping[str, Any] | pa.Schema | None"
    limit: int | None
    shuffle: bool
    seed: int
    group_by: Names
    sort_by: Names
    split: Pairs
    split_key: Names
    split_salt: str
    stratify: Names
    split_by: str | None
    keep_splits: bool
    split_input: Pairs
    derive: Pairs
    where: Names
    sample: float | None
    dedupe: Names
    categorify: Names
    standardize: Pairs
    fit_on: str | None
    fitted: PathLike | None
    collect: Names
    last: int | None
    min_group: int | None
    tokenize: Pairs
    pack: int | None
    pack_separator: str | int | None
    stack: Pairs
    steps: str | Iterable[Any] | None
    recipe: PathLike | Mapping[str, Any] | None
    merge_splits: bool
    partition_by: Names
    stats: bool
    max_memory: int | str | None
    workers: int | None
    scratch: PathLike | None
    engine: str
    dry_run: bool
    rejects: PathLike | None
