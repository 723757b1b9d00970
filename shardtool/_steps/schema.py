"""--schema"""

import json

from shardtool._core import names
from shardtool._core.arrow.schema import schema_from_json
from shardtool._core.errors import UsageError
from shardtool._options.spec import Spec
from shardtool._rows.selection import Selection, either_name
from shardtool._steps.base import Step


class PinSchema(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return spec.columns.pinned is not None

    def columns(self, before: Selection) -> Selection:
        self.says = "pin the schema"
        try:
            pinned = schema_from_json(json.loads(self.spec.columns.pinned or ""))
        except ValueError as error:
            raise UsageError(f"--schema is not the output of `shardtool schema`: {error}") from None
        known = either_name(before.written)
        for name in set(pinned.names) - known.keys() - before.unwritten:
            raise names.unknown(name, list(known), "--schema")
        return before.retyped([f.with_name(known[f.name]) for f in pinned if f.name in known])
