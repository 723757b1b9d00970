"""--derive, --where and `cat --where`."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from helpers import (
    assert_same,
    converted,
    each_format,
    file,
    manifest,
    misused,
    mixed,
    parquet,
    read,
    refused,
    run,
    tensor,
)
from random_tables import random_table

import shardtool


@pytest.mark.slow
def test_they_agree_with_duckdb(either_way):
    table = mixed(3000)
    derive = ["m=n % 7", "word=upper(word) || m", "parts=string_split(word, 'D')"]
    where = ["x > -1 or m is null", "m <> 3"]
    found = converted(parquet("in.parquet", table, row_group_size=700), derive=derive, where=where)
    expected = duckdb.sql("""
        select *, string_split(word, 'D') as parts
        from (select * replace (upper(word) || n % 7 as word), n % 7 as m from 'in.parquet')
        where (x > -1 or m is null) and m <> 3
    """).to_arrow_table()
    assert found.to_pydict() == expected.to_pydict()
    assert (manifest()["rows_read"], manifest()["dropped"]) == (3000, {"where": 3000 - len(found)})


@pytest.mark.parametrize("seed", range(6))
def test_other_columns_keep_their_types_and_values(seed):
    table = random_table(seed)
    table = table.append_column("number", pa.array(np.arange(len(table))))
    found = converted(table, where="number % 3 = 1", allow_empty=True)
    assert_same(found, converted(table).take(np.arange(1, len(table), 3)))


def test_it_reads_any_kind_of_column():
    table = {
        "half": pa.array([0.5], pa.float16()),
        "grid": tensor(np.arange(4).reshape(1, 2, 2)),
        "kind": pa.array(["a"]).dictionary_encode(),
        "point": pa.array([{"x": 3}]),
        "price": pa.array([Decimal("1.25")]),
        "time": pa.array([datetime(2024, 1, 1, 23, tzinfo=UTC)], pa.timestamp("s", "Asia/Tokyo")),
    }
    derive = "a=half * 2;b=list_sum(grid);c=kind || '!';d=point.x;e=price * 2;f=time::date;g=1"
    found = converted(pa.table(table), derive=derive.split(";")).to_pylist()[0]
    expected = [1.0, 6, "a!", 3, Decimal("2.5"), date(2024, 1, 2), 1]
    assert [found[name] for name in "abcdefg"] == expected


def test_odd_names_can_be_quoted():
    names = ["a b", 'say "x"', "a,b", "x[0]", "*", "select", "Größe", "the batch", "a.b"]
    table = pa.table({name: [number] for number, name in enumerate(names)})
    total = " + ".join('"' + name.replace('"', '""') + '"' for name in names)
    assert converted(table, derive={"sum": total}, columns="sum").to_pydict() == {"sum": [36]}


def test_names_may_be_in_any_case_unless_two_differ_only_so():
    assert len(converted({"Age": [1, 2]}, where="AGE = 2")) == 1
    assert len(converted({"a": [1, 2], "A": [0, 0]}, where="a = 2")) == 1
    with refused("but for the case"):
        converted({"a": [1], "A": [0]}, where="a = A")


@pytest.mark.parametrize(
    "text, message",
    [
        ("sum(id) > 0", "beyond one row"),
        ("count(*) > 0", "beyond one row"),
        ("geomean(id) > 0", "beyond one row"),
        ("row_number() over () > 0", "a window"),
        ("id in (select 1)", "a subquery"),
        ("exists (from 'secret.csv')", "a subquery"),
        ("unnest([true, false])", "beyond one row"),
        ("read_text('secret.csv') is null", "beyond one row"),
        ("true; select 1", "one expression"),
        ("true; copy (select 1) to 'made.csv'", "one expression"),
        ("true from 'secret.csv'", "one expression"),
        ("true union select false", "one expression"),
        ("true limit 1", "one expression"),
        ("true, false", "one expression"),
        ("random() < 0.5", "same result every time"),
        ("uuid() is null", "same result every time"),
        ("now() is null", "same result every time"),
        ("age(timestamp '2020-01-01') is null", "same result every time"),
        ("today() is null", "same result every time"),
        ("list_transform([1], lambda v: random())[1] > 0", "same result every time"),
        ("current_setting('threads') = 1", "same result every time"),
        ("columns(*) > 0", "name each column"),
        ("id >", "syntax error"),
    ],
)
def test_what_leaves_its_row_is_refused_before_any_work(text, message):
    with misused(message):
        shardtool.convert("missing.csv", "out", where=text)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "text, message",
    [
        ("wrod = 'a'", "no column matches 'wrod'. Did you mean 'word'"),
        ("current_date is null", "same result every time"),
        ("getenv('HOME') = ''", "getenv"),
        ("id + 1", "true or false"),
        ("word.nothing()", "nothing"),
    ],
)
def test_what_the_columns_show_to_be_wrong(text, message):
    with misused(message):
        shardtool.convert(mixed(3), "out", where=text)


def test_a_failure_names_its_row_in_the_file(either_way):
    file("in.csv", "id,text\n" + "".join(f"{n},{'x' if n == 700 else n}\n" for n in range(900)))
    with refused(r"in.csv, row 701.*derive failed.*try\("):
        converted("in.csv", where="id % 2 = 0", derive="n=text::int")
    assert converted("in.csv", derive="n=try(text::int)")["n"].null_count == 1
    assert len(converted("in.csv", where="id % 2 = 1", derive="n=text::int")) == 450


@each_format
def test_a_filter_that_keeps_nothing(format):
    with refused(r"No rows are left of 9 rows \(dropped by where: 9\).*--allow-empty"):
        converted(mixed(9), where="null::bool", format=format)
    assert not Path("out").exists()
    steps = {"categorify": "word", "standardize": "x", "dedupe": "id", "split": "train=0.5,b=0.5"}
    found = converted(mixed(9), where="false", format=format, allow_empty=True, **steps)
    assert (len(found), found.schema.field("word").type) == (0, pa.int64())


def test_cat_filters_before_it_counts():
    parquet("in.parquet", mixed(50_000))
    shown = run("cat", "in.parquet", "--where", "id % 20000 = 7", "-n", 2, "--columns", "word")
    expected = read("in.parquet", columns="word").take([7, 20_007]).to_pylist()
    assert list(map(json.loads, shown.stdout.splitlines())) == expected
