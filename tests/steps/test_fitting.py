"""--categorify and --standardize, and what they learn."""

import hashlib
import json
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    assert_same,
    by_split,
    columns,
    contents,
    converted,
    each_format,
    file,
    manifest,
    mixed,
    parquet,
    read,
    refused,
    run,
)
from sklearn.preprocessing import StandardScaler

import shardtool
from shardtool._core.storage import Place
from shardtool._dataset.side_tables import write_table

HALVES = "if(id % 4 = 0, 'val', 'train')"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["word", "n"])
def test_ids_agree_with_duckdb(either_way, name):
    table = mixed(2000)
    table = table.set_column(2, "n", pa.compute.divide(table["n"], 1000))
    converted(parquet("in.parquet", table), categorify=name, split_by=HALVES)
    ranked = duckdb.sql(f"""
        select {name}, 1 + row_number() over (order by count(*) desc, {name}) as code
        from 'in.parquet' where id % 4 > 0 and {name} is not null group by {name} order by code
    """)
    expected = duckdb.sql(f"""
        select if({name} is null, 0, coalesce(code, 1))
        from 'in.parquet' left join ranked using ({name}) order by id
    """).fetchall()
    found = read("out").sort_by("id")[name].to_pylist()
    assert found == [code for (code,) in expected] and 1 in found
    values = [None, None, *(value for value, _ in ranked.fetchall())]
    assert shardtool.open("out", split="val").vocabulary(name).to_pylist() == values
    assert manifest()["fitted"][name]["size"] == len(values)


def test_ids_of_lists_floats_and_nulls(either_way):
    table = {
        "tags": [["b", "a"], None, [], ["b", None]],
        "x": [np.nan, 0.0, -0.0, None],
        "none": pa.nulls(4),
        "kind": pa.array(["z", "y", "z", None]).dictionary_encode(),
    }
    assert converted(pa.table(table), categorify="*").to_pydict() == {
        "tags": [[2, 3], None, [], [2, 0]],
        "x": [3, 2, 2, 0],
        "none": [0, 0, 0, 0],
        "kind": [2, 3, 2, 0],
    }


@pytest.mark.slow
def test_scaling_agrees_with_scikit_learn(either_way):
    table = mixed(5000).append_column("same", pa.array([0.1] * 5000))
    converted(table, standardize="x,n,same=float64", split_by=HALVES)
    matrix = table.select(["x", "n", "same"]).to_pandas().astype(float).to_numpy()
    scaler = StandardScaler().fit(matrix[np.arange(5000) % 4 > 0])
    found = read("out").sort_by("id").select(["x", "n", "same"])
    np.testing.assert_allclose(found.to_pandas(), scaler.transform(matrix), atol=1e-12)
    assert found["n"].null_count == table["n"].null_count and not found["same"].to_numpy().any()
    assert manifest()["fitted"]["n"]["std"] == pytest.approx(scaler.scale_[1], rel=1e-12)


def test_scaling_comes_before_narrowing():
    values = 1000 + np.arange(5) / 10
    found = converted({"x": values}, standardize="x=float16")["x"].to_numpy()
    assert found.tolist() == ((values - values.mean()) / values.std()).astype("float16").tolist()
    huge = converted({"x": 1e15 + np.arange(1001.0)}, standardize="x")["x"].to_numpy()
    assert huge[500] == 0 and huge.std() == pytest.approx(1)


def test_nan_and_infinity_stay_and_are_not_learnt_from():
    found = converted({"x": [1.0, np.nan, None, np.inf, 3.0]}, standardize="x")["x"].to_pylist()
    assert list(map(str, found)) == ["-1.0", "nan", "None", "inf", "1.0"]


def test_a_value_that_overflows_its_type_is_named():
    with refused("row 3.*overflows float16"):
        converted({"id": [1, 2, 4], "x": [0, 1, 1e9]}, standardize="x=float16", split_by=HALVES)


def test_nothing_leaks_from_other_splits():
    table, options = mixed(400), {"categorify": "word", "standardize": "x", "split_by": HALVES}
    changed = [
        row | {"x": 99.0, "word": "new"} if row["id"] % 4 == 0 else row for row in table.to_pylist()
    ]
    shardtool.convert(table, "a", **options)
    shardtool.convert(pa.Table.from_pylist(changed, table.schema), "b", **options)
    assert manifest("a")["fitted"] == manifest("b")["fitted"]
    assert read("a", split="train") == read("b", split="train")
    assert set(columns("b", split="val")["word"]) == {1}
    converted(table, **options, fit_on="val")
    assert np.mean(by_split("x")["val"]) == pytest.approx(0, abs=1e-6)
    with refused("'none' has no rows to learn from"):
        converted(table, standardize="x", split="none=0,all=1", fit_on="none")


@pytest.mark.slow
@each_format
def test_another_dataset_reuses_what_one_learnt(either_way, format):
    options = {"categorify": "word,n", "standardize": "x=float16", "format": format}
    shardtool.convert(mixed(600), "first", split_by=HALVES, **options)
    again = mixed(600).take(np.arange(0, 600, 4))
    assert_same(converted(again, fitted="first", **options), read("first", split="val"))
    assert_same(converted(again, fitted="first"), read("first", split="val"))
    assert manifest()["fitted"] == manifest("first")["fitted"]
    shutil.rmtree("first")
    assert len(shardtool.open("out").vocabulary("word")) > 100
    with refused("has not applied standardize to 'id'"):
        shardtool.convert(again, "other", fitted="out", standardize="id")


@pytest.mark.slow
def test_what_was_learnt_is_a_part_of_the_job():
    shardtool.convert(mixed(50), "first", standardize="x")
    command = ["convert", parquet("in.parquet", mixed(9)), "-o", "out", "--fitted"]
    run(*command, "first")
    shutil.move("first", "moved")
    assert "up to date" in run(*command, "moved").stderr
    shardtool.convert(mixed(60), "moved", standardize="x", overwrite=True)
    assert "--overwrite" in run(*command, "moved", status=2).stderr


@pytest.mark.slow
def test_vocabularies_are_no_shards_and_are_verified_and_replaced():
    converted(mixed(300), categorify="word,n")
    assert len(pq.read_table("out")) == len(duckdb.sql("from 'out/*.parquet'").fetchall()) == 300
    run("verify", "out")
    one, other = (Path("out", side["path"]) for side in manifest()["side_files"])
    one.write_bytes(one.read_bytes().replace(b"word1", b"word2")), other.unlink()
    report = run("verify", "out", status=1)
    assert all(path.name in report.stdout + report.stderr for path in (one, other))
    for name in ("word", "n"):
        with refused("vocabulary"):
            shardtool.open("out").vocabulary(name)
    converted(mixed(300))
    assert len(contents("out")) == 2


def test_columns_that_do_not_fit():
    for options, message in [
        ({"standardize": "word"}, "single numbers"),
        ({"standardize": "x", "categorify": "x"}, "both name"),
        ({"categorify": "wrd"}, "Did you mean 'word'"),
    ]:
        with refused(message):
            converted(mixed(3), **options)


def add_day(number, lines, **options):
    file(f"days/{number}.csv", "id,word\n" + "".join(f"{line}\n" for line in lines.split()))
    shardtool.convert("days", "out", append=True, **options)
    return shardtool.open("out").vocabulary("word").to_pylist()[2:]


def test_an_append_gives_new_training_values_the_next_ids(either_way):
    assert add_day(1, "1,m 2,z 3,z 4,v", categorify="word", split_by=HALVES) == ["z", "m"]
    assert add_day(2, "5,b 6,c 7,c 8,w 9,m 12,b") == ["z", "m", "c", "b"]
    assert add_day(3, "16,x") == ["z", "m", "c", "b"]
    assert by_split("word") == {"train": [3, 2, 2, 5, 4, 4, 3], "val": [1, 1, 5, 1]}
    assert shardtool.open("out").prepare({"word": "b"})["word"].to_pylist() == [5]


def test_fitted_keeps_a_vocabulary_fixed_on_an_append():
    shardtool.convert({"id": [0], "word": ["a"]}, "first", categorify="word")
    assert add_day(1, "1,a 2,b", fitted="first") == add_day(2, "3,c") == ["a"]
    shutil.rmtree("out"), shutil.rmtree("days")
    assert add_day(1, "1,a", categorify="word") == add_day(2, "2,b", fitted="out") == ["a"]


def test_a_value_that_was_deleted_from_a_vocabulary_leaves_the_other_ids(either_way):
    known = pa.record_batch({"value": [None, None, "a", None, "c"], "count": [0] * 5})
    add_day(1, "1,a 2,b 3,c", categorify="word")
    document, place = manifest(), Place.parse("holes")
    name = write_table(place, "vocabulary", known.schema, [known])
    data = Path("holes").replace(f"out/{name}").read_bytes()
    side = {"path": name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    document["side_files"].append(side)
    document["fitted"]["word"]["file"] = name
    file("out/.manifest.json", json.dumps(document))
    served = shardtool.open("out").prepare([{"word": word} for word in ("c", None, "b")])
    assert served["word"].to_pylist() == [4, 0, 1]
    assert add_day(2, "4,b 5, 6,c") == ["a", None, "c", "b"]
    assert columns("out")["word"][3:] == [5, 0, 4]
