"""--rename"""

from collections import Counter
from dataclasses import replace

import pyarrow as pa

from shardtool._core import names
from shardtool._core.errors import UsageError
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.selection import Selection
from shardtool._steps.base import Step


class Rename(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.columns.rename)

    def columns(self, before: Selection) -> Selection:
        self.says = "rename " + ", ".join(map("=".join, self.spec.columns.rename))
        renamed = {name: name for name in before.written.values()}
        for old, new in self.spec.columns.rename:
            if old not in renamed:
                raise names.unknown(old, list(renamed), "--rename")
            renamed[old] = new
        taken = Counter(renamed.values())
        if repeated := [name for name, count in taken.items() if count > 1]:
            raise UsageError(f"--rename gives two columns the name {listed(repeated)}.")
        # A key that is not written gives way to the column that takes its name.
        kept = {
            source: field.with_name(renamed.get(field.name, field.name))
            for source, field in zip(before.sources, before.schema, strict=True)
            if field.name in renamed or field.name not in taken
        }
        return replace(before, schema=pa.schema(kept.values()), sources=tuple(kept))
