import os

import duckdb
import h5py
import numpy as np
import pyarrow as pa
import pytest
from helpers import (
    by_split,
    contents,
    converted,
    each_format,
    file,
    manifest,
    misused,
    needs_recent_pyarrow,
    parquet,
    read,
    refused,
    run,
    tensor,
)

import shardtool

ITEMS = {"item": [3, 1, None, 2, None], "name": ["c", "a", "x", "b", "y"]}
EVENTS = {"id": [0, 1, 2, 3, 4], "item": [1, None, 7, 3, 1]}
NAMES = ["a", None, None, "c", "a"]


def joined(left, right, settings, **options):
    step = f"join {parquet('right.parquet', right)} {settings}"
    return converted(pa.table(left), steps=[step], **options)


def random_keys(rng, rows, kinds):
    """Half of the rows have one key."""
    columns = {}
    for name, kind in kinds.items():
        values = np.where(rng.random(rows) < 0.5, 7, rng.integers(0, 110, rows))
        columns[name] = pa.array(values, mask=rng.random(rows) < 0.1).cast(kind)
    return pa.table(columns)


@pytest.mark.parametrize("seed", range(6))
def test_a_join_agrees_with_duckdb(either_way, seed):
    rng, how = np.random.default_rng(seed), ["left", "inner", "anti"][seed % 3]
    widths = [pa.int8(), pa.uint16(), pa.int32(), pa.int64(), pa.uint64(), pa.float32()]
    second = {"b": pa.string()} if seed % 2 else {}
    left = random_keys(rng, 900, {"a": widths[seed]} | second)
    right = random_keys(rng, 500, {"a": widths[seed - 2]} | second)
    key = ",".join(left.column_names)
    if how != "anti":
        unique = f"row_number() over (partition by {key}) = 1 or a is null"
        right = duckdb.sql(f'from "right" qualify {unique}').to_arrow_table()
    numbers = np.arange(len(right))
    right = right.append_column("text", pa.array(["x" * (n % 400) for n in numbers]))
    right = right.append_column("list", pa.array([[n] * (n % 3) for n in numbers.tolist()]))
    left = left.append_column("id", pa.array(range(900)))
    expected = duckdb.sql(f'from "left" l {how} join "right" r using ({key}) order by id')
    found = joined(left, right, f"on={key} how={how}")
    assert len(found) > 0 and found.to_pylist() == expected.to_arrow_table().to_pylist()


def test_the_bytes_are_the_same_in_memory_and_by_sorting(monkeypatch):
    joined(EVENTS, ITEMS, "on=item")
    shard = next(name for name in contents("out") if name.endswith(".parquet"))
    before = contents("out")[shard]
    monkeypatch.setattr("shardtool._steps.shared.lookup.room", lambda rows, context: 0)
    joined(EVENTS, ITEMS, "on=item")
    assert contents("out")[shard] == before


def test_a_repeated_key_is_refused_by_its_value(either_way):
    right = {"item": [None, 5, 8, 5], "name": list("abcd")}
    with refused("item=5 comes twice .*right.parquet, row 2 and .*row 4"):
        joined(EVENTS, right, "on=item")
    assert len(joined(EVENTS, right, "on=item how=anti")) == 5


def test_rows_with_no_match_are_counted():
    assert joined(EVENTS, ITEMS, "on=item")["name"].to_pylist() == NAMES
    assert manifest()["unmatched"] == {"join": 2}
    step = "join right.parquet on=item"
    summary = run("convert", parquet("left.parquet", EVENTS), "-o", "again", "--step", step).stderr
    assert "2 rows had no match in join." in summary
    assert joined(EVENTS, ITEMS, "on=item how=inner")["id"].to_pylist() == [0, 3, 4]
    assert manifest()["dropped"] == {"join": 2}


def test_either_side_may_be_empty(either_way):
    nothing = pa.table(ITEMS)[:0]
    assert joined(EVENTS, nothing, "on=item")["name"].null_count == 5
    assert not len(joined(EVENTS, nothing, "on=item how=inner", allow_empty=True))
    steps = ["where id < 0", f"join {parquet('items.parquet', ITEMS)} on=item"]
    assert not len(converted(EVENTS, steps=steps, allow_empty=True))


@needs_recent_pyarrow
def test_nested_columns_are_null_where_nothing_matches(either_way):
    right = {"item": [3, 1], "t": tensor(np.arange(4).reshape(2, 2)), "s": [{"a": 1}, {"a": None}]}
    found = joined(EVENTS, right, "on=item")[:4].to_pydict()
    assert found["t"] == [[2, 3], None, None, [0, 1]]
    assert found["s"] == [{"a": None}, None, None, {"a": 1}]


def test_the_other_input_may_be_in_s3(bucket):
    shardtool.convert(pa.table(ITEMS), url := f"s3://{bucket.name}/items")
    assert converted(EVENTS, steps=[f"join {url} on=item"])["name"].to_pylist() == NAMES


def test_names_that_differ_or_clash():
    right = {"key": [1, 3], "name": ["a", "c"], "id": [8, 9]}
    with misused("both sides have 'id'"):
        joined(EVENTS, right, "on=item:key")
    assert joined(EVENTS, right, "on=item:key columns=n*").column_names == ["id", "item", "name"]
    assert joined(EVENTS, right, "on=item:key columns=key")["key"].null_count == 2
    with misused("no column matches 'kee'. Did you mean 'key'"):
        joined(EVENTS, right, "on=item:kee columns=name")


def test_keys_of_text_meet_integers_only_where_that_is_clear():
    assert joined({"item": ["3", "A1"]}, ITEMS, "on=item")["name"].to_pylist() == ["c", None]
    with refused("row 2, column 'item'.*'003'"):
        joined({"item": ["3", "003"]}, ITEMS, "on=item")
    with misused("'item' is bool here"):
        joined({"item": [True]}, ITEMS, "on=item")


@each_format
def test_the_other_input_may_be_a_dataset(format):
    shardtool.convert(pa.table(ITEMS), "items", format=format, steps=["labels name"])
    found = converted(pa.table(EVENTS), steps=["join items on=item"], format=format)
    assert found["name"].to_pylist() == [0, None, None, 2, 0]
    assert shardtool.open("out").classes == {"name": list("abcxy")}


def test_the_other_input_may_be_in_any_format():
    file("items.csv", "item;name\n1;a\n3;c\n")
    (
        file("items/0.jsonl", '{"item": 1, "name": "a"}\n'),
        file("items/1.jsonl", '{"item": 3, "name": "c"}\n'),
    )
    with h5py.File("items.h5", "w") as h5:
        h5.update({"item": [1, 3], "name": ["a", "c"]})
    for path in ("items.csv", "items", "items/*.jsonl", "items.h5"):
        steps = ["split-by if(id < 3, 'train', 'val')", f"join {path} on=item", "columns name"]
        converted(pa.table(EVENTS), steps=steps)
        assert by_split("name") == {"train": NAMES[:3], "val": NAMES[3:]}


def test_the_other_input_is_a_part_of_the_job():
    def convert():
        steps = ["join items.csv on=item"]
        return shardtool.convert("events.parquet", "out", steps=steps)

    parquet("events.parquet", EVENTS), file("items.csv", "item,name\n1,a\n")
    convert(), convert()
    file("items.csv", "item,name\n1,b\n"), os.utime("items.csv", (1, 1))
    with misused("--overwrite"):
        convert()


def test_a_stored_join_appends_and_serves_once_it_is_trusted():
    steps = [f"join {parquet('items.parquet', ITEMS)} on=item how=inner"]
    shardtool.convert(parquet("days/1.parquet", EVENTS), "out", steps=steps, append=True)
    parquet("days/2.parquet", {"id": [5], "item": [2]})
    with misused("--allow files"):
        shardtool.convert("days", "out", append=True)
    shardtool.convert("days", "out", append=True, allow="files")
    assert read("out")["name"].to_pylist() == ["a", "c", "a", "b"]
    with misused("--allow files"):
        shardtool.open("out").prepare({"item": 2})
    served = shardtool.open("out", allow="files").prepare([{"item": 2}, {"item": 9}])
    assert served.to_pydict() == {"item": [2, 9], "name": ["b", None]}


@pytest.mark.slow
def test_other_processes_give_the_same_bytes(monkeypatch):
    table = {"item": np.arange(400) % 5, "text": [f"text {n % 300}" for n in range(400)]}
    steps = [
        f"join {parquet('items.parquet', ITEMS)} on=item",
        "dedupe text near=0.8",
        "dedupe name,text",
        "fill name with=none",
        "labels name",
    ]
    shardtool.convert(parquet("in.parquet", table), "one", steps=steps, num_shards=2)
    monkeypatch.setattr("shardtool._pipeline.engines.local.WORTH_PROCESSES", 0)
    shardtool.convert("in.parquet", "many", steps=steps, num_shards=2, workers=8, max_memory="2GB")
    assert contents("many") == contents("one") and manifest("many")["rows"] == 300


@pytest.mark.parametrize("step", ["join items on=id", "dedupe id against=items"])
def test_the_output_may_not_replace_the_other_input(step):
    shardtool.convert({"id": [1, 2], "name": ["a", "b"]}, "items")
    with pytest.raises(shardtool.ShardtoolError, match="overlaps the input"):
        shardtool.convert({"id": [2, 3]}, "items", steps=[step], overwrite=True)
    assert shardtool.open("items").to_arrow()["name"].to_pylist() == ["a", "b"]
