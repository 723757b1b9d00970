"""--cast"""

from dataclasses import replace

import pyarrow as pa

from shardtool._core.arrow.schema import is_listlike, is_nested, item_type, plain_type, rebuild
from shardtool._core.arrow.typetext import parse_type
from shardtool._core.errors import UsageError
from shardtool._options.spec import Spec
from shardtool._rows.selection import Selection
from shardtool._steps.base import Step

_JSON = "json"


class Cast(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.columns.cast)

    def columns(self, before: Selection) -> Selection:
        self.says = "cast " + ", ".join(map("=".join, self.spec.columns.cast))
        fields: dict[str, pa.Field] = {}
        as_json: dict[str, pa.DataType] = {}
        for patterns, text in self.spec.columns.cast:
            for name in before.pick([patterns], "--cast"):
                field = fields.get(name, before.schema.field(name))
                if text.lower() == _JSON:
                    as_json.setdefault(name, plain_type(field.type))
                else:
                    as_json.pop(name, None)
                fields[name] = pa.field(
                    name, pa.string() if name in as_json else _target(field, text)
                )
        return replace(before.retyped(list(fields.values())), as_json=tuple(as_json.items()))


def _target(field: pa.Field, text: str) -> pa.DataType:
    try:
        target = parse_type(text)
    except ValueError as error:
        raise UsageError(
            f"--cast: {error}. Types look like int32, float16, string, timestamp[ms], "
            "decimal(9,2), list<int64> or json."
        ) from None

    def inside(kind: pa.DataType) -> pa.DataType:
        """A plain type, asked of a list or a tensor, is meant for its items."""
        if is_listlike(kind) and not pa.types.is_struct(item_type(kind)):
            return rebuild(kind, inside)
        if is_nested(kind):
            raise UsageError(f"--cast: {field.name!r} is nested. Use {field.name}=json for text.")
        return target

    return target if is_nested(target) else inside(field.type)
