"""Hive folders, such as day=2024-06-01: how they are named, and the files that lie in them."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote, unquote

import pyarrow as pa

from shardtool._core.arrow.schema import plain_type
from shardtool._core.storage import Place, Stat

NULL = "__HIVE_DEFAULT_PARTITION__"
# Spark unescapes byte by byte, so characters beyond ASCII must stay as they are.
_TO_ESCAPE = re.compile(r"[^\w.\x80-\U0010ffff-]", re.ASCII)
# A folder whose name starts with a dot is hidden, and ".." could lead out of the dataset.
FOLDER_NAME = re.compile(r"[^./=\\\0][^/=\\\0]*=[^/=\\\0]*")


def folder_of(columns: Sequence[str], texts: Sequence[str | None]) -> str:
    """With a slash at its end, so that a shard's name can follow."""
    pairs = zip(columns, texts, strict=True)
    return "".join(f"{_escaped(name)}={_spelled(text)}/" for name, text in pairs)


def _spelled(text: str | None) -> str:
    if text is None:
        return NULL
    if text == NULL or text.lower() == "null":  # DuckDB would read either as a null.
        return f"%{ord(text[0]):X}{text[1:]}"
    return _escaped(text)


def _escaped(text: str) -> str:
    return _TO_ESCAPE.sub(lambda found: quote(found[0], safe=""), text)


def pairs_in(folder: str) -> Iterator[tuple[str, str | None]]:
    """The columns and texts that the folders of a path stand for."""
    for part in folder.split("/"):
        key, equals, value = part.partition("=")
        if key and equals:
            yield unquote(key), None if value == NULL else unquote(value)


def values_of(texts: Sequence[str | None], kind: pa.DataType) -> pa.Array:
    if kind == pa.null():
        return pa.nulls(len(texts))
    spelled = pa.array(texts, pa.string())
    return (spelled.cast(pa.date32()) if pa.types.is_date(kind) else spelled).cast(plain_type(kind))


def with_partitions(folder: Place, children: dict[str, Stat] | None = None) -> dict[str, Stat]:
    """A folder's children and all that its Hive folders hold, each by its path from there."""
    found = folder.children() if children is None else dict(children)
    inner = [name for name, stat in found.items() if stat.is_folder and FOLDER_NAME.fullmatch(name)]
    if inner and not folder.is_local:  # One listing takes the place of one for each partition.
        for path, stat in folder.backend.descendants(folder.path, with_hidden=False):
            if all(map(FOLDER_NAME.fullmatch, path.split("/")[:-1])):
                found[path] = stat
        return found
    for name in inner:
        if not folder.backend.leads_back((folder / name).path):
            found |= {f"{name}/{path}": s for path, s in with_partitions(folder / name).items()}
    return found
