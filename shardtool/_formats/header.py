"""What a shard says of itself, so that it can be read away from its manifest."""

import base64
import json
import zlib
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import schema_from_json, schema_to_json
from shardtool._core.classes import frozen
from shardtool._core.errors import Malformed
from shardtool._core.version import FORMAT_VERSION, check_version
from shardtool._core.words import MB

MARK = b"shardtool:"
MAX_HEADER = 16 * MB


@frozen
class Header:
    format: str
    rows: int
    schema: pa.Schema
    layout: dict[str, Any]

    def to_json(self) -> str:
        document = {
            "format_version": FORMAT_VERSION,
            "format": self.format,
            "rows": self.rows,
            "schema": schema_to_json(self.schema),
            "layout": self.layout,
        }
        return json.dumps(document, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: bytes) -> "Header":
        document = json.loads(text)
        check_version(document["format_version"], "The shard")
        schema = schema_from_json(document["schema"])
        return cls(document["format"], int(document["rows"]), schema, document["layout"])

    def to_comment(self) -> bytes:
        """Compressed, because some gzip readers fail on a long comment."""
        return MARK + base64.b64encode(zlib.compress(self.to_json().encode()))

    @classmethod
    def from_comment(cls, comment: bytes) -> "Header | None":
        if not comment.startswith(MARK):
            return None
        inflater = zlib.decompressobj()
        text = inflater.decompress(base64.b64decode(comment[len(MARK) :]), MAX_HEADER)
        if not inflater.eof:
            raise Malformed("its schema is cut short")
        return cls.from_json(text)
