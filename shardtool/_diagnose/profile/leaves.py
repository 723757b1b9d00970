"""What is profiled: each column, or each field of a struct, and what kind of values it holds."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.meanings import CLASS, WRAPPED_FILE, Meaning
from shardtool._core.arrow.schema import is_bytes, is_listlike, is_number, item_type
from shardtool._core.classes import frozen
from shardtool._diagnose import media
from shardtool._diagnose.profile.source import SplitRows

NUMBER, TIME, BOOLEAN, TEXT, BYTES, OTHER = "number", "time", "boolean", "text", "bytes", "other"
MEDIA = (media.IMAGE, media.AUDIO, media.VIDEO)
_LABEL_NAME = re.compile(r"(.*[_. ])?(labels?|class|classes|cls)([_ ]?(id|name))?", re.IGNORECASE)
_GLANCE = 64  # Whether bytes are media is told from so many values, in the first rows.
_GLANCE_ROWS = 10_000


@frozen
class Leaf:
    path: tuple[str, ...]  # The name of the column, and then those of the fields.
    type: pa.DataType
    kind: str  # This describes the innermost values of a list.
    classes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def item_type(self) -> pa.DataType:
        return _innermost(self.type)

    @property
    def is_label(self) -> bool:
        """A list that is only called `labels` may well hold tokens, so it does not count."""
        is_discrete = self.type in (pa.string(), pa.bool_()) or pa.types.is_integer(self.type)
        return self.kind == CLASS or bool(is_discrete and _LABEL_NAME.fullmatch(self.name))

    def of(self, batch: pa.RecordBatch) -> pa.Array:
        column = batch.column(self.path[0])
        for name in self.path[1:]:
            column = column.flatten()[column.type.get_field_index(name)]
        return column

    def class_name(self, number: int) -> str:
        return self.classes[number] if 0 <= number < len(self.classes) else str(number)


def items_of(column: pa.Array) -> pa.Array:
    """The innermost values, with their nulls. Hugging Face's files give their bytes."""
    while is_listlike(column.type):
        column = arrays.list_parts(column)[1]
    return column.flatten()[0] if column.type == WRAPPED_FILE else column


def _innermost(kind: pa.DataType) -> pa.DataType:
    while is_listlike(kind):
        kind = item_type(kind)
    return kind


def leaves_of(rows: SplitRows) -> list[Leaf]:
    leaves = [
        leaf
        for field in rows.schema
        for leaf in _leaves((field.name,), field.type, rows.meanings.get(field.name))
    ]
    return [
        replace(leaf, kind=_kind_of_bytes(leaf, rows))
        if leaf.kind == BYTES and leaf.path[0] not in rows.meanings
        else leaf
        for leaf in leaves
    ]


def _leaves(path: tuple[str, ...], kind: pa.DataType, meaning: Meaning | None) -> Iterator[Leaf]:
    if meaning and (meaning.is_media or meaning.kind == CLASS):
        yield Leaf(path, kind, meaning.kind, meaning.classes)
    elif pa.types.is_struct(kind) and kind != WRAPPED_FILE and kind.num_fields:
        for field in kind:
            yield from _leaves((*path, field.name), field.type, None)
    else:
        yield Leaf(path, kind, _kind_of(_innermost(kind)))


def _kind_of(kind: pa.DataType) -> str:
    if is_number(kind) or pa.types.is_decimal(kind):
        return NUMBER
    if pa.types.is_temporal(kind):
        return TIME
    if is_bytes(kind) or kind == WRAPPED_FILE:
        return BYTES
    return {pa.bool_(): BOOLEAN, pa.string(): TEXT}.get(kind, OTHER)


def _kind_of_bytes(leaf: Leaf, rows: SplitRows) -> str:
    """Bytes are media if half of the first values start as such files do."""
    kinds: Counter[str | None] = Counter()
    for batch in rows.together([leaf.path[0]]).read(rows.workers.context, 0, _GLANCE_ROWS):
        files = items_of(leaf.of(batch)).drop_null()[:_GLANCE].cast(pa.binary())
        kinds.update(map(media.kind_of, media.formats_of(files)))
        if kinds.total() >= _GLANCE:
            break
    commonest = max(MEDIA, key=kinds.__getitem__)
    return commonest if 2 * kinds[commonest] >= max(1, kinds.total()) else BYTES
