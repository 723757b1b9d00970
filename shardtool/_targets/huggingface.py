"""Hugging Face's datasets. A card beside the shards gives it the splits and the features."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import pyarrow as pa

from shardtool._core.arrow.jsontext import wire_type
from shardtool._core.arrow.meanings import CLASS, Meaning
from shardtool._core.arrow.schema import (
    is_bytes,
    is_listlike,
    is_nested,
    is_number,
    is_tensor,
    item_type,
    plain_schema,
    plain_type,
    walk,
)
from shardtool._core.names import distinct
from shardtool._core.words import listed
from shardtool._dataset.manifest import Manifest
from shardtool._formats.webdataset.extensions import extensions_for
from shardtool._formats.webdataset.members import SHARED, SNIFFED, Members
from shardtool._options.output import Encoding
from shardtool._targets.base import Target, everywhere, shards_by_split

types = pa.types
CARD = ".huggingface.yaml"  # A README.md would break pyarrow's reading of the folder.
FIRST_SAMPLES = 5  # Hugging Face takes a tar's columns from so many samples.
_FOUND_SPLITS = {None, "train", "validation", "test"}
_ARRAY_AXES = range(2, 6)
# The extensions of a tar's members, by what it decodes them to.
_DECODED = {
    "string": "txt text transcript",
    "int64": "cls cls2 index inx id",
    "image": "jpg jpeg jpe jfif png gif bmp webp tif tiff ppm pgm pbm jp2",
    "audio": "wav flac mp3 ogg opus aiff au",
    "video": "mp4 mov avi mkv mpeg",
}
Feature = dict[str, Any]  # This is a feature as the card spells it.


class HuggingFace(Target):
    label = "Hugging Face datasets"
    also_loads = ("csv", "jsonl", "text", "arrow", "hdf5", "files")
    codecs: ClassVar = {
        "parquet": ("zstd", "snappy", "gzip", "lz4", "brotli", "none"),
        "webdataset": ("none", "gzip"),
    }

    def type_for(self, kind: pa.DataType, encoding: Encoding) -> pa.DataType:
        return everywhere(kind, _readable) if encoding.format == "parquet" else kind

    def side_files(self, manifest: Manifest, tell: Callable[[str], None]) -> dict[str, str]:
        """Only where it would load something else without one."""
        if manifest.format not in self.codecs:
            return {}
        by_split, card = shards_by_split(manifest), dict[str, Any]()
        is_parquet = manifest.format == "parquet"
        if is_parquet and (stuck := _columns_with_inexact_maps(manifest)):
            tell(
                f"Hugging Face datasets cannot load such maps as those of {listed(stuck)}. "
                "--for huggingface stores them as lists."
            )
        features = _features_of_parquet(manifest) if is_parquet else _features_of_tars(manifest)
        if (lost := manifest.only_in_folders) and not manifest.appends:
            tell(
                f"Hugging Face datasets takes no column from a folder, so it would lack "
                f"{listed(lost)}. --for huggingface keeps that in the shards too."
            )
        # It might take a word in the name of a partition for a split.
        if needs_names(list(by_split)) or features or manifest.partition_by:
            given = [split or "train" for split in by_split]
            # It keeps the name "all" for all the splits together.
            names = distinct(["all", *(name.replace("-", "_") for name in given)])[1:]
            if names != given:
                tell(f"Hugging Face knows the splits as {listed(names)}.")
            files = [
                {"split": name, "path": [shard.path for shard in shards]}
                for name, shards in zip(names, by_split.values(), strict=True)
            ]
            card["configs"] = [{"config_name": "default", "data_files": files}]
        if features:
            card["dataset_info"] = {"features": features}
        return {CARD: _as_yaml(card)} if card else {}


def needs_names(splits: list[str | None]) -> bool:
    return not _FOUND_SPLITS.issuperset(splits)


def _features_of_parquet(manifest: Manifest) -> list[Feature]:
    """Empty where it finds the right ones by itself."""
    kinds = [inner for kind in manifest.schema.types for inner in walk(kind)]
    meanings = manifest.meanings
    has_media = any(meaning.is_media for meaning in meanings.values())
    has_arrays = manifest.reader == "huggingface" and any(map(_array_shape, kinds))
    # It would take the first shard's columns for those of all.
    is_unclear = manifest.has_older_schemas or any(_readable(kind) != kind for kind in kinds)
    if not (has_media or has_arrays or is_unclear):
        return []
    nulls = set(manifest.schema.names if manifest.nulls is None else manifest.nulls)
    features = []
    for field in (each for each in manifest.schema if each.name not in manifest.only_in_folders):
        # Its arrays cannot hold a null, where its lists can.
        if field.name not in nulls and (shape := _array_shape(field.type)):
            array = {"shape": shape, "dtype": _dtype(list(walk(field.type))[-1])}
            features.append({"name": field.name, "dtype": {f"array{len(shape)}_d": array}})
        else:
            features.append({"name": field.name, **_feature(field.type, meanings.get(field.name))})
    return features


def _columns_with_inexact_maps(manifest: Manifest) -> list[str]:
    return [
        field.name
        for field in manifest.schema
        if any(types.is_map(kind) and not _is_exact_as_json(kind) for kind in walk(field.type))
    ]


def _is_exact_as_json(kind: pa.DataType) -> bool:
    """It reads a map only as JSON, and would then round floats and respell times and bytes."""
    leaves = (plain_type(each) for each in walk(kind) if not is_nested(each))
    exact = (pa.string(), pa.bool_(), pa.null())
    has_extension = any(isinstance(each, pa.BaseExtensionType) for each in walk(kind))
    return not has_extension and all(types.is_integer(each) or each in exact for each in leaves)


def _features_of_tars(manifest: Manifest) -> list[Feature]:
    """Empty where the first samples, from which it would take them, are like all the others."""
    members: Members = manifest.layout["members"]
    names = {column: _names_of(member, manifest) for column, member in members.items()}
    nulls = set(manifest.nulls or ())
    differs = any(column in nulls or len(own) > 1 for column, own in names.items())
    if not (differs or manifest.has_older_schemas or manifest.reader == "huggingface"):
        return []
    schema = plain_schema(manifest.schema)
    if shared := [field for field in schema if field.name not in members]:
        features = [{"name": SHARED, **_feature(wire_type(pa.struct(shared)))}]
    else:  # A row that is all nulls has an empty object there.
        features = [{"name": SHARED, "dtype": "json"}] if nulls >= members.keys() else []
    for column, own in names.items():
        kind = schema.field(column).type
        features += [{"name": name, **_member_feature(name, kind)} for name in own]
    return features + [{"name": name, "dtype": "string"} for name in ("__key__", "__url__")]


def _names_of(member: dict[str, str], manifest: Manifest) -> list[str]:
    """Those that a column's members have in the tars."""
    if not member["name"].endswith(SNIFFED):
        return [member["name"]]
    possible = [member["name"][:-1] + each for each in extensions_for(member["holds"])]
    if manifest.members is None:  # An older release began the dataset, and did not record them.
        return possible
    return [name for name in possible if name in manifest.members]


def _member_feature(name: str, kind: pa.DataType) -> Feature:
    """For the value that it decodes a member to, by the member's extension."""
    extension = name.rpartition(".")[2]
    if extension in ("json", "jsn"):
        return {"dtype": "json"} if is_bytes(kind) else _feature(wire_type(kind))
    if extension == "npy" and is_tensor(kind):
        return _feature(_readable(kind))
    found = (dtype for dtype, own in _DECODED.items() if extension in own.split())
    return {"dtype": next(found, "binary")}


def _readable(kind: pa.DataType) -> pa.DataType:
    if is_tensor(kind):
        shape, kind = kind.shape, kind.value_type
        for size in reversed(shape):
            kind = pa.list_(kind, size)
        return kind
    if types.is_map(kind):
        return pa.list_(item_type(kind))
    return pa.binary() if kind == pa.uuid() else kind


def _array_shape(kind: pa.DataType) -> list[int]:
    """Where it can be one of Array2D to Array5D."""
    shape = []
    while types.is_fixed_size_list(kind):
        shape.append(kind.list_size)
        kind = kind.value_type
    return shape if len(shape) in _ARRAY_AXES and (is_number(kind) or kind == pa.bool_()) else []


def _feature(kind: pa.DataType, meaning: Meaning | None = None) -> Feature:
    if types.is_map(kind) and _is_exact_as_json(kind):
        return {"dtype": "json"}
    if is_listlike(kind):
        size = getattr(getattr(kind, "storage_type", kind), "list_size", None)
        key = "large_list" if types.is_large_list(kind) else "list"
        return {key: _feature(item_type(kind), meaning)} | ({"length": size} if size else {})
    if meaning and meaning.kind == CLASS:
        return {"dtype": {"class_label": {"names": list(meaning.classes)}}}
    if meaning and meaning.is_media:
        return {"dtype": {meaning.kind: dict(meaning.settings)}}
    if types.is_struct(kind):
        return {"struct": [{"name": field.name, **_feature(field.type)} for field in kind]}
    return {"dtype": _dtype(kind)}


def _dtype(kind: pa.DataType) -> str:
    if types.is_dictionary(kind):
        return _dtype(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _dtype(kind.storage_type)
    if types.is_floating(kind) or types.is_date(kind):
        return f"{'date' if types.is_date(kind) else 'float'}{kind.bit_width}"
    return "binary" if types.is_fixed_size_binary(kind) else str(kind)


def _as_yaml(document: dict[str, Any]) -> str:
    """JSON is YAML, but for the way in which it spells rare characters."""
    text = json.dumps(document, indent=1, ensure_ascii=False)
    return re.sub(r"[^\n -~]", lambda mark: f"\\U{ord(mark[0]):08x}", text) + "\n"


def lost_members(first_rows: dict[str, int]) -> Iterator[str]:
    """`first_rows` gives the first sample of a split that has each member."""
    if late := [name for name, row in first_rows.items() if row >= FIRST_SAMPLES]:
        yield (
            f"Hugging Face datasets takes a tar's columns from its first five samples, so it "
            f"would lose {listed(late)}. Parquet keeps them, and --member COL=jpg gives all of a "
            "column's files one name."
        )
