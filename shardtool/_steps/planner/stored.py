"""A dataset that exists already: the one that is appended to, or that --fitted names."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._dataset.file_names import MANIFEST
from shardtool._dataset.manifest import Manifest, read_manifest
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.reader import Request
from shardtool._sources.scan import scan


@frozen
class StoredDataset:
    path: str
    storage: Mapping[str, Any] | None
    manifest: Manifest

    @classmethod
    def at(cls, path: str, storage: Mapping[str, Any] | None) -> "StoredDataset | None":
        """The path may also name the manifest, as a Makefile's rule does."""
        if Place.parse(path, storage).name == MANIFEST:
            path = path.removesuffix(MANIFEST) or "."
        folder = Place.parse(path, storage)
        found = folder.stat() if folder.is_local else None
        manifest = None if found and not found.is_folder else read_manifest(folder)
        return None if manifest is None else cls(path, storage, manifest)

    @property
    def folder(self) -> Place:
        return Place.parse(self.path, self.storage)

    def rows(self, schema: pa.Schema, context: Context, split: str | None = None) -> Rows:
        """The rows in these types. A column that the dataset lacks is null."""
        inputs = Inputs(self.path, self.storage, context.scratch, split)
        parts = scan(inputs, Request(trust_manifest=True), context).rows.parts
        return Rows(parts, Selection.whole(schema))
