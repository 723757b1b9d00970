"""TensorFlow Datasets reads plain TFRecord shards, by two files that describe them."""

import json
import re
from collections.abc import Callable
from typing import Any, ClassVar

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.meanings import CLASS, Meaning
from shardtool._core.arrow.schema import (
    is_bytes,
    is_listlike,
    is_nested,
    item_type,
    plain_type,
    walk,
)
from shardtool._core.names import distinct
from shardtool._core.words import listed
from shardtool._dataset.file_names import SIDE_FILE_NAME
from shardtool._dataset.manifest import Manifest
from shardtool._formats.tfrecord.doubles import Doubles
from shardtool._formats.tfrecord.features import is_raw, null_marks_of
from shardtool._options.output import Encoding
from shardtool._targets.base import AS_JSON, Target, shards_by_split

types = pa.types
_TEMPLATE = r"{SHARD_X_OF_Y}\1.{FILEFORMAT}"  # It keeps the mark of a shard that was rewritten.
_PACKAGE = "tensorflow_datasets.core.features"


class Tfds(Target):
    label, index = "TFDS", "dataset_info.json"
    codecs: ClassVar = {"tfrecord": ("none",)}

    def type_for(self, kind: pa.DataType, encoding: Encoding) -> pa.DataType | None:
        """TFDS cannot read our lists in lists, nor the lists of doubles that --lossless packs."""
        for inner in walk(plain_type(kind)):
            held = list(walk(item_type(inner))) if is_listlike(inner) else []
            is_packed = any(is_raw(each, encoding.lossless) for each in held) and not _shape_of(
                inner
            )
            if is_packed or any(map(is_listlike, held)):
                return AS_JSON
        return kind

    def side_files(self, manifest: Manifest, tell: Callable[[str], None]) -> dict[str, str]:
        meanings, nulls = manifest.meanings, manifest.nulls or []
        features = {
            field.name: _feature(
                plain_type(field.type),
                meanings.get(field.name),
                field.name in nulls,
                Doubles.of(manifest.layout).are_bytes,
            )
            for field in manifest.schema
        }
        for name in nulls:
            for marks in null_marks_of(name, plain_type(manifest.schema.field(name).type)):
                features[marks] = _feature(pa.list_(pa.int64()), None, False, False)
        if nulls:
            tell(
                f"TFDS has no nulls, so each value of {listed(nulls)} comes as a sequence, which "
                "is empty for a null. Beside a list, NAME/nulls_1 has the positions of null items."
            )
        files = {
            "dataset_info.json": json.dumps(_info(manifest, tell), indent=1),
            "features.json": json.dumps(_dictionary(features), indent=1),
        }
        for name, classes in manifest.classes.items():
            file = f"{name}.labels.txt"
            if SIDE_FILE_NAME.fullmatch(file) and all(map(_is_a_line, classes)):
                files[file] = "".join(f"{each}\n" for each in classes)
            else:
                tell(f"TFDS cannot hold the names of the classes in {name!r}, but only numbers.")
        return files


def _is_a_line(text: str) -> bool:
    """TFDS reads the classes line by line, and strips each."""
    return text.splitlines() == [text.strip()]


def _info(manifest: Manifest, tell: Callable[[str], None]) -> dict[str, Any]:
    by_split = shards_by_split(manifest)
    given = [split or "train" for split in by_split]
    names = distinct(["all", *given])[1:]  # TFDS keeps the name "all" for all the splits together.
    if names != given:
        tell(f"TFDS knows the splits as {listed(names)}.")
    splits = [
        {
            "name": name,
            "numBytes": str(sum(shard.bytes for shard in shards)),
            "shardLengths": [str(shard.rows) for shard in shards],
            "filepathTemplate": re.sub(r"\d+-of-\d+(\.r\d+)?\.\w+$", _TEMPLATE, shards[0].path),
        }
        for name, shards in zip(names, by_split.values(), strict=True)
    ]
    return {"name": "dataset", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}


def _connector(kind: str, key: str, content: dict[str, Any]) -> dict[str, Any]:
    module = re.sub(r"(?<=.)([A-Z])", r"_\1", kind).lower()
    module += "" if kind == "FeaturesDict" else "_feature"
    return {"pythonClassName": f"{_PACKAGE}.{module}.{kind}", key: content}


def _dictionary(features: dict[str, Any]) -> dict[str, Any]:
    return _connector("FeaturesDict", "featuresDict", {"features": features})


def _sequence(feature: dict[str, Any]) -> dict[str, Any]:
    return _connector("Sequence", "sequence", {"feature": feature, "length": "-1"})


def _shape_of(kind: pa.DataType) -> list[int]:
    """Of a tensor, or of a list of so many single values."""
    size = getattr(kind, "list_size", 0)
    shape = getattr(kind, "shape", [size] if size else [])
    return shape if shape and not is_nested(item_type(kind)) else []


def _feature(
    kind: pa.DataType, meaning: Meaning | None, has_nulls: bool, as_bytes: bool
) -> dict[str, Any]:
    if types.is_struct(kind):
        return _dictionary({f.name: _feature(f.type, None, has_nulls, as_bytes) for f in kind})
    if is_listlike(kind) and not _shape_of(kind):
        return _sequence(_feature(item_type(kind), meaning, False, as_bytes))
    if has_nulls:
        return _sequence(_feature(kind, meaning, False, as_bytes))
    if shape := _shape_of(kind):
        kind = item_type(kind)
    elif meaning and meaning.kind == CLASS:
        return _connector("ClassLabel", "classLabel", {"numClasses": str(len(meaning.classes))})
    elif meaning and meaning.kind == "image":
        pixels = {"shape": {"dimensions": ["-1", "-1", "3"]}, "dtype": "uint8"}
        return _connector("Image", "image", pixels)
    elif kind == pa.string():
        return _connector("Text", "text", {})
    tensor = {
        "shape": {"dimensions": list(map(str, shape))},
        "dtype": _dtype(kind),
        "encoding": "bytes" if is_raw(kind, as_bytes) else "none",
    }
    return _connector("Tensor", "tensor", tensor)


def _dtype(kind: pa.DataType) -> str:
    if kind == pa.string() or is_bytes(kind) or types.is_decimal(kind):
        return "string"
    return "int64" if types.is_null(kind) else arrays.numpy_type(kind).name
