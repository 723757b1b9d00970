from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, columns, file, mixed, parquet, read, refused, run

import shardtool
from shardtool._core.memory import Budget
from shardtool._core.runtime.context import Context


def test_files_are_united_without_loss(caplog):
    first = {
        "a": pa.array([1], "int8"),
        "u": pa.array([2**64 - 1], "uint64"),
        "s": [{"x": 1}],
        "l": [[]],
    }
    parquet("in/1.parquet", first)
    parquet(
        "in/2.parquet", {"new": ["x"], "l": [[1.5]], "s": [{"y": "b"}], "u": [-1], "a": [2**40]}
    )
    assert columns("in") == {
        "a": [1, 2**40],
        "u": [Decimal(2**64 - 1), Decimal(-1)],
        "s": [{"x": 1, "y": None}, {"x": None, "y": "b"}],
        "l": [[], [1.5]],
        "new": [None, "x"],
    }
    assert "1.parquet: columns that only other files have are read as null: 'new'" in caplog.text
    assert columns("in", columns="new") == {"new": [None, "x"]}


def test_what_cannot_be_united_is_refused_by_file_and_column():
    parquet("in/1.parquet", {"a": [1], "b": [0.5]})
    parquet("in/2.parquet", {"a": ["x"], "b": [2**53 + 1]})
    with refused("'a' is int64 in in/1.parquet and string in in/2.parquet.*--cast"):
        read("in")
    with refused("2.parquet, row 1, column 'b': cannot cast 9007199254740993"):
        shardtool.convert("in", "out", cast="a=string")
    shardtool.convert("in", "out", cast="a=string", drop="b")
    assert columns("out") == {"a": ["1", "x"]}
    parquet("in/3.parquet", {"other": [1]})
    with refused("3.parquet has no column in common"):
        read("in")


def test_hive_folders_become_columns():
    for number, folder in enumerate(
        ["y=2023/k=007", "y=2023/k=7", "y=2024/k=a%2Fb", "y=__HIVE_DEFAULT_PARTITION__/k=7"]
    ):
        parquet(f"in/{folder}/part-0.parquet", {"v": [number]})
    file("in/_SUCCESS", "")
    file("in/y=2023/k=7/.part-0.parquet.crc", "crc")
    expected = {"v": [0, 1, 2, 3], "y": [2023, 2023, 2024, None], "k": ["007", "7", "a/b", "7"]}
    assert columns("in") == columns("in/*/*/*.parquet") == columns("in/**") == expected
    assert columns("in", columns="k") == {"k": expected["k"]}


def test_int96_keeps_far_years_or_nanoseconds():
    far = [datetime(9999, 12, 31, 23), datetime(1, 1, 1), None]
    parquet("far.parquet", {"t": far}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert columns("far.parquet") == {"t": far}
    fine = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))
    parquet("fine.parquet", {"t": fine}, use_deprecated_int96_timestamps=True)
    assert read("fine.parquet")["t"].chunk(0) == fine


def test_a_dotted_name_is_not_a_path():
    parquet("in.parquet", {"a": [{"b": "x"}], "a.b": [2]})
    shardtool.convert("in.parquet", "out")
    assert columns("out", columns="a.b") == {"a.b": [2]}


def test_our_footer_key_is_not_believed_in_another_tools_file():
    shardtool.convert(parquet("in.parquet", mixed(10)), "out")
    metadata = pq.read_metadata("out/part-00000-of-00001.parquet").metadata
    changed = mixed(10).set_column(1, "x", pa.array([0.1] * 10))
    pq.write_table(
        changed.replace_schema_metadata({"shardtool": metadata[b"shardtool"]}), "theirs.parquet"
    )
    assert read("theirs.parquet") == changed


def test_a_flipped_bit_in_our_parquet_is_noticed():
    shardtool.convert(parquet("in.parquet", mixed(5000)), "out", compression="none")
    path = Path("out/part-00000-of-00001.parquet")
    data = bytearray(path.read_bytes())
    data[5000] ^= 1
    path.write_bytes(data)
    with refused("damaged"):
        read("out")


@pytest.mark.parametrize("depth, is_read", [(30, True), (40, False)])
def test_the_limit_on_nesting(depth, is_read):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    parquet("in.parquet", {"v": [value]})
    if is_read:
        shardtool.convert("in.parquet", "out", format="tfrecord")
        assert columns("out") == {"v": [value]}
    else:
        with refused("limit of 32 levels"):
            read("in.parquet")


def test_categories_of_several_files_outgrow_one_files_index(caplog):
    for number in range(2):
        names = pd.Categorical([f"{number} {n}" for n in range(100)])
        pd.DataFrame({"k": names}, pd.RangeIndex(1900, 2000, name="year")).to_parquet(
            f"{number}.pq"
        )
    shardtool.convert("*.pq", "out")
    assert len(set(columns("out")["k"])) == 200 and "pandas index 'year'" in caplog.text


def test_a_delta_table_is_not_read_as_all_its_files():
    parquet("table/day=1/a.parquet", {"a": [1]})
    file("table/_delta_log/00000000000000000000.json", "{}")
    with refused(r"Delta Lake table.*'table/\*\*/\*.parquet'"):
        read("table")
    assert columns("table/**/*.parquet") == {"a": [1], "day": [1]}


@pytest.mark.slow
def test_types_that_lose_their_meaning_are_named():
    pd.DataFrame({"month": pd.period_range("2024-01", periods=1, freq="M")}).to_parquet("a.parquet")
    assert "periods in 'month'" in run("cat", "a.parquet").stderr
    duckdb.sql("copy (select interval 3 day as wait) to 'b.parquet'")
    assert "intervals in 'wait'" in run("cat", "b.parquet").stderr


@pytest.mark.parametrize(
    ("keys", "is_legacy"),
    [({"legacyDateTime": "", "version": "3.5.1"}, True), ({"version": "3.5.1"}, False)],
)
def test_sparks_legacy_calendar(keys, is_legacy, caplog):
    """Stored as Spark stores 0001-01-01, 1001-01-01, 1500-02-28, 1500-03-01 and 1582-10-04."""
    days = pa.array([-719164, -353914, -171597, -171595, -141428, -141427, None], pa.date32())
    times = pa.array([-353914 * 86_400_000_000 + 5] * 7, pa.timestamp("us", "UTC"))
    nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays(range(8), days)], ["days"])
    table = pa.table({"day": days, "time": times, "nested": nested})
    with pq.ParquetWriter("a.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({f"org.apache.spark.{k}": v for k, v in keys.items()})
    found = read("a.parquet")
    assert ("legacy calendar" in caplog.text) == is_legacy
    if not is_legacy:
        assert_same(found.select([0, 1]), table.select([0, 1]))
        return
    shown = ["0001-01-01", "1001-01-01", "1500-02-28", "1500-03-01", "1582-10-04", "1582-10-15"]
    assert found["day"].cast("string").to_pylist() == [*shown, None]
    assert found["time"][0].as_py().isoformat() == "1001-01-01T00:00:00.000005+00:00"
    assert found["nested"][1].as_py() == {"days": [found["day"][1].as_py()]}


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.slow
def test_a_run_of_long_lists_is_read_in_small_batches(version):
    sizes = np.ones(50_000, int)
    sizes[30_000:30_100] = 100_000
    lists = pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), np.zeros(sizes.sum(), "f4"))
    parquet("a.parquet", {"v": lists}, data_page_version=version)
    batches = list(
        shardtool.open("a.parquet")._handle.rows.read(Context.of(Budget(2**29, 1), None))
    )
    assert pa.concat_batches(batches)["v"] == lists
    assert max(batch.nbytes for batch in batches) < 6 * 10**6
    assert len(batches) < 40
