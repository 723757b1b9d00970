"""What the shards are like."""

import re
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.words import MB, parse_size
from shardtool._options import panels
from shardtool._options.declare import Option, flag, option, pairs

DEFAULT_SHARD_SIZE = 256 * MB


def as_size(given: int | str, declared: Option) -> int:
    return parse_size(given, declared.flag)


@frozen
class Sharding:
    """Where one shard ends and the next begins. At most one field is set."""

    PANEL = panels.OUTPUT

    count: int | None = option(
        "Exactly this many shards.", "N", keyword="num_shards", least=1, is_common=True
    )
    rows: int | None = option("Rows in each but the last.", "N", keyword="shard_rows", least=1)
    size: int | None = option(
        "A target on disk. Default: 256MB.",
        "SIZE",
        keyword="shard_size",
        parse=as_size,
        is_common=True,
    )

    def __post_init__(self) -> None:
        flags = {"--num-shards": self.count, "--shard-rows": self.rows, "--shard-size": self.size}
        given = [name for name, value in flags.items() if value is not None]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} exclude each other. Keep one.")


def _as_rows(given: Any, declared: Option) -> int | None:
    is_count = re.fullmatch(r"-?\d[\d_]*", str(given).strip())
    return int(str(given).replace("_", "")) if is_count else None


def _as_bytes(given: Any, declared: Option) -> int | None:
    return as_size(given, declared) if _as_rows(given, declared) is None else None


@frozen
class Encoding:
    """How rows become bytes. Each format checks the fields that it takes."""

    PANEL = panels.OUTPUT

    format: str = option(
        "parquet (default), tfrecord or webdataset.",
        "NAME",
        default="parquet",
        short="-f",
        is_common=True,
    )
    compression: str | None = option("Default: zstd, gzip, none, by format.", "CODEC")
    compression_level: int | None = option("Higher is smaller and slower.", "N")
    lossless: bool = flag("TFRecord: store float64 as raw bytes.")
    key: str | None = option("WebDataset: the sample key.", "COL")
    members: tuple[tuple[str, str], ...] = pairs(
        "WebDataset: a member of its own.", "COL=EXT", keyword="member"
    )
    row_group_rows: int | None = option(
        "Parquet: rows, or decoded bytes. Default: 32MB.",
        "N|SIZE",
        keyword="row_group_size",
        parse=_as_rows,
        least=1,
    )
    row_group_bytes: int | None = option(keyword="row_group_size", parse=_as_bytes)
    reader: str | None = option(
        "Write what this reader loads: huggingface, spark, tfds or wids.",
        "READER",
        keyword="for_",
        flag="--for",
        is_common=True,
        parse=lambda given, _: str(given).lower(),
    )
