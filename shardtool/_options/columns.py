"""Which columns come out, under which names and types."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._options import panels
from shardtool._options.declare import Option, names, option, pairs
from shardtool._options.values import as_pairs


def _casts(given: Any, declared: Option) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        import pyarrow as pa

        from shardtool._core.arrow.typetext import format_type

        given = {n: format_type(t) if isinstance(t, pa.DataType) else t for n, t in given.items()}
    return as_pairs(given, declared.flag, "COLUMNS=TYPE")


def _schema_text(given: Any, declared: Option) -> str:
    from shardtool._core.arrow.schema import schema_to_json
    from shardtool._core.storage.secrets import public_url

    if not isinstance(given, str | os.PathLike):
        return json.dumps(given if isinstance(given, Mapping) else schema_to_json(given))
    try:
        return Path(given).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)  # which has no path
        raise UsageError(f"--schema: cannot read {public_url(str(given))}: {reason}") from None


@frozen
class Columns:
    PANEL = panels.COLUMNS

    keep: tuple[str, ...] = names("Keep these, in this order.", keyword="columns")
    drop: tuple[str, ...] = names("Leave these out: `'id,tmp_*'`.")
    rename: tuple[tuple[str, str], ...] = pairs("Rename a column.", "OLD=NEW")
    cast: tuple[tuple[str, str], ...] = option(
        "Change types: `'f_*=float16'`.", "COLS=TYPE", default=(), parse=_casts
    )
    pinned: str | None = option(
        "Pin types, from `shardtool schema`.",
        "FILE",
        keyword="schema",
        parse=_schema_text,
        is_path=True,
    )
