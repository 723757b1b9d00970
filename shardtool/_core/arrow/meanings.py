"""What a column's values stand for, where its type cannot say: classes, or whole files."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import is_listlike, is_tensor, item_type, plain_type
from shardtool._core.classes import frozen

CLASS, ANY_FILE = "class", "file"
# Hugging Face stores a file in this way.
WRAPPED_FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_MEDIA = ("image", "audio", "video")
_SETTINGS = ("mode", "decode", "sampling_rate", "mask")
_HUGGING_FACE = b"huggingface"


@frozen
class Meaning:
    kind: str  # CLASS, ANY_FILE, or one of _MEDIA
    classes: tuple[str, ...] = ()
    settings: tuple[tuple[str, Any], ...] = ()  # These are for whoever decodes the media.

    @property
    def is_media(self) -> bool:
        return self.kind in _MEDIA

    def fits(self, kind: pa.DataType) -> bool:
        """Of single values, or of lists of them. A cast may have made it untrue."""
        kind = plain_type(item_type(kind) if is_listlike(kind) and not is_tensor(kind) else kind)
        if self.kind == CLASS:
            return pa.types.is_integer(kind)
        return kind in (pa.binary(), WRAPPED_FILE)


Meanings = Mapping[str, Meaning]  # The keys are columns.


def classes_in(meanings: Meanings) -> dict[str, list[str]]:
    return {name: list(each.classes) for name, each in meanings.items() if each.kind == CLASS}


def media_in(meanings: Meanings) -> dict[str, dict[str, Any]]:
    files = {name: each for name, each in meanings.items() if each.kind != CLASS}
    return {name: {"kind": each.kind, **dict(each.settings)} for name, each in files.items()}


def meanings_of(classes: Mapping[str, list], media: Mapping[str, dict]) -> dict[str, Meaning]:
    found = {name: Meaning(each["kind"], (), _settings(each)) for name, each in media.items()}
    return found | {name: Meaning(CLASS, tuple(map(str, own))) for name, own in classes.items()}


def _settings(given: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((n, given[n]) for n in _SETTINGS if isinstance(given.get(n), str | int))


def meanings_in(schema: pa.Schema) -> dict[str, Meaning]:
    """From Hugging Face's features, which it keeps in the schema's metadata."""
    classes, media = {}, {}
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads((schema.metadata or {})[_HUGGING_FACE])["info"]["features"]
        for name, feature in features.items():
            feature = feature[0] if isinstance(feature, list) else feature
            feature = feature.get("feature", feature) if "_type" in feature else feature
            if (kind := str(feature.get("_type")).lower()) == "classlabel":
                classes[name] = list(feature["names"])
            elif kind in _MEDIA:
                media[name] = {**feature, "kind": kind}
    return meanings_of(classes, media)


def with_meanings(schema: pa.Schema, meanings: Meanings) -> pa.Schema:
    """So that one shard alone loads with its features. Hugging Face infers all the others."""
    features = {}
    for name, each in meanings.items():
        if each.kind == CLASS:
            feature = {"names": each.classes, "_type": "ClassLabel"}
        elif each.is_media:
            feature = {**dict(each.settings), "_type": each.kind.title()}
        else:
            continue
        is_list = is_listlike(schema.field(name).type)
        features[name] = {"feature": feature, "_type": "Sequence"} if is_list else feature
    text = json.dumps({"info": {"features": features}})
    return schema.with_metadata({_HUGGING_FACE: text}) if features else schema
