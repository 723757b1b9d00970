"""Sample keys. Readers end a key at its first dot, and merge neighbours that share one."""

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.joining import Part, join
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.names import unknown
from shardtool._core.words import brief
from shardtool._formats.webdataset.tar import NAME_BYTES
from shardtool._kernel import native

_HINT = "Choose another --key, or leave it out to number the samples."
_FAULTS = (
    (r"\.[^/]*$", "has a dot, where readers would end it"),
    (r"^$|^/|/$|//|(^|/)\.", "is empty, or is not a plain relative name"),
    (r"[\x00-\x1f\x7f\\]", "has a control character or a backslash"),
    (r"^__[^/]*__(/|$)", "looks like metadata, which readers skip"),
)


def key_column(schema: pa.Schema, name: str | None) -> str | None:
    if name is not None:
        if name not in schema.names:
            raise unknown(name, schema.names, "--key")
        kind = schema.field(name).type
        if not (pa.types.is_string(kind) or pa.types.is_integer(kind)):
            raise UsageError(f"--key needs text or integers, and {name!r} is {kind}. Use --cast.")
    return name


def numbered(first: int, count: int) -> pa.Array:
    edges, text = native.tar_keys(first, count)
    return arrays.binary(np.frombuffer(edges, np.int32), text)


def from_column(name: str, column: pa.Array) -> pa.Array:
    keys = column.cast(pa.string())
    if keys.null_count:
        raise BadValue(_first(keys.is_null()), name, f"the key is null. {_HINT}")
    for pattern, fault in _FAULTS if pa.types.is_string(column.type) else ():
        if pc.any(found := pc.match_substring_regex(keys, pattern)).as_py():
            row = _first(found)
            raise BadValue(row, name, f"the key {brief(keys[row].as_py())} {fault}. {_HINT}")
    codes = arrays.numbers(keys.dictionary_encode().indices)
    if codes[-1] != len(keys) - 1:
        row = int((codes != np.arange(len(keys))).argmax())
        raise BadValue(row, name, repeated(keys[row].as_py()))
    return arrays.as_binary(keys)


def repeated(key: str) -> str:
    return f"the key {brief(key)} is repeated, which can merge samples. {_HINT}"


def member_names(keys: pa.Array, suffixes: Part, column: str | None) -> tuple[pa.Array, bytes]:
    """How each row's name starts, and how they all end."""
    is_shared = isinstance(suffixes, bytes)
    starts, end = (keys, b"." + suffixes) if is_shared else (join([keys, b".", suffixes]), b"")
    too_long = arrays.lengths(starts) > NAME_BYTES - len(end)
    if too_long.any():
        row = int(too_long.argmax())
        name = brief((starts[row].as_py() + end).decode())
        raise BadValue(
            row, column or "", f"the name {name} is over {NAME_BYTES} bytes long. {_HINT}"
        )
    return starts, end


def _first(flags: pa.Array) -> int:
    return int(arrays.numbers(flags).argmax())
