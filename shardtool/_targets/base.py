"""What a reader needs of a dataset."""

from collections import defaultdict
from collections.abc import Callable
from typing import ClassVar

import pyarrow as pa

from shardtool._core.arrow.schema import is_nested, rebuild
from shardtool._core.arrow.typetext import format_type
from shardtool._core.words import listed
from shardtool._dataset.manifest import Manifest, Shard
from shardtool._options.output import Encoding

AS_JSON = None  # This stands in place of a type.


class Target:
    label: ClassVar[str]
    # The keys are formats, and the first codec of each is its default.
    codecs: ClassVar[dict[str, tuple[str, ...]]]
    also_loads: ClassVar[tuple[str, ...]] = ()  # These are input formats.
    index: ClassVar[str] = ""  # The reader loads nothing without a side file of this pattern.

    def type_for(self, kind: pa.DataType, encoding: Encoding) -> pa.DataType | None:
        """The nearest that it reads rightly."""
        return kind

    def changes(self, schema: pa.Schema, encoding: Encoding) -> dict[str, pa.DataType | None]:
        found = {field: self.type_for(field.type, encoding) for field in schema}
        return {field.name: kind for field, kind in found.items() if kind != field.type}

    def twins(self, columns: list[str]) -> list[str]:
        """Those that it takes for an earlier one."""
        return []

    def side_files(self, manifest: Manifest, tell: Callable[[str], None]) -> dict[str, str]:
        return {}


def described(changes: dict[str, pa.DataType | None]) -> str:
    by_type = defaultdict(list)
    for name, kind in changes.items():
        by_type["JSON text" if kind is AS_JSON else format_type(kind)].append(name)
    return "; ".join(f"{listed(names)} as {kind}" for kind, names in list(by_type.items())[:8])


def everywhere(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """With `change` applied to it and to all that it holds, from the inside out."""
    if is_nested(kind):
        kind = rebuild(kind, lambda inner: everywhere(inner, change), keep_not_null=True)
    return change(kind)


def shards_by_split(manifest: Manifest) -> dict[str | None, list[Shard]]:
    found: dict[str | None, list[Shard]] = {}
    for shard in manifest.shards:
        found.setdefault(shard.split, []).append(shard)
    return found
