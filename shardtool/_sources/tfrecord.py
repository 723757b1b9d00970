"""TFRecord files that other tools wrote. Their types are found from all their records."""

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.unify import unify
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, Malformed
from shardtool._core.names import check_column_count
from shardtool._core.runtime.context import Context
from shardtool._formats.tfrecord.framing import read_records
from shardtool._formats.tfrecord.parse import Feature, as_lists, parse, parse_all
from shardtool._sources.chunked import give_types, scan_chunks, scan_for_types
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request, Scanned


@frozen
class _Seen:
    items: pa.DataType
    is_single: bool  # If so, every record that has the feature has one value.
    is_text: bool

    @property
    def type(self) -> pa.DataType:
        items = self.items
        if self.is_text and items in (pa.binary(), pa.list_(pa.binary())):
            items = pa.string() if items == pa.binary() else pa.list_(pa.string())
        return items if self.is_single else pa.list_(items)


def _seen(feature: Feature) -> _Seen:
    is_sequence = pa.types.is_list(feature.values.type)
    values = feature.values.flatten() if is_sequence else feature.values
    is_single = not is_sequence and bool((feature.sizes == 1).all())
    return _Seen(feature.values.type, is_single, values.type != pa.binary() or is_text(values))


def is_text(values: pa.Array) -> bool:
    try:
        values.cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return bool(arrays.content(values).all())


def _merge(known: dict[str, _Seen], found: dict[str, _Seen], where: str) -> None:
    for name, new in found.items():
        old = known.setdefault(name, new)
        try:
            items = unify(old.items, new.items)
            if items not in (old.items, new.items):
                raise ValueError
        except ValueError:
            raise DataError(
                f"{where}: the feature {name!r} changes its type from {old.items} to {new.items}. "
                "Use --drop on it."
            ) from None
        known[name] = _Seen(items, old.is_single and new.is_single, old.is_text and new.is_text)
    check_column_count(len(known), where)


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    limited = _scan(file, request, context)
    return scan_for_types(lambda *given: _scan(file, *given[:2]), limited, request, context)


def _scan(file: InputFile, request: Request, context: Context) -> Scanned:
    known: dict[str, _Seen] = {}

    def look(records: pa.Array, limit: int | None) -> tuple[pa.RecordBatch, dict[str, _Seen]]:
        records, names = records[:limit], []

        def is_wanted(name: str) -> bool:
            names.append(name)
            check_column_count(len(names), file.name)
            return bool(request.chosen([name]))

        found = {name: _seen(feature) for name, feature in parse_all(records, is_wanted).items()}
        if len(set(names)) < len(names):
            raise Malformed("a name is both a feature and a feature list")
        unseen = _Seen(pa.null(), True, True)
        return pa.record_batch([records], ["record"]), {n: found.get(n, unseen) for n in names}

    with file.stream() as stream:
        piece = scan_chunks(
            read_records(stream, context, context.object_batch_bytes),
            lambda records: len(arrays.content(records)) + 16 * len(records),
            look,
            lambda found: _merge(known, found, file.name),
            request,
            context,
        )
    return Scanned(file, pa.schema([]), [piece], findings=known)


def settle(scans: list[Scanned], request: Request) -> None:
    known: dict[str, _Seen] = {}
    for scan in scans:
        _merge(known, scan.findings, scan.file.name)
    # By name, because a record holds its features in no fixed order.
    finish = _Typing(dict(sorted(known.items())))
    schema = pa.schema([(name, seen.type) for name, seen in finish.known.items()])
    for scan in scans:
        give_types(scan, schema, finish)


@frozen
class _Typing:
    known: dict[str, _Seen]

    def __call__(self, batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
        singles = [name for name in wanted.names if self.known[name].is_single]
        found, lists = parse(batch.column(0), singles, wanted.names)
        found |= {name: as_lists(feature, batch.num_rows) for name, feature in lists.items()}
        absent = pa.nulls(batch.num_rows)
        columns = [conform(found.get(name, absent), self.known[name].type) for name in wanted.names]
        return pa.record_batch(columns, wanted.names)
