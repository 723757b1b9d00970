import io
import itertools
import uuid
from collections import namedtuple
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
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
    needs_recent_pyarrow,
    picture,
    refused,
    shards,
    tensor,
)
from PIL import Image
from random_tables import random_table

import shardtool
from shardtool._core.runtime.context import Context


@pytest.fixture(params=[1, 10**6], ids=["row by row", "together"])
def batching(request, monkeypatch):
    monkeypatch.setattr(Context, "batch_bytes", request.param)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_a_table_gives_the_shards_that_its_file_gives(seed):
    table = random_table(seed)
    options = {"format": ["parquet", "tfrecord"][seed % 2], "lossless": True, "shuffle": seed % 3}
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write_table(table)
    shardtool.convert("a.arrow", "from-file", **options)
    for given in (table, iter(table.to_batches(5)), shardtool.open("a.arrow")):
        found = converted(given, **options)
        assert [p.read_bytes() for p in shards()] == [p.read_bytes() for p in shards("from-file")]
    assert_same(found, table) if not seed % 3 else None


@each_format
def test_arrays_of_one_shape_become_tensors(format):
    images = np.arange(240, dtype="u1").reshape(20, 3, 4)
    expected = pa.table({"image": tensor(images), "label": range(20)})
    rows = [{"image": image, "label": number} for number, image in enumerate(images)]
    for given in ({"image": images, "label": range(20)}, iter(rows), pd.DataFrame(rows)):
        assert_same(converted(given, format=format), expected)


def test_other_libraries(caplog):
    assert converted(duckdb.sql("select range as n from range(3)")).to_pydict() == {"n": [0, 1, 2]}
    frame = pd.DataFrame({0: [1.5, np.nan], "s": ["a", np.nan], "c": pd.Categorical(["x", "y"])})
    frame.index = pd.Index([7, 9], name="id")
    expected = {"id": [7, 9], "0": [1.5, None], "s": ["a", None], "c": ["x", "y"]}
    assert converted(frame).to_pydict() == expected
    assert not caplog.text


def test_an_index_is_kept_unless_it_numbers_the_rows(caplog):
    frame = pd.DataFrame({"a": [1, 2], "k": [5, 6]})
    assert converted(frame.set_axis(["x", "y"]))["index"].to_pylist() == ["x", "y"]
    assert converted(frame.set_index("k", append=True)).column_names == ["level_0", "k", "a"]
    assert converted(frame.set_index("k", drop=False)).column_names == ["a", "k"]
    assert converted(frame.rename_axis("k")).to_pydict() == {"k_2": [0, 1], **frame.to_dict("list")}
    assert converted(pa.Table.from_pandas(frame[1:].rename_axis("n")))["n"].to_pylist() == [1]
    assert converted(frame[::-1]).column_names == ["a", "k"] and "row numbers" in caplog.text


def test_periods_and_ordered_categories_in_a_frame():
    sizes = pd.Categorical(["m", "s"], ["s", "m"], ordered=True)
    frame = pd.DataFrame({"size": sizes}, pd.period_range("2024Q2", periods=2, freq="Q"))
    with refused("'size'.*'s' < 'm'.*--allow raw-values"):
        converted(frame)
    expected = {"index": [date(2024, 4, 1), date(2024, 7, 1)], "size": ["m", "s"]}
    assert converted(frame, allow="raw-values").to_pydict() == expected


@needs_recent_pyarrow
def test_categories_of_intervals_and_of_periods():
    quarters = pd.Categorical(pd.period_range("2024Q2", periods=2, freq="Q"))
    frame = pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 9]), "q": quarters})
    bins = [{"left": 0, "right": 2}, {"left": 2, "right": 9}]
    assert converted(frame).to_pydict() == {"bin": bins, "q": [date(2024, 4, 1), date(2024, 7, 1)]}


@each_format
def test_images_keep_their_file_or_their_pixels(format):
    original = picture("a.jpg", 90)
    changed, depth = Image.open("a.jpg"), Image.fromarray(np.full((2, 2), 0.1, "float32"))
    changed.putpixel((0, 0), (1, 2, 3))
    rows = [{"image": image} for image in (None, Image.open("a.jpg"), changed, depth)]
    missing, same, *others = converted(rows, format=format)["image"].to_pylist()
    assert (missing, same) == (None, original)
    for data, image in zip(others, (changed, depth), strict=True):
        assert np.array_equal(Image.open(io.BytesIO(data)), image)
    assert manifest()["media"] == {"image": {"kind": "image"}}


def test_paths_in_rows_are_text_that_can_be_embedded():
    rows = [{"file": Path(file("in/a.bin", b"data"))}]
    assert converted(rows).to_pydict() == {"file": ["in/a.bin"]}
    assert converted(rows, embed="file").to_pydict() == {"file": [b"data"]}
    rows = [{"file": rows[0]["file"].absolute()}]
    assert converted(rows, embed="file").to_pydict() == {"file": [b"data"]}


@pytest.mark.slow
def test_tensors_and_datasets_of_torch():
    import torch
    from torch.utils import data

    x, y = torch.arange(6.0, requires_grad=True).reshape(3, 2).bfloat16(), torch.arange(3)
    expected = pa.table({"x": tensor(np.arange(6, dtype="f4").reshape(3, 2)), "y": range(3)})

    class Endless(data.Dataset):
        classes, target_transform = ["a", "b", "c"], None

        def __len__(self):
            return 3

        def __getitem__(self, row):
            return x[row % 3], row % 3

    class Streamed(data.IterableDataset):
        def __iter__(self):
            return map(namedtuple("Row", "x y"), x, y)

    for given in ({"x": x, "y": y}, Streamed()):
        assert_same(converted(given), expected)
    pairs = data.TensorDataset(x, y)
    for given in (pairs, data.DataLoader(pairs, batch_size=2), Endless()):
        assert_same(converted(given, rename={"column_1": "x", "column_2": "y"}), expected)
    assert shardtool.open("out").classes == {"y": ["a", "b", "c"]}
    assert len(converted(Streamed(), limit=2)) == 2


@pytest.mark.slow
def test_datasets_of_hugging_face():
    import datasets

    files = [picture(f"{n}.png", n) for n in range(20)]
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["even", "odd"]),
        "grid": datasets.Array2D((1, 2), "int8"),
    }
    rows = [{"image": f"{n}.png", "label": n % 2, "grid": [[n, 0]]} for n in range(20)]
    whole = datasets.Dataset.from_list(rows, datasets.Features(features))
    order = list(range(19, 0, -1))
    for given in (whole.select(order), whole.select(order).to_iterable_dataset()):
        assert [each["bytes"] for each in converted(given)["image"].to_pylist()] == files[:0:-1]
        assert shardtool.open("out")[0]["grid"].tolist() == [[19, 0]]
        assert shardtool.open("out").classes == {"label": ["even", "odd"]}
        assert manifest()["media"]["image"]["kind"] == "image"
    doubled = whole.with_transform(lambda rows: {"n": [2 * n for n in rows["label"]]})
    assert converted(doubled, limit=2).to_pydict() == {"n": [0, 2]}
    converted(datasets.DatasetDict(train=whole.select([1, 2]), test=whole.select([3])))
    assert by_split("label") == {"train": [1, 0], "test": [1]}


def test_a_dict_of_tables_is_a_dataset_with_splits():
    given = {"train": pd.DataFrame({"id": [1, 2]}), "extra": pa.table({"id": [3.5]})}
    converted(given)
    assert by_split() == {"train": [1, 2], "extra": [3.5]}
    with refused("has the splits"):
        shardtool.convert(shardtool.open("out"), "again")
    assert converted(given, merge_splits=True)["id"].to_pylist() == [1, 2, 3.5]
    assert not manifest().get("splits")


@pytest.mark.parametrize(
    "given, expected",
    [
        ([None, 1, 2.5], [None, 1.0, 2.5]),
        ([np.int8(1), np.uint8(200)], [1, 200]),
        ([-1, 2**64 - 1], [Decimal(-1), Decimal(2**64 - 1)]),
        (
            [date(2024, 1, 2), datetime(2024, 1, 2, 3)],
            [datetime(2024, 1, 2), datetime(2024, 1, 2, 3)],
        ),
        ([[], [None], (1, 2)], [[], [None], [1, 2]]),
        ([{"a": 1}, None, {"b": "x"}], [{"a": 1, "b": None}, None, {"a": None, "b": "x"}]),
        ([np.ones((1, 2), "i1"), None, np.zeros((2, 1), "i1")], [[[1, 1]], None, [[0], [0]]]),
        ([np.arange(2), [0.5], np.arange(0)], [[0, 1], [0.5], []]),
        ([{"v": [np.ones(1)]}, {"v": [np.ones(2)]}], [{"v": [[1]]}, {"v": [[1, 1]]}]),
        ([np.ma.masked_array([1, 2], [0, 1])], [[1, None]]),
        (
            [pd.Timedelta(1000), pd.NaT, pd.Timedelta(1)],
            [pd.Timedelta(1000), None, pd.Timedelta(1)],
        ),
        ([pd.NA, pd.Period("2024-03")], [None, date(2024, 3, 1)]),
        ([uuid.UUID(int=5)], [uuid.UUID(int=5)]),
        ([pd.Timestamp(1000), pd.Timestamp(1)], [pd.Timestamp(1000), pd.Timestamp(1)]),
    ],
)
def test_unlike_values_are_united(given, expected, batching):
    assert converted({"v": value} for value in given)["v"].to_pylist() == expected


@pytest.mark.parametrize(
    "given, message",
    [
        ([1, 2, "3"], "int64 and string do not mix|string and int64"),
        ([1, 2, True], "do not mix"),
        ([0.5, 1, 2**60 + 1], "1152921504606846977"),
        ([datetime(2024, 1, 1), None, datetime(2024, 1, 1, tzinfo=UTC)], "do not mix"),
        ([[1], [2], [{1}]], "a set cannot be stored"),
        ([1, 2, 2**64], "too large"),
    ],
)
def test_a_value_that_does_not_fit_is_named(given, message, batching):
    with refused(f"row 3, column 'v'.*({message})"):
        converted({"v": value} for value in given)
    assert not Path("out").exists()


def test_missing_keys_are_null(batching, caplog):
    rows = [{"a": 1}, {"b": "x", "a": 2}, {"b": "y"}]
    assert converted(rows).to_pydict() == {"a": [1, 2, None], "b": [None, "x", "y"]}
    assert "only some rows have" in caplog.text


def test_a_buffer_that_the_caller_reuses():
    def rows():
        row = {"array": np.zeros(2), "list": [[0]], "bytes": bytearray(1)}
        for number in range(3):
            row["array"][:] = row["list"][0][0] = row["bytes"][0] = number
            yield row

    expected = {"array": [[n, n] for n in range(3)], "list": [[[n]] for n in range(3)]}
    assert converted(rows()).to_pydict() == expected | {"bytes": [b"\0", b"\1", b"\2"]}


@pytest.mark.parametrize("error", [ValueError("mine"), KeyboardInterrupt()])
def test_the_caller_s_exception_reaches_the_caller_and_publishes_nothing(error):
    def failing(item):
        yield item
        raise error

    converted(mixed(5))
    before, batch = contents("out"), mixed(3).to_batches()[0]
    reader = pa.RecordBatchReader.from_batches(batch.schema, failing(batch))
    for given in (failing({"a": 1}), failing(batch), reader):
        with pytest.raises(type(error)):
            converted(given)
    with pytest.raises(type(error)), shardtool.Writer("out", overwrite=True) as writer:
        writer.write({"a": 1})
        raise error
    assert contents("out") == before


def test_a_writer_takes_rows_and_batches():
    with shardtool.Writer("out", num_shards=2, drop="junk", cast={"n": "int8"}) as writer:
        writer.write({"n": 0, "junk": object()})
        writer.write_batch({"n": np.array([1, 2])})
        writer.write_batch(pa.table({"n": [3]}))
        writer.write({"n": 4})
        assert not shards()
    assert pq.read_table("out") == pa.table({"n": pa.array(range(5), "int8")})
    assert writer.close()["rows"] == 5
    with refused("closed"):
        writer.write({"n": 5})


def test_a_writer_that_has_failed_publishes_nothing():
    with refused("has failed"), shardtool.Writer("out") as writer:
        writer.write({"a": 1})
        with refused("must be a dict"):
            writer.write([2])
    assert not Path("out").exists()


def test_such_a_job_is_never_up_to_date():
    shardtool.convert({"a": [1]}, "out")
    with refused("--overwrite"):
        shardtool.Writer("out")
    assert converted({"a": [2]}).to_pydict() == {"a": [2]}


def test_a_limit_ends_an_endless_generator():
    rows = ({"n": number} for number in itertools.count())
    assert converted(rows, limit=3).to_pydict() == {"n": [0, 1, 2]}


def test_paths_are_still_paths():
    file("a.csv", "a\n1\n")
    for given in (Path().glob("*.csv"), np.array(["a.csv"]), pd.Series(["a.csv"])):
        assert converted(given).to_pydict() == {"a": [1]}
    assert columns("out") == {"a": [1]}


@pytest.mark.parametrize(
    "given, options, message",
    [
        ({"a": [1], "b": [1, 2]}, {}, r"a \(1\).*b \(2\)"),
        ({"a": 1}, {}, "not an array or a list"),
        ({"a": []}, {}, "no rows"),
        (3, {}, "no path, table or iterable"),
        ({"a": [1]}, {"delimiter": ";"}, "for reading files"),
        ({"a": [1]}, {"engine": "ray"}, "on this machine"),
    ],
)
def test_wrong_calls(given, options, message):
    with refused(message):
        converted(given, **options)


def test_to_s3(bucket):
    shardtool.convert(({"n": n} for n in range(9)), bucket / "out", split={"a": 0.5, "b": 0.5})
    assert sorted(columns(bucket / "out")["n"]) == list(range(9))


def test_a_polars_frame_with_categories():
    import polars as pl

    given = {"text": ["a", None], "kind": ["u", "v"], "items": [[1], [2, 3]]}
    frame = pl.DataFrame(given, schema_overrides={"kind": pl.Categorical})
    assert converted(frame).to_pydict() == converted(frame.iter_slices(1)).to_pydict() == given


def test_a_table_with_no_rows_keeps_its_columns():
    table = pa.table({"a": pa.array([], pa.int64()), "b": pa.array([], pa.string())})
    shardtool.convert(table, "out", steps=["where a > 1"], allow_empty=True)
    assert shardtool.open("out").schema.equals(table.schema)
