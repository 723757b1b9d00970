"""The manifest: what a whole dataset holds. Writing it is the commit."""

import json
import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.meanings import Meaning, meanings_of
from shardtool._core.arrow.schema import schema_from_json, schema_to_json
from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._core.version import FORMAT_VERSION, __version__, check_version

MANIFEST = ".manifest.json"
WORK_FOLDER = ".shardtool"
SHARD_NAME = re.compile(r"[\w-]+-\d{5,}-of-\d{5,}\.[a-z.]+", re.ASCII)
VOCABULARY_NAME = re.compile(r"\.vocabulary-[0-9a-f]{16}\.ipc")
SIDE_FILE_NAME = re.compile(
    rf"{VOCABULARY_NAME.pattern}|\.huggingface\.yaml|\.wids(-[\w-]+)?\.json"
    r"|(dataset_info|features)\.json|\w[\w -]{0,99}\.labels\.txt"
)


def shard_name(split: str | None, number: int, count: int, extension: str) -> str:
    width = max(5, len(str(count)))
    return f"{split or 'part'}-{number:0{width}}-of-{count:0{width}}{extension}"


@dataclass(frozen=True, slots=True)
class Shard:
    path: str
    split: str | None
    rows: int
    bytes: int
    sha256: str
    blocks: str = ""  # the index that makes a TFRecord or tar shard seekable


@dataclass(frozen=True, slots=True)
class SideFile:
    """Committed and verified with the shards, and not one of them."""

    path: str
    bytes: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    format: str
    compression: str
    schema: pa.Schema
    layout: dict[str, Any]  # how the format encodes each column
    shards: list[Shard]
    splits: dict[str, int] = field(default_factory=dict)
    nulls: list[str] | None = None  # the columns that hold a null, at any depth
    skipped_rows: int = 0
    stats: dict[str, Any] = field(default_factory=dict)
    job: str = ""
    written_by: str = f"shardtool {__version__}"
    rows_read: int | None = None
    dropped: dict[str, int] = field(default_factory=dict)  # rows, by the step that left them out
    classes: dict[str, list[str]] = field(default_factory=dict)  # by column
    media: dict[str, dict[str, Any]] = field(default_factory=dict)  # by column
    fitted: dict[str, dict[str, Any]] = field(default_factory=dict)  # by column
    side_files: list[SideFile] = field(default_factory=list)
    reader: str | None = None  # that --for named
    embedded: str = ""  # a digest of the sizes and stamps of the files that --embed read

    @property
    def meanings(self) -> dict[str, Meaning]:
        return meanings_of(self.classes, self.media)

    @property
    def files(self) -> list[Shard | SideFile]:
        return [*self.shards, *self.side_files]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def to_json(self) -> dict[str, Any]:
        document = {"format_version": FORMAT_VERSION, "format": self.format, "rows": self.rows}
        document |= {each.name: getattr(self, each.name) for each in fields(self)}
        document["schema"] = schema_to_json(self.schema)
        document["shards"] = [
            {name: value for name, value in asdict(shard).items() if value != ""}
            for shard in self.shards
        ]
        document["side_files"] = list(map(asdict, self.side_files))
        return document

    def to_bytes(self) -> bytes:
        data = bytearray()  # json.dumps would first list its parts, at ten times their size
        for part in json.JSONEncoder(indent=1, allow_nan=False).iterencode(self.to_json()):
            data += part.encode()
        return bytes(data + b"\n")

    @classmethod
    def from_bytes(cls, data: bytes, where: str) -> "Manifest":
        try:
            document = json.loads(data)
            check_version(document["format_version"], where)
            known = _known(cls, document)
            known["schema"] = schema_from_json(document["schema"])
            known["shards"] = [_shard(shard) for shard in document["shards"]]
            known["side_files"] = list(map(_side_file, document.get("side_files", ())))
            manifest = cls(**known)
            manifest.meanings  # noqa: B018 - it checks them
            if manifest.rows != document["rows"]:
                raise ValueError(f"it counts {document['rows']} rows, its shards {manifest.rows}")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise DataError(f"{where} is damaged or not a manifest: {reason}") from error
        return manifest


def _known(kind: type, document: dict[str, Any]) -> dict[str, Any]:
    """Later releases may add keys within a format version."""
    return {each.name: document[each.name] for each in fields(kind) if each.name in document}


def _shard(document: dict[str, Any]) -> Shard:
    shard = Shard(**_known(Shard, document))
    # Shards get read and deleted by these names, so none may point out of the folder.
    if not SHARD_NAME.fullmatch(shard.path):
        raise ValueError(f"{shard.path!r} is not the name of a shard")
    if min(shard.rows, shard.bytes) < 0:
        raise ValueError(f"{shard.path} has a negative size")
    return shard


def _side_file(document: dict[str, Any]) -> SideFile:
    side = SideFile(**_known(SideFile, document))
    if not SIDE_FILE_NAME.fullmatch(side.path):
        raise ValueError(f"{side.path!r} is not the name of a side file")
    return side


def read_manifest(folder: Place) -> Manifest | None:
    data = (folder / MANIFEST).read()
    return None if data is None else Manifest.from_bytes(data, str(folder / MANIFEST))
