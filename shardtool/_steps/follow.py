"""--append: give the new rows the columns and types of the whole dataset."""

from dataclasses import replace

import pyarrow as pa

from shardtool._core.arrow.schema import plain_type, walk
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.errors import DataError
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.stretch import Stretch
from shardtool._rows.views import chained
from shardtool._sources.uniting import APPEND_CLASH
from shardtool._steps.base import Step
from shardtool._steps.earlier import Earlier
from shardtool._steps.ledger import Ledger

_TO_TELL = {
    "parquet": (
        "DuckDB needs union_by_name=true, Spark mergeSchema, and pyarrow, pandas and Polars the "
        "schema of a new shard."
    ),
    "tfrecord": "TensorFlow needs the new feature spec from `shardtool schema`.",
    "webdataset": (
        "Older samples stay as they are, and Hugging Face takes a tar's columns from those."
    ),
}


class Follow(Step):
    """The last step, wherever there is a base."""

    base: Earlier

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return True

    def columns(self, before: Selection) -> Selection:
        old, new, folder = self.base.manifest.schema, before.output, self.base.folder
        if lost := [name for name in old.names if name not in new.names]:
            raise DataError(f"The new rows lack {listed(lost)}, which {folder} has. {APPEND_CLASH}")
        fields = {field.name: self._united(field, new.field(field.name)) for field in old}
        late = {field.name: field.with_nullable(True) for field in new if field.name not in fields}
        self._wider = pa.schema(
            fields[field.name]
            for field in old
            if plain_type(field.type) != plain_type(fields[field.name].type)
        )
        self.says = f"follow the {len(old):,} columns of {folder}"
        changes = [
            f"{listed(late)} is new, and null in the older shards. " * bool(late),
            *(
                f"{each.name!r} is {format_type(each.type)} from now on, and "
                f"{format_type(old.field(each.name).type)} in the older shards. "
                for each in list(self._wider)[:8]
            ),
        ]
        if any(changes):
            readers = _TO_TELL[self.spec.encoding.format]
            self.notice = f"{''.join(changes)}shardtool reads all shards alike. {readers}"
        fields |= late
        schema = pa.schema(fields.get(field.name, field) for field in before.schema)
        return replace(before, schema=schema, meanings=self._meanings(before))

    def _united(self, old: pa.Field, new: pa.Field) -> pa.Field:
        nullable = old.nullable or new.nullable
        if plain_type(old.type) == plain_type(new.type):  # a dictionary may need a wider index
            return (new if pa.types.is_dictionary(new.type) else old).with_nullable(nullable)
        why = ""
        try:
            kind = unify(old.type, new.type)
            if not (why := self._against(old.type, kind)):
                return pa.field(old.name, kind, nullable)
        except ValueError:
            pass
        raise DataError(
            f"Column {old.name!r} is {format_type(old.type)} in {self.base.folder} and "
            f"{format_type(new.type)} in the new rows{why}. {APPEND_CLASH}"
        )

    def _against(self, old: pa.DataType, new: pa.DataType) -> str:
        """Why shards of these two types cannot be read together, or nothing."""
        encoding = self.spec.encoding
        old, new = plain_type(old), plain_type(new)
        if old == new or old == pa.null():
            return ""
        if encoding.reader:
            return f", and --for {encoding.reader} needs one type in all shards"
        if encoding.format == "tfrecord":
            from shardtool._formats.tfrecord.features import features_of

            was, now = (dict(features_of("", kind, encoding.lossless)) for kind in (old, new))
            units = set(filter(pa.types.is_temporal, walk(old)))
            if not (was.items() <= now.items() and units <= set(walk(new))):
                return ", and no feature spec of TensorFlow's would read both"
        return ""

    def _meanings(self, before: Selection) -> tuple:
        """The same integer must stand for the same class in all shards."""
        found = before.output_meanings
        for name, old in self.base.manifest.meanings.items():
            if found.setdefault(name, old).classes[: len(old.classes)] != old.classes:
                raise DataError(
                    f"The numbers in {name!r} stand for other classes than in {self.base.folder}."
                )
        return tuple(
            (source, found[name]) for source, name in before.written.items() if name in found
        )

    def apply_to_splits(self, stretches: list[Stretch], ledger: Ledger) -> list[Stretch]:
        if len(self._wider) and not ledger.is_dry:
            self._check_older_values(ledger)
        return [replace(each, rows=self._retyped(each.rows)) for each in stretches]

    def _retyped(self, rows: Rows) -> Rows:
        """Rows that were sorted come under a selection of their own."""
        wanted = {field.name: field for field in self.after.output}
        schema = pa.schema(wanted.get(field.name, field) for field in rows.schema)
        if schema.equals(rows.schema):
            return rows
        rows = chained([rows])
        return Rows(rows.parts, Selection.whole(schema))

    def _check_older_values(self, ledger: Ledger) -> None:
        """A float cannot hold every integer, nor nanoseconds every time."""
        context = ledger.workers.context
        try:
            for _ in self.base.rows(self._wider, context).read(context):
                pass
        except DataError as error:
            problem = str(error).removesuffix(" Choose its type with --cast.")
            raise DataError(f"The new rows need a wider type. {problem} {APPEND_CLASH}") from None
