"""pyarrow's reader is the judge of the pages, and Python's `min` and `max` of the statistics."""

import io
import math
import struct
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, needs_recent_pyarrow
from page_tables import flat_columns, list_columns
from random_tables import LEAVES, random_array, random_table

from shardtool._core.arrow.blocks import Block
from shardtool._core.arrow.conform import conform_batch
from shardtool._core.arrow.schema import is_bytes, true_type
from shardtool._core.arrow.windows import Window, exported
from shardtool._core.errors import BadValue
from shardtool._formats.parquet import Parquet
from shardtool._kernel import native
from shardtool._options.output import Encoding


def written(table, cuts=(), compression="none"):
    """As one row group, whose rows reach the kernel in slices that end at `cuts`."""
    schema = pa.schema(field.with_type(true_type(field.type)) for field in table.schema)
    format = Parquet(schema, Encoding(format="parquet", compression=compression), {})
    batch = conform_batch(table.combine_chunks().to_batches()[0], format.plain)
    edges = sorted({0, *cuts, len(batch)})
    windows = [Window.whole(batch[start:stop]) for start, stop in pairwise(edges)]
    writer = format.writer((file := io.BytesIO()).write, len(batch))
    writer.add(format.encode(Block(windows, len(batch), 0), 0))
    writer.finish()
    assert abs(writer.size - file.tell()) < 3
    return file.getvalue()


def read(data):
    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()


def chunks(data):
    group = pq.read_metadata(pa.BufferReader(data)).row_group(0)
    return {each.path_in_schema: each for each in map(group.column, range(group.num_columns))}


def by_pyarrow(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("seed", range(150))
@needs_recent_pyarrow
def test_any_table_in_any_slices(seed):
    table = random_table(seed, rows=2500 if seed % 25 == 0 else None)
    data = written(table)
    assert_same(read(data), table)
    assert written(table, np.random.default_rng(seed).integers(0, len(table), 5)) == data
    paths = [(each.path_in_schema, each.num_values) for each in chunks(data).values()]
    assert paths == [(c.path_in_schema, c.num_values) for c in chunks(by_pyarrow(table)).values()]


@pytest.mark.parametrize("make", [flat_columns, list_columns])
def test_columns_of_many_pages(make):
    table = pa.table(make())
    data = written(table)
    found = read(data)
    for name in table.column_names:
        if name.startswith(("with nan", "special")):  # Arrow compares floats by value
            bits = pa.int64() if table[name].type == pa.float64() else pa.int32()
            ours, theirs = (each[name].combine_chunks().view(bits) for each in (found, table))
            assert ours.equals(theirs), name
        else:
            assert found[name].equals(table[name]), name
    assert written(table, np.random.default_rng(0).integers(0, len(table), 30)) == data


def test_which_columns_get_a_dictionary():
    table = pa.table({n: each for n, each in flat_columns().items() if "nulls" not in n})
    without = [
        name for name, each in chunks(written(table)).items() if not each.has_dictionary_page
    ]
    assert without == ["unique", "flag", "float", "time"]


@pytest.mark.parametrize("bits", range(1, 19))
def test_indices_of_each_width(bits):
    random, count = np.random.default_rng(bits), 2 ** (bits - 1) + 1
    values = np.concatenate([random.permutation(count) for _ in range(3)] + [[0, 1] * 1500])
    table = pa.table({"v": np.repeat(values, np.where(np.arange(len(values)) % 999, 1, 150))})
    data = written(table)
    assert chunks(data)["v"].has_dictionary_page
    assert read(data) == table


@pytest.mark.parametrize("kind", LEAVES[:-1], ids=str)
def test_statistics_are_those_of_pyarrow(kind):
    for seed, rows in enumerate([1, 2, 3, 5, 8, 3000]):
        column = random_array(np.random.default_rng(seed), kind, rows)
        table = pa.table({"v": column})
        ours, theirs = (chunks(make(table))["v"].statistics for make in (written, by_pyarrow))
        if is_bytes(kind) or kind == pa.large_binary():
            assert ours is None
            continue
        assert ours.null_count == column.null_count
        has_nan = pa.types.is_floating(kind) and any(v != v for v in column.to_pylist())
        assert ours.has_min_max == (column.null_count < rows and not has_nan)
        if ours.has_min_max:
            assert repr((ours.min_raw, ours.max_raw)) == repr((theirs.min_raw, theirs.max_raw))


def test_statistics_cover_a_dictionary_and_the_plain_pages_after_it():
    table = pa.table(flat_columns())
    theirs = chunks(by_pyarrow(table))
    for name, chunk in chunks(written(table)).items():
        if not name.startswith(("with nan", "bytes")):
            assert chunk.statistics.equals(theirs[name].statistics), name


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize(("dtype", "code"), [("f2", "e"), ("f4", "f"), ("f8", "d")])
def test_bounds_take_in_both_zeros(zero, dtype, code):
    found = chunks(written(pa.table({"v": np.array([zero], dtype)})))["v"].statistics
    bounds = [found.min_raw, found.max_raw]
    bounds = [struct.unpack(code, each)[0] if code == "e" else each for each in bounds]
    assert [(each, math.copysign(1, each)) for each in bounds] == [(0, -1), (0, 1)]


def test_huge_values():
    huge = "ü" * 3_000_000
    table = pa.table(
        {
            "text": ["a", huge, None, huge, ""],
            "list": pa.array(
                [[], np.arange(700_000) % 251, None, [1], [None]], pa.list_(pa.uint8())
            ),
        }
    )
    data = written(table, [2])
    assert read(data) == table
    statistics = chunks(data)["text"].statistics
    assert (statistics.has_min_max, statistics.null_count) == (False, 1)


def test_what_a_null_hides_changes_nothing():
    nulls, edges = pa.array([False, True, False]), pa.array([0, 1, 4, 5], pa.int32())
    words = pa.array(["a", "hidden", "b"])
    hiding = {
        "text": pa.Array.from_buffers(words.type, 3, [pa.py_buffer(b"\5"), *words.buffers()[1:]]),
        "list": pa.ListArray.from_arrays(edges, [1, 2, 3, 4, 5], mask=nulls),
        "struct": pa.StructArray.from_arrays([words], ["word"], mask=nulls),
    }
    table = pa.table(hiding)
    assert written(table) == written(pa.Table.from_pylist(table.to_pylist(), table.schema))


def test_long_texts_with_one_checksum_stay_apart(instructions):
    polynomial = bytes(8) + (0x105EC76F1).to_bytes(12, "little")  # of CRC-32C: it leaves no rest
    table = pa.table({"v": [bytes(20), polynomial] * 50})
    data = written(table)
    assert chunks(data)["v"].has_dictionary_page
    assert read(data) == table


@pytest.mark.parametrize(
    ("field", "values"),
    [
        (pa.field("v", pa.int8(), False), [1] * 70 + [None]),
        (pa.field("v", pa.list_(pa.int8()), False), [[1]] * 70 + [None]),
        (pa.field("v", pa.list_(pa.field("item", pa.int8(), False))), [[1]] * 70 + [[2, None]]),
    ],
)
def test_a_null_that_the_type_forbids(field, values):
    table = pa.Table.from_arrays([pa.array(values, field.type)], schema=pa.schema([field]))
    assert read(written(table[:70], [9])) == table[:70]
    with pytest.raises(BadValue) as raised:
        written(table, [9])
    assert (raised.value.row, raised.value.column) == (70, "v")


def test_types_that_are_stored_in_other_units():
    seconds = pa.array([[1, None], None, [-5]], pa.list_(pa.timestamp("s", "Asia/Kolkata")))
    columns = {
        "seconds": seconds,
        "time": pa.array([0, None, 86_399], pa.time32("s")),
        "date": pa.array([-86_400_000, 0, None], pa.date64()),
    }
    assert read(written(pa.table(columns), [1])) == read(by_pyarrow(pa.table(columns)))
    with pytest.raises(BadValue) as raised:
        written(pa.table({"v": pa.array([0, 1, 86_400_001], pa.date64())}), [1])
    assert raised.value.row == 1


@pytest.mark.parametrize(
    ("compress", "error"),
    [
        (lambda pages: 1 / 0, ZeroDivisionError),
        (lambda pages: ("page", "sums"), TypeError),
        (lambda pages: (b"page",), native.Fault),
    ],
)
def test_a_failure_while_compressing(compress, error):
    rows = exported([Window.whole(pa.record_batch({"v": [1]}))])
    with pytest.raises(error):
        native.parquet_encode(rows, (bytes(4), b"") * 2, 0, compress)
