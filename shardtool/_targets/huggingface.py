"""Hugging Face's datasets. A card beside the shards gives it the splits and the features."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import pyarrow as pa

from shardtool._core.arrow.meanings import CLASS, Meaning
from shardtool._core.arrow.schema import is_listlike, is_number, is_tensor, item_type, walk
from shardtool._core.names import distinct
from shardtool._core.words import listed
from shardtool._dataset.manifest import Manifest
from shardtool._options.output import Encoding
from shardtool._targets.base import Target, everywhere, shards_by_split

types = pa.types
CARD = ".huggingface.yaml"  # a README.md would break pyarrow's reading of the folder
FIRST_SAMPLES = 5  # from which it takes a tar's columns
_FOUND_SPLITS = {None, "train", "validation", "test"}
_ARRAY_AXES = range(2, 6)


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
        if needs_names(list(by_split)) or (
            manifest.format == "parquet" and _needs_features(manifest)
        ):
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
        if manifest.format == "parquet" and _needs_features(manifest):
            meanings = manifest.meanings
            features = [_named(field, meanings.get(field.name)) for field in manifest.schema]
            card["dataset_info"] = {"features": features}
        return {CARD: _as_yaml(card)} if card else {}


def needs_names(splits: list[str | None]) -> bool:
    return not _FOUND_SPLITS.issuperset(splits)


def _needs_features(manifest: Manifest) -> bool:
    kinds = [inner for kind in manifest.schema.types for inner in walk(kind)]
    has_media = any(meaning.is_media for meaning in manifest.meanings.values())
    has_arrays = any(_array_shape(kind) for kind in kinds)
    is_asked = manifest.reader == "huggingface"
    # It would take the first shard's columns for those of all.
    is_unclear = manifest.has_older_schemas or any(_readable(kind) != kind for kind in kinds)
    return has_media or is_unclear or (is_asked and has_arrays)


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


def _named(field: pa.Field, meaning: Meaning | None = None, is_inner: bool = False) -> dict:
    shape = [] if is_inner else _array_shape(field.type)
    if not shape:
        return {"name": field.name, **_feature(field.type, meaning)}
    array = {"shape": shape, "dtype": _dtype(list(walk(field.type))[-1])}
    return {"name": field.name, "dtype": {f"array{len(shape)}_d": array}}


def _feature(kind: pa.DataType, meaning: Meaning | None) -> dict[str, Any]:
    if is_listlike(kind):
        size = getattr(getattr(kind, "storage_type", kind), "list_size", None)
        key = "large_list" if types.is_large_list(kind) else "list"
        return {key: _feature(item_type(kind), meaning)} | ({"length": size} if size else {})
    if meaning and meaning.kind == CLASS:
        return {"dtype": {"class_label": {"names": list(meaning.classes)}}}
    if meaning and meaning.is_media:
        return {"dtype": {meaning.kind: dict(meaning.settings)}}
    if types.is_struct(kind):
        return {"struct": [_named(field, is_inner=True) for field in kind]}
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
