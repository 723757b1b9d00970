"""Arrow types as text that people can edit, such as `list<float32>` or `tensor<uint8, 28, 28>`."""

import json
import re
from typing import Any

import pyarrow as pa

MAX_DEPTH = 32

_SIMPLE = {
    "bool": pa.bool_(),
    **{name: getattr(pa, name)() for name in ("null", "float16", "float32", "float64", "uuid")},
    **{f"{u}int{n}": getattr(pa, f"{u}int{n}")() for u in ("", "u") for n in (8, 16, 32, 64)},
    **{name: getattr(pa, name)() for name in ("string", "large_string", "binary", "large_binary")},
    "date32": pa.date32(),
    "date64": pa.date64(),
    "json_text": pa.json_(),
}
_NAMES = {kind: name for name, kind in _SIMPLE.items()}
# Hashing a type is slow, and a wide table has thousands. All extension types share one id.
_NAMES_BY_ID = {kind.id: name for kind, name in _NAMES.items() if kind.id != pa.uuid().id}
_ALIASES = {
    "int": "int64",
    "float": "float64",
    "double": "float64",
    "half": "float16",
    "boolean": "bool",
    "str": "string",
    "text": "string",
    "utf8": "string",
    "bytes": "binary",
    "date": "date32",
    "category": "dictionary",
}


def format_type(kind: pa.DataType) -> str:
    if name := _NAMES_BY_ID.get(kind.id):
        return name
    types = pa.types
    if isinstance(kind, pa.FixedShapeTensorType):
        parts = [format_type(kind.value_type), *map(str, kind.shape)]
        axes = {"dim_names": kind.dim_names, "permutation": kind.permutation}
        if axes := {name: value for name, value in axes.items() if value}:
            parts.append(json.dumps(axes))
        return f"tensor<{', '.join(parts)}>"
    if types.is_struct(kind):
        return f"struct<{', '.join(f'{_name(f.name)}: {_field(f)}' for f in kind)}>"
    if types.is_map(kind):
        return f"map<{format_type(kind.key_type)}, {_field(kind.item_field)}>"
    if types.is_fixed_size_list(kind):
        return f"list<{_field(kind.value_field)}, {kind.list_size}>"
    if types.is_list(kind) or types.is_large_list(kind):
        return f"{'large_' if types.is_large_list(kind) else ''}list<{_field(kind.value_field)}>"
    if types.is_dictionary(kind):
        return f"dictionary<{format_type(kind.value_type)}, {kind.index_type}>"
    if types.is_fixed_size_binary(kind):
        return f"binary[{kind.byte_width}]"
    return _NAMES.get(kind) or str(kind)


def _field(field: pa.Field) -> str:
    return format_type(field.type) + ("" if field.nullable else " not null")


def _name(name: str) -> str:
    return name if re.fullmatch(r"\w+", name, re.ASCII) else json.dumps(name)


def parse_type(text: str) -> pa.DataType:
    """Raises ValueError, saying where the text goes wrong."""
    parser = _Parser(text)
    try:
        kind = parser.type(0)
    except (TypeError, OverflowError, AttributeError, pa.ArrowException) as error:
        raise ValueError(f"{text!r} is not a type: {error}") from None
    parser.expect("$")
    return kind


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0

    def accept(self, pattern: str) -> str | None:
        found = re.compile(rf"\s*({pattern})").match(self._text, self._at)
        if found:
            self._at = found.end()
        return found[1] if found else None

    def expect(self, pattern: str) -> str:
        found = self.accept(pattern)
        if found is None:
            raise ValueError(f"{self._text!r} is not a type (see character {self._at + 1})")
        return found

    def _number(self) -> int:
        return int(self.expect(r"-?\d+"))

    def _json(self) -> Any:
        self.accept("")
        value, self._at = json.JSONDecoder().raw_decode(self._text, self._at)
        return value

    def _field(self, name: str, depth: int) -> pa.Field:
        return pa.field(name, self.type(depth + 1), nullable=not self.accept("not null"))

    def type(self, depth: int) -> pa.DataType:
        if depth > MAX_DEPTH:
            raise ValueError(f"types nest at most {MAX_DEPTH} deep")
        name = self.expect(r"\w+").lower()
        name = _ALIASES.get(name, name)
        closer = {"<": ">", "[": r"\]", "(": r"\)"}.get(self.accept(r"[<\[(]") or "")
        if closer:
            kind = self._with_arguments(name, depth)
            self.expect(closer)
            return kind
        bare = {"timestamp": pa.timestamp("us"), "dictionary": pa.dictionary("int32", "string")}
        if name not in _SIMPLE and name not in bare:
            raise ValueError(f"{name!r} is not a type")
        return _SIMPLE[name] if name in _SIMPLE else bare[name]

    def _with_arguments(self, name: str, depth: int) -> pa.DataType:
        if name in ("list", "large_list"):
            item = self._field("item", depth)
            size = self._number() if self.accept(",") else -1
            return pa.large_list(item) if name == "large_list" else pa.list_(item, size)
        if name == "struct":
            fields: list[pa.Field] = []
            while self.accept("(?=>)") is None and (not fields or self.expect(",")):
                field_name = self.accept(r"\w+") or self._json()
                self.expect(":")
                fields.append(self._field(field_name, depth))
            return pa.struct(fields)
        if name in ("map", "dictionary"):
            first = self.type(depth + 1)
            self.expect(",")
            second = self._field("value", depth)
            return pa.map_(first, second) if name == "map" else pa.dictionary(second.type, first)
        if name == "tensor":
            value_type, shape = self.type(depth + 1), []
            while axis := self.accept(r",\s*\d+"):
                shape.append(int(axis[1:]))
            axes = self._json() if self.accept(",") else {}
            return pa.fixed_shape_tensor(value_type, shape, **axes)
        if name == "binary":
            return pa.binary(self._number())
        if name in ("decimal", "decimal128", "decimal256"):
            precision = self._number()
            scale = self._number() if self.accept(",") else 0
            is_wide = name == "decimal256" or precision > 38
            return (pa.decimal256 if is_wide else pa.decimal128)(precision, scale)
        if name in ("timestamp", "time32", "time64", "duration"):
            unit = self.expect(r"\w+")
            zone = [self.expect(r"[^\]]+")] if self.accept(r",\s*(?:tz=)?") else []
            return getattr(pa, name)(unit, *zone)
        raise ValueError(f"{name!r} is not a type that takes arguments")
