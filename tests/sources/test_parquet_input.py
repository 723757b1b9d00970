import os
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, columns, converted, file, mixed, parquet, read, refused, run

import shardtool
from shardtool._core.memory import Budget
from shardtool._core.runtime.context import Context
from shardtool._formats.parquet import thrift
from shardtool._sources.parquet.prefixes import longest_prefix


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
    both = {"far": far[:1], "fine": fine}
    parquet("both.parquet", both, use_deprecated_int96_timestamps=True, store_schema=False)
    with refused("2262 in 'far', and nanoseconds in 'fine'.*--allow rounding"):
        read("both.parquet")
    assert read("both.parquet", columns="fine")["fine"].chunk(0) == fine
    assert columns("both.parquet", allow="rounding")["far"] == far[:1]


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


def test_categories_of_several_files_outgrow_one_files_index():
    for number in range(2):
        names = pd.Categorical([f"{number} {n}" for n in range(100)])
        pd.DataFrame({"k": names}, pd.RangeIndex(1900, 2000, name="year")).to_parquet(
            f"{number}.pq"
        )
    shardtool.convert("*.pq", "out")
    assert len(set(columns("out")["k"])) == 200
    assert columns("out")["year"] == [*range(1900, 2000)] * 2


def test_an_unnamed_range_index_is_kept_unless_it_only_counts_rows():
    frame = pd.DataFrame({"v": range(10, 16)})
    frame[:4].to_parquet("1.pq", row_group_size=3)
    frame[4:].to_parquet("2.pq")
    assert list(columns("*.pq")) == ["v"]
    frame[::-2].to_parquet("2.pq")
    found = converted("*.pq", num_shards=3).to_pydict()
    assert found == {"v": [10, 11, 12, 13, 15, 13, 11], "__index_level_0__": [0, 1, 2, 3, 5, 3, 1]}
    pq.write_table(pq.read_table("2.pq")[1:], "stale.parquet")
    assert columns("stale.parquet") == {"v": [13, 11]}


def by_fastparquet(frame, name):
    pytest.importorskip("fastparquet").write(name, frame)


def test_rows_without_columns():
    by_fastparquet(pd.DataFrame(index=range(5)), "a.parquet")
    with refused("a.parquet has 5 rows but no columns"):
        converted("a.parquet")
    others = ["a.parquet", parquet("b.parquet", {"v": [1]})]
    assert converted(others, allow="skipped-data").to_pydict() == {"v": [1]}
    by_fastparquet(pd.DataFrame(index=pd.RangeIndex(3, 5, name="id")), "a.parquet")
    assert converted("a.parquet").to_pydict() == {"id": [3, 4]}


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, by_fastparquet])
def test_an_order_of_categories_is_not_lost_in_silence(write):
    def ordered(categories):
        return pd.Categorical(categories[::-1], categories, ordered=True)

    write(pd.DataFrame({"grade": ordered(["a", "b"]), "size": ordered(["s", "m"])}), "a.parquet")
    with refused("column 'size'.*'s' < 'm'.*--allow raw-values"):
        read("a.parquet")
    assert converted("a.parquet", drop="size").to_pydict() == {"grade": ["b", "a"]}
    assert columns("a.parquet", allow="raw-values")["size"] == ["m", "s"]


def test_a_delta_table_is_not_read_as_all_its_files():
    parquet("table/day=1/a.parquet", {"a": [1]})
    file("table/_delta_log/00000000000000000000.json", "{}")
    with refused("Delta Lake table.*--allow stale-files"):
        read("table")
    assert columns("table", allow="stale-files") == {"a": [1], "day": [1]}


def test_periods_become_the_times_when_they_start():
    names = ["Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "us", "ns"]
    days = pd.to_datetime(["1901-03-04 05:06:07", None, "2024-11-30 23:59:58"])
    frame = pd.DataFrame({name: days.to_period(name) for name in names})
    frame.to_parquet("a.parquet")
    found = converted("a.parquet")
    for name in names:
        expected = pa.array(frame[name].dt.start_time).cast("timestamp[ns]")
        assert found[name].cast("timestamp[ns]").chunk(0) == expected, name
    assert found["M"][2].as_py() == date(2024, 11, 1)


@pytest.mark.slow
def test_periods_in_a_program_that_has_not_imported_pandas():
    pd.DataFrame({"month": pd.period_range("2024-01", periods=1, freq="M")}).to_parquet("a.parquet")
    assert run("cat", "a.parquet").stdout == '{"month":"2024-01-01"}\n'


def test_types_that_arrow_lacks():
    duckdb.sql(
        "copy (select [interval '1 month 2 days 3 ms', null] as waits, time '12:00' as plain, "
        "timetz '12:00:00+02' as zoned, {'a': 1}::variant as anything) to 'a.parquet'"
    )
    assert converted("a.parquet", columns="waits,plain").to_pydict() == {
        "waits": [[{"months": 1, "days": 2, "milliseconds": 3}, None]],
        "plain": [time(12)],
    }
    with refused("'zoned'.*UTC.*--allow raw-values"):
        converted("a.parquet", drop="anything")
    with refused("'anything'.*VARIANT.*--allow raw-values"):
        converted("a.parquet", drop="zoned")
    assert columns("a.parquet", allow="raw-values")["zoned"] == [time(10)]


@pytest.mark.parametrize(
    ("keys", "is_legacy"),
    [
        ({"legacyDateTime": "", "version": "3.5.1", "timeZone": "UTC"}, True),
        ({"legacyDateTime": "", "version": "3.5.1", "timeZone": "Europe/Paris"}, True),
        ({"version": "3.5.1"}, False),
    ],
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
    is_ambiguous = keys.get("timeZone") == "Europe/Paris"
    if is_ambiguous:
        with refused("'time'.*before 1900.*--allow raw-values"):
            read("a.parquet")
        converted("a.parquet", drop="time")
    found = read("a.parquet", allow=["raw-values"] if is_ambiguous else [])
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


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_strings_with_long_prefixes_are_read_in_small_batches(version, compression):
    short = [None if n % 7 == 0 else f"{n * n:x}" for n in range(70_000)]
    values = pa.array(short + [f"{'x' * 200_000}{n}" for n in range(200)] + short[:99])
    table = pa.table({"long": values, "short": (short * 2)[: len(values)]})
    options = {"data_page_version": version, "compression": compression, "use_dictionary": False}
    parquet("a.parquet", table, column_encoding="DELTA_BYTE_ARRAY", **options)
    context = Context.of(Budget(2**28, 1), None)
    rows = shardtool.open("a.parquet")._handle.rows
    batches = list(rows.only(["long"]).read(context))
    assert pa.concat_batches(batches)["long"] == values
    assert max(batch.nbytes for batch in batches) <= context.worst_batch_bytes
    assert len(list(rows.only(["short"]).read(context))) < 3


@pytest.mark.parametrize("count", [1, 2, 33, 129, 1000, 19_000])
def test_the_longest_prefix_in_a_page(count):
    sizes = np.random.default_rng(count).geometric(0.02, count)
    texts = ["a" * size + "b" for size in sizes]
    table = pa.table([texts], pa.schema([pa.field("v", pa.string(), nullable=False)]))
    options = {"compression": "none", "use_dictionary": False}
    parquet("a.parquet", table, column_encoding="DELTA_BYTE_ARRAY", **options)
    header = thrift.Reader(data := Path("a.parquet").read_bytes()[4:])
    size = header.struct()[2]
    pairs = zip(texts, ["", *texts], strict=False)
    expected = max(len(os.path.commonprefix(pair)) for pair in pairs)  # noqa: RUF071
    assert longest_prefix(data[header.at : header.at + size], count) == expected


def test_a_name_that_starts_with_a_zero_byte_is_refused_and_not_dropped():
    with refused("starts with a zero byte"):
        read(parquet("a.parquet", {"\0x": [1], "y": [2]}))
