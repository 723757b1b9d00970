"""Readers by kinds of column, as in docs/readers.md. Values are compared, in the stated form."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
import stock
from kinds import COLUMNS, KINDS, ROWS, expected, plain

import shardtool

pytestmark = [pytest.mark.readers, pytest.mark.filterwarnings("ignore")]
TIMES = list(KINDS["times"])


def as_counts(name):
    return COLUMNS[name].view(pa.int32() if name == "date" else pa.int64()).to_pylist()


def each(form):
    return lambda name: [form(value) for value in expected(name)]


def as_bytes(value):
    if isinstance(value, list | dict):
        is_list = isinstance(value, list)
        return list(map(as_bytes, value)) if is_list else {k: as_bytes(v) for k, v in value.items()}
    return value.encode() if isinstance(value, str) else value


as_pairs = each(lambda row: [[entry["key"], entry["value"]] for entry in row])
as_dict = each(lambda row: {entry["key"]: entry["value"] for entry in row})
by_field = each(lambda row: as_bytes({name: [item[name] for item in row] for name in row[0]}))
flat, raw_uuid = each(lambda row: np.ravel(row).tolist()), each(lambda uuid: uuid.bytes)
in_utc = each(lambda moment: moment.astimezone(UTC).replace(tzinfo=None))
IN_RECORDS = {
    **dict.fromkeys(["string", "category", "list_of_text", "struct"], each(as_bytes)),
    **dict.fromkeys(TIMES, as_counts),
    **dict.fromkeys(KINDS["nulls"], each(lambda value: [] if value is None else [as_bytes(value)])),
    "decimal": each(lambda number: str(number).encode()),
    "uuid": raw_uuid,
    "list_of_structs": by_field,
    "map": by_field,
}
IN_TARS = {
    **dict.fromkeys(["date", "timestamp", "clock"], each(lambda value: value.isoformat())),
    "zoned": lambda name: [f"{moment.isoformat()}Z" for moment in in_utc(name)],
    "nanoseconds": each(lambda moment: f"{moment.isoformat()}000"),
    "duration": each(lambda length: length // timedelta(microseconds=1)),
    "decimal": each(str),
    "uuid": raw_uuid,
}
# Where a reader gives the right values in a form of its own.
FORMS = {
    "pyarrow": {"map": as_pairs},
    "pandas": {"map": as_pairs, "matrix": flat},
    "fastparquet": {
        "uuid": raw_uuid,
        "date": each(lambda day: datetime.combine(day, datetime.min.time())),
        "zoned": in_utc,
        "clock": as_counts,
        "duration": as_counts,
        "map": as_dict,
        "matrix": flat,
    },
    "polars": {"uuid": raw_uuid, "map": as_dict, "matrix": flat},
    "duckdb": {"uuid": each(str), "duration": as_counts, "map": as_pairs, "matrix": flat},
    "spark": {
        "uuid": raw_uuid,
        "zoned": each(lambda moment: moment.astimezone().replace(tzinfo=None)),
        "clock": each(lambda clock: clock.isoformat()),
        "duration": as_counts,
        "map": as_dict,
        "matrix": flat,
    },
    "huggingface": {"uuid": raw_uuid},
    "tensorflow": IN_RECORDS | {"uint64": lambda name: COLUMNS[name].view(pa.int64()).to_pylist()},
    "tfds": IN_RECORDS
    | {"nested_list": each(lambda row: json.dumps(row, separators=(",", ":")).encode())},
    "webdataset": IN_TARS,
    "wids": IN_TARS,
}
OPTIONS = {
    "tensorflow": {"format": "tfrecord"},
    "tfds": {"for_": "tfds"},
    "webdataset": {"format": "webdataset"},
    "wids": {"for_": "wids"},
}
# These raise without --for, but for the matrix, which comes flat, and the map, as pairs.
NEED_FOR = {"spark": {"float16", "uuid", "nanoseconds", "clock"}, "huggingface": {"map", "matrix"}}
LIMITS = {"fastparquet": {"float16", "nested_list", "struct", "list_of_structs"}}


def loaded(reader, name, **options):
    folder = f"{name}{len(options)}"
    table = pa.table({"id": range(ROWS), "v": COLUMNS[name]})
    shardtool.convert(table, folder, num_shards=2, **OPTIONS.get(reader, {}), **options)
    return plain(getattr(stock, reader)(folder))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reader", FORMS)
def test_a_cell(reader, kind):
    for name in KINDS[kind].keys() - LIMITS.get(reader, set()):
        right = FORMS[reader].get(name, expected)(name)
        if reader in NEED_FOR:
            assert loaded(reader, name, for_=reader) == right, name
        if name not in NEED_FOR.get(reader, ()):
            assert loaded(reader, name) == right, name
        elif name == "matrix":
            assert loaded(reader, name) == flat(name)
        elif name == "map":
            assert loaded(reader, name) == plain(COLUMNS[name].to_pylist())
        else:
            with pytest.raises(Exception, match=r"Illegal Parquet|TIME is not|generating the data"):
                loaded(reader, name)


def test_the_limits_of_fastparquet_are_its_own():
    """It fails in the same way on a file that pyarrow wrote with its defaults."""
    import pandas as pd
    import pyarrow.parquet as pq

    table = pa.table({name: COLUMNS[name] for name in sorted(LIMITS["fastparquet"])})
    shardtool.convert(table, "out"), pq.write_table(table, "own.parquet")
    ours, its = (
        pd.read_parquet(path, engine="fastparquet").to_dict("list")
        for path in ("out/part-00000-of-00001.parquet", "own.parquet")
    )
    assert ours == its and ours["nested_list"] == [None] * ROWS
    assert ours["struct.x"] == [row["x"] for row in expected("struct")]
