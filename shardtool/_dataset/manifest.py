"""The manifest: what a whole dataset holds. Writing it is the commit."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, field, fields, replace
from functools import cache
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.meanings import Meaning, meanings_of
from shardtool._core.arrow.schema import schema_from_json, schema_to_json
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._core.version import FORMAT_VERSION, __version__, check_version
from shardtool._dataset.file_names import MANIFEST, SIDE_FILE_NAME, SIDE_TABLE_NAME, is_shard_path

BAD = "bad"  # `dropped` counts under this key the rows that could not be read, cast or embedded.
_OPTIONAL = ("blocks", "append")  # A shard's entry may lack these.
# What an append may change, and a reader of the older shards must still know.
_CHANGING = ("schema", "layout", "nulls", "classes", "media")


@frozen(slots=True)
class Shard:
    path: str
    split: str | None
    rows: int
    bytes: int
    sha256: str
    blocks: str = ""  # This index makes a TFRecord or tar shard seekable.
    append: int = 0  # The append or rewrite with this number wrote it.

    @property
    def partition(self) -> str:
        """Its Hive folders with a slash at the end, or nothing."""
        return self.path[: self.path.rfind("/") + 1]

    def to_json(self) -> dict[str, Any]:
        found = ((name, getattr(self, name)) for name in _names_of(Shard))
        return {name: value for name, value in found if value or name not in _OPTIONAL}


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
    layout: dict[str, Any]  # This says how the format encodes each column.
    shards: list[Shard]
    splits: dict[str, int] = field(default_factory=dict)
    nulls: list[str] | None = None  # These columns hold a null, at some depth.
    members: list[str] | None = None  # A tar's members have these names after their keys.
    stats: dict[str, Any] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)  # The keys are columns.
    media: dict[str, dict[str, Any]] = field(default_factory=dict)  # The keys are columns.
    padding: dict[str, int] = field(default_factory=dict)  # Loaders pad these columns so.
    side_files: list[SideFile] = field(default_factory=list)
    reader: str | None = None  # --for named this reader.
    partition_by: list[str] = field(default_factory=list)  # These columns name its Hive folders.
    written_by: str = f"shardtool {__version__}"

    recipe: dict[str, Any] = field(default_factory=dict)  # These are keywords of `convert`.
    # These are the steps as they were typed, if that differs. Appends match the patterns anew.
    patterns: list[str] = field(default_factory=list)
    input_names: dict[str, Any] = field(default_factory=dict)
    # Where the input was a dataset, this has the `steps` that led to it, the `input_schema` of the
    # first job among those, and any `schema` which that job pinned.
    upstream: dict[str, Any] = field(default_factory=dict)
    rows_read: int | None = None
    step_rows: list[list[int]] = field(default_factory=list)  # Each step's rows in, and out.
    dropped: dict[str, int] = field(default_factory=dict)  # The keys say why.
    unmatched: dict[str, int] = field(default_factory=dict)  # Each left join gave so many nulls.
    # A key is the name that its column had in the step, with a number from the second time on.
    fitted: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Each column has its key of `fitted` here, unless all keys are the columns' own names.
    fitted_columns: dict[str, str] | None = None

    job: str = ""
    embedded: str = ""  # This is a digest of the sizes and stamps of the files that were embedded.
    appends: int = 0  # Appends and rewrites are numbered in one series, and this is the last.
    deleted_rows: int = 0
    retired_rows: int = 0  # The shards that rewrites have replaced or removed had so many.
    # For each append that changed any of _CHANGING, this has its number and their earlier values.
    before: list[dict[str, Any]] = field(default_factory=list)
    inputs: str | None = None  # See _sources/held.py.
    input_schema: pa.Schema | None = None  # The columns were read so, if not as `schema` has them.
    conventions: dict[str, Any] = field(default_factory=dict)  # The inputs spell their values so.
    kept_keys: dict[str, list[str]] = field(default_factory=dict)  # Each dedupe has its files here.
    # Releases before recipes kept these hashes of their flags. The first append replaces them.
    options: dict[str, str] = field(default_factory=dict)

    @property
    def all_steps(self) -> list[str]:
        """The steps from the first job's input to these rows."""
        return [*self.upstream.get("steps", ()), *self.recipe.get("steps", ())]

    @property
    def first_schema(self) -> pa.Schema:
        """The columns that the first of `all_steps` takes."""
        if self.upstream:
            return schema_from_json(self.upstream["input_schema"])
        return self.input_schema or self.schema

    @property
    def origin(self) -> dict[str, Any]:
        """What a dataset that is made from this one keeps as its `upstream`."""
        pinned = (self.upstream or self.recipe).get("schema")
        found = {"steps": self.all_steps, "input_schema": schema_to_json(self.first_schema)}
        return found | ({"schema": pinned} if pinned else {})

    @property
    def keyed_samples(self) -> int:
        if not self.recipe:
            return int("sample" in self.dropped)
        return sum(step.startswith("sample ") and " by=" in step for step in self.all_steps)

    @property
    def fitted_by_column(self) -> dict[str, str]:
        if self.fitted_columns is not None:
            return self.fitted_columns
        return {name: name for name in self.schema.names if name in self.fitted}

    @property
    def learnt_for_columns(self) -> dict[str, dict[str, Any]]:
        """By a column's name in the dataset, or else by the last name that it had."""
        present = set(self.schema.names)
        gone = {key: entry for key, entry in self.fitted.items() if key not in present}
        own = {name: self.fitted[key] for name, key in self.fitted_by_column.items()}
        renamed = set(self.fitted_by_column.values())
        return {key: entry for key, entry in gone.items() if key not in renamed} | own

    @property
    def vocabularies(self) -> dict[str, str]:
        """The file of each column that was categorified, whatever happened to it later."""
        entries = [*self.fitted.items(), *self.learnt_for_columns.items()]
        return {name: entry["file"] for name, entry in entries if "file" in entry}

    @property
    def rounds_doubles(self) -> bool:
        """Whether its first shards are TFRecords of a release that stored float64 as float32."""
        layout = self.described_at(0)["layout"]
        forms = ("lossless", "rests", "itemized")
        return self.format == "tfrecord" and not any(map(layout.get, forms))

    def side_file(self, name: str) -> SideFile:
        for each in self.side_files:
            if each.path == name:
                return each
        raise DataError(f"The manifest does not list {name}, which its dataset needs.")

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
        oldest = min((shard.append for shard in self.shards), default=self.appends)
        return any("schema" in change and change["append"] > oldest for change in self.before)

    @property
    def rows_written(self) -> int:
        """A tar's samples are numbered on from this, so that no key is ever used twice."""
        return self.rows + self.retired_rows

    @property
    def only_in_folders(self) -> list[str]:
        return only_in_folders(self.partition_by, self.format, self.reader)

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
        shards = self.shards + new.shards
        return replace(
            new,
            # A shard with no rows is there only to give readers the schema.
            shards=[shard for shard in shards if shard.rows] or shards,
            deleted_rows=self.deleted_rows,
            retired_rows=self.retired_rows,
            members=None if self.members is None else sorted({*self.members, *(new.members or ())}),
            splits=added(self.splits, new.splits),
            rows_read=(self.rows_read or 0) + (new.rows_read or 0),
            dropped=added(self.dropped, new.dropped),
            unmatched=added(self.unmatched, new.unmatched),
            fitted=self.fitted | new.fitted,
            kept_keys={
                place: self.kept_keys.get(place, []) + new.kept_keys.get(place, [])
                for place in self.kept_keys | new.kept_keys
            },
            before=self.history_for(new),
        )

    def history_for(self, new: "Manifest") -> list[dict[str, Any]]:
        """The `before` of the manifest that follows this one."""
        was = {n: getattr(self, n) for n in _CHANGING if getattr(self, n) != getattr(new, n)}
        return self.before + ([{"append": new.appends, **was}] if was else [])

    def to_json(self) -> dict[str, Any]:
        document = {"format_version": FORMAT_VERSION, "format": self.format, "rows": self.rows}
        document |= {each.name: getattr(self, each.name) for each in fields(self)}
        if not self.options:
            del document["options"]
        document["shards"] = [shard.to_json() for shard in self.shards]
        document["side_files"] = list(map(asdict, self.side_files))
        document["before"] = [_with_schemas(each, schema_to_json) for each in self.before]
        return _with_schemas(document, schema_to_json)

    def to_bytes(self) -> bytes:
        """A line for each key and each shard. With `indent`, json would take ten times as long."""
        encode, document = json.JSONEncoder(allow_nan=False).encode, self.to_json()
        shards = ",\n  ".join(map(encode, document.pop("shards")))
        lines = "".join(f" {encode(key)}: {encode(value)},\n" for key, value in document.items())
        return f'{{\n{lines} "shards": [\n  {shards}\n ]\n}}\n'.encode()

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
            if document["format_version"] < 3:
                manifest = _migrated(manifest, document)
            _check_contents(manifest)
            if manifest.rows != document["rows"]:
                raise ValueError(f"it counts {document['rows']} rows, its shards {manifest.rows}")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise DataError(f"{where} is damaged or not a manifest: {reason}") from error
        return manifest


def only_in_folders(partition_by: Sequence[str], format: str, reader: str | None) -> list[str]:
    """The partition columns that the shards themselves leave out.

    pyarrow refuses a Parquet file that repeats a column of its folders. Hugging Face, and the
    readers of the other formats, take no columns from folders.
    """
    return list(partition_by) if format == "parquet" and reader != "huggingface" else []


def file_of(entry: dict[str, Any]) -> str | None:
    """The vocabulary or the tokenizer that gives ids their meaning, for an entry of `fitted`."""
    return entry.get("file") or entry.get("tokenizer")


def meaning_of(entry: dict[str, Any]) -> str | None:
    """It is the same for two entries of `fitted` whose ids may be read together."""
    return entry.get("ids") or file_of(entry)


def has_ids_of(entry: dict[str, Any], earlier: dict[str, Any]) -> bool:
    """Whether the ids of `earlier` mean the same in `entry`, which may have grown from it."""
    return meaning_of(earlier) in (meaning_of(entry), *entry.get("extends", ()))


def _migrated(manifest: Manifest, document: dict[str, Any]) -> Manifest:
    """Before version 3 a job had each step once at most, and bad rows had a key of their own."""
    keys = [each.path for each in manifest.side_files if each.path.startswith(".keys-")]
    bad = {BAD: count} if (count := document.get("skipped_rows")) else {}
    kept_keys = {"dedupe": keys} if keys else {}
    return replace(manifest, dropped=bad | manifest.dropped, kept_keys=kept_keys)


def _check_contents(manifest: Manifest) -> None:
    """A manifest may come from anyone, so what later code relies on is tried here."""
    (
        manifest.as_of(0).meanings,
        manifest.meanings,
        manifest.first_schema,
        manifest.learnt_for_columns,
    )
    if not all(isinstance(step, str) for step in [*manifest.all_steps, *manifest.patterns]):
        raise ValueError("a step of its recipe is no text")
    columns = set(map(manifest.schema.field, manifest.partition_by))
    for partition in {shard.partition for shard in manifest.shards if shard.rows}:
        if len(partition.split("/")) != len(columns) + 1:
            raise ValueError(f"the folder {partition!r} does not match its partition columns")
    for file in filter(None, map(file_of, manifest.fitted.values())):
        if not SIDE_TABLE_NAME.fullmatch(file):
            raise ValueError(f"{file!r} is not the name of a side file")


def _with_schemas(document: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    held = (name for name in ("schema", "input_schema") if document.get(name) is not None)
    return document | {name: convert(document[name]) for name in held}


def _known(kind: type, document: dict[str, Any]) -> dict[str, Any]:
    """Later releases may add keys within a format version."""
    return {name: document[name] for name in _names_of(kind) if name in document}


@cache
def _names_of(kind: type) -> list[str]:
    return [each.name for each in fields(kind)]


def _shard(document: dict[str, Any]) -> Shard:
    shard = Shard(**_known(Shard, document))
    # Shards get read and deleted by these names, so none may point out of the folder.
    if not is_shard_path(shard.path):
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
