"""A dataset that exists already: the one that is appended to, or that --fitted names."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._dataset.manifest import Manifest
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.reader import Request
from shardtool._sources.scan import scan


@frozen
class Earlier:
    path: str
    storage: Mapping[str, Any] | None
    manifest: Manifest

    @property
    def folder(self) -> Place:
        return Place.parse(self.path, self.storage)

    def rows(self, schema: pa.Schema, context: Context, split: str | None = None) -> Rows:
        """In these types. A column that it lacks is null."""
        inputs = Inputs(self.path, self.storage, context.scratch, split)
        parts = scan(inputs, Request(trust_manifest=True), context).rows.parts
        return Rows(parts, Selection.whole(schema))

    def rows_past(self, *steps: str) -> int:
        """How many got past these steps. Appended rows are numbered on from there."""
        dropped = self.manifest.dropped
        return (self.manifest.rows_read or 0) - sum(dropped.get(step, 0) for step in steps)
