"""The manifest: what a whole dataset holds. Writing it is the commit."""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, field, fields, replace
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.meanings import Meaning, meanings_of
from shardtool._core.arrow.schema import schema_from_json, schema_to_json
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._core.version import FIRST_VERSION, FORMAT_VERSION, __version__, check_version

MANIFEST = ".manifest.json"
WORK_FOLDER = ".shardtool"
SHARD_NAME = re.compile(r"[\w-]+-\d{5,}-of-\d{5,}\.[a-z.]+", re.ASCII)
SIDE_TABLE_NAME = re.compile(r"\.(vocabulary|keys|stats)-[0-9a-f]{16}\.ipc")
SIDE_FILE_NAME = re.compile(
    rf"{SIDE_TABLE_NAME.pattern}|\.huggingface\.yaml|\.wids(-[\w-]+)?\.json"
    r"|(dataset_info|features)\.json|\w[\w -]{0,99}\.labels\.txt"
)
_OPTIONAL = ("blocks", "append")  # of a shard
# What an append may change, and a reader of the older shards must still know.
_CHANGING = ("schema", "layout", "nulls", "classes", "media")


def shard_name(split: str | None, number: int, count: int, extension: str, append: int = 0) -> str:
    width, mark = max(5, len(str(count))), f"-a{append:05}" * bool(append)
    return f"{split or 'part'}{mark}-{number:0{width}}-of-{count:0{width}}{extension}"


def is_of_append(name: str, append: int) -> bool:
    return bool(SHARD_NAME.fullmatch(name) and re.search(rf"-a{append:05}-\d+-of-", name))


@frozen(slots=True)
class Shard:
    path: str
    split: str | None
    rows: int
    bytes: int
    sha256: str
    blocks: str = ""  # the index that makes a TFRecord or tar shard seekable
    append: int = 0  # the number of the one that added it


@frozen(slots=True)
class SideFile:
    """Committed and verified with the shards, and not one of them."""

    path: str
    bytes: int
    sha256: str


@frozen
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
    appends: int = 0
    # For each append that changed any of _CHANGING: its number, and what they were before it.
    before: list[dict[str, Any]] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)  # a hash of each, by flag
    inputs: str | None = None  # see _sources/held.py
    input_schema: pa.Schema | None = None  # of the columns as they were read, if not `schema`
    conventions: dict[str, Any] = field(default_factory=dict)  # how the inputs spell their values
    recipe: dict[str, Any] = field(default_factory=dict)  # as the keywords of `convert`
    step_rows: list[list[int]] = field(default_factory=list)  # the rows into and out of each step
    padding: dict[str, int] = field(default_factory=dict)  # by column, what loaders pad it with

    @property
    def meanings(self) -> dict[str, Meaning]:
        return meanings_of(self.classes, self.media)

    @property
    def files(self) -> list[Shard | SideFile]:
        return [*self.shards, *self.side_files]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def has_older_schemas(self) -> bool:
        return any("schema" in change for change in self.before)

    def described_at(self, append: int) -> dict[str, Any]:
        """Those of _CHANGING, as that append left them."""
        found = {name: getattr(self, name) for name in _CHANGING}
        for change in reversed(self.before):
            if change["append"] > append:
                found |= {name: change[name] for name in _CHANGING if name in change}
        return found

    def as_of(self, append: int) -> "Manifest":
        """The rows that the dataset had after that append."""
        if append >= self.appends:
            return self
        shards, rows = [shard for shard in self.shards if shard.append <= append], Counter[Any]()
        for shard in shards:
            rows[shard.split] += shard.rows
        return replace(
            self,
            shards=shards,
            splits={name: rows[name] for name in self.splits},
            appends=append,
            before=[change for change in self.before if change["append"] <= append],
            **self.described_at(append),
        )

    def followed_by(self, new: "Manifest") -> "Manifest":
        """`new` counts only the rows that it adds, and describes the columns of all."""

        def added(one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
            return {name: one.get(name, 0) + other.get(name, 0) for name in one | other}

        late = set(new.schema.names) - set(self.schema.names)
        nulls = late.union(self.nulls or (), new.nulls or ())
        new = replace(new, nulls=[name for name in new.schema.names if name in nulls])
        was = {
            n: old for n, old in self.described_at(self.appends).items() if old != getattr(new, n)
        }
        return replace(
            new,
            shards=self.shards + new.shards,
            splits=added(self.splits, new.splits),
            skipped_rows=self.skipped_rows + new.skipped_rows,
            rows_read=(self.rows_read or 0) + (new.rows_read or 0),
            dropped=added(self.dropped, new.dropped),
            before=self.before + [{"append": new.appends, **was}] * bool(was),
        )

    def to_json(self) -> dict[str, Any]:
        version = FORMAT_VERSION if self.has_older_schemas else FIRST_VERSION
        document = {"format_version": version, "format": self.format, "rows": self.rows}
        document |= {each.name: getattr(self, each.name) for each in fields(self)}
        document["shards"] = [
            {name: value for name, value in asdict(shard).items() if value or name not in _OPTIONAL}
            for shard in self.shards
        ]
        document["side_files"] = list(map(asdict, self.side_files))
        document["before"] = [_with_schemas(each, schema_to_json) for each in self.before]
        return _with_schemas(document, schema_to_json)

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
            known = _with_schemas(_known(cls, document), schema_from_json)
            known["schema"].names  # noqa: B018 - it must be there
            known["before"] = [_with_schemas(e, schema_from_json) for e in known.get("before", ())]
            known["shards"] = [_shard(shard) for shard in document["shards"]]
            known["side_files"] = list(map(_side_file, document.get("side_files", ())))
            manifest = cls(**known)
            manifest.as_of(0).meanings, manifest.meanings
            if manifest.rows != document["rows"]:
                raise ValueError(f"it counts {document['rows']} rows, its shards {manifest.rows}")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise DataError(f"{where} is damaged or not a manifest: {reason}") from error
        return manifest


def _with_schemas(document: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    held = (name for name in ("schema", "input_schema") if document.get(name) is not None)
    return document | {name: convert(document[name]) for name in held}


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
