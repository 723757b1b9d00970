import gzip
import io
import json

import pyarrow as pa
import pytest
from helpers import assert_same, by_split, columns, converted, file, mixed, read, refused, run
from random_tables import damaged, random_table

import shardtool
from shardtool._core.runtime.context import Context


def written(table, new=pa.ipc.new_stream, rows=None, **options):
    with new(
        sink := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


@pytest.mark.parametrize("seed", range(48))
def test_any_table_in_any_wrapping(seed, monkeypatch):
    table = random_table(seed, rows=60)
    if seed % 4 < 2:  # so that every batch counts as too large to be held
        monkeypatch.setattr(Context, "batch_bytes", 1500)
        monkeypatch.setattr(Context, "worst_batch_bytes", 0)
    new, codec = (pa.ipc.new_stream, pa.ipc.new_file)[seed % 2], (None, "lz4", "zstd")[seed % 3]
    data = written(table, new, [None, 25][seed % 5 % 2], compression=codec)
    assert_same(read(file("data", gzip.compress(data) if seed % 7 == 0 else data)), table)


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_dictionaries_and_views(new, monkeypatch):
    monkeypatch.setattr(Context, "worst_batch_bytes", 100)
    monkeypatch.setattr(Context, "batch_bytes", 1000)
    words = [None, "a", "b" * 300] * 50
    lists = pa.array([[word] for word in words], pa.list_(pa.string_view()))
    table = pa.table(
        {"d": pa.array(words).dictionary_encode(), "v": pa.array(words, "string_view"), "l": lists}
    )
    assert (
        columns(file("a.feather", written(table, new, 100, compression="lz4"))) == table.to_pydict()
    )


def test_streams_that_end_wrongly(caplog):
    data = written(mixed(100), rows=10)
    assert len(read(file("a.arrow", data[:-8]))) == 100 and "no end mark" in caplog.text
    with refused("ends in the middle"):
        read(file("a.arrow", data[:-20]))
    with refused("more follows"):
        read(file("a.arrow", data * 2))


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.slow
def test_damage_gives_valid_rows_or_an_error(new, monkeypatch):
    monkeypatch.setattr(Context, "worst_batch_bytes", 50)
    table = pa.table({"t": ["a", None, "bc"] * 9, "l": [[1], [], None] * 9})
    for bad in damaged(written(table, new, 20, compression="zstd"), 0, 150):
        try:
            read(file("a.arrow", bytes(bad)), input_format="arrow").validate(full=True)
        except shardtool.ShardtoolError as error:
            assert "a.arrow" in str(error)


@pytest.mark.slow
def test_the_commands():
    data = written(mixed(500), pa.ipc.new_file, 100)
    assert "500 rows" in run("inspect", file("a.arrow", data)).stdout
    assert run("cat", "-", "-n", 2, "--columns", "id", input=data).stdout == '{"id":0}\n{"id":1}\n'


@pytest.mark.slow
def test_save_to_disk(caplog):
    import datasets

    train, test = (
        datasets.Dataset.from_dict({"n": list(range(a, b))}) for a, b in ((0, 6), (6, 8))
    )
    datasets.DatasetDict(train=train, test=test).save_to_disk(
        "hf", num_shards={"train": 2, "test": 1}
    )
    datasets.load_from_disk("hf/train").map(lambda row: row)  # leaves a cache with the same rows
    assert columns("hf/train") == {"n": list(range(6))}
    assert len(converted("hf")) == 8 and "read as one" in caplog.text
    converted("hf", keep_splits=True)
    assert by_split("n") == {"train": list(range(6)), "test": [6, 7]}
    file("hf/test/state.json", json.dumps({"_data_files": [{"filename": "../x.arrow"}]}))
    with refused("missing, though state.json lists it"):
        read("hf/test")
