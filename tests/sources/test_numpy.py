import gzip
import io
import pickle
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import columns, each_format, file, parquet, read, refused, run

import shardtool
from shardtool._core.runtime.context import Context


def saved(values, **options):
    np.save(data := io.BytesIO(), values, **options)
    return data.getvalue()


def as_numpy(column):
    column = column.combine_chunks()
    return column.to_numpy_ndarray() if hasattr(column.type, "shape") else column.to_numpy()


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.slow
def test_any_layout_in_any_wrapping(seed, monkeypatch):
    random = np.random.default_rng(seed)
    shape = (random.choice([1, 50, 700]), *random.integers(1, 6, random.integers(4)))
    dtype = random.choice([">i2", "<u8", ">f8", "<f4", "u1"])
    values = random.integers(0, 200, shape).astype(dtype, order="CF"[seed % 2])
    monkeypatch.setattr(Context, "batch_bytes", int(random.choice([300, 10**6])))
    monkeypatch.setattr(Context, "tile_bytes", int(random.choice([500, 9000])))
    if seed % 3:
        name = (
            file("a.npy", saved(values)) if seed % 4 else file("a.gz", gzip.compress(saved(values)))
        )
    else:
        (np.savez if seed % 4 < 2 else np.savez_compressed)(name := "a.npz", data=values)
    found = as_numpy(read(name)["data"])
    assert found.dtype == values.dtype.newbyteorder("=") and np.array_equal(found, values)
    assert np.array_equal(shardtool.open(name)[-1]["data"], values[-1])
    shardtool.convert(name, "out", limit=9)
    assert np.array_equal(as_numpy(read("out")["data"]), values[:9])


@each_format
@pytest.mark.slow
def test_an_archive_gives_a_column_for_each_key(format):
    images, labels = np.arange(120, dtype="u1").reshape(10, 3, 4), np.arange(10) % 2 == 0
    np.savez_compressed("a.npz", image=images, label=labels, version=3)
    assert "a setting: 'version'" in run("convert", "a.npz", "-o", "out", "-f", format).stderr
    assert np.array_equal(as_numpy(read("out")["image"]), images)
    assert columns("out")["label"] == labels.tolist()


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_fields_text_and_times():
    kinds = [("名", ">U4"), ("raw", "S3"), ("day", "M8[D]"), ("at", ">M8[m]"), ("for", "m8[h]")]
    rows = [("a\0é", b"\0b", "2024-02-29", "2024-02-29T10:30", 2), ("", b"", "NaT", "NaT", "NaT")]
    assert columns(file("a.npy", saved(np.array(rows, kinds)))) == {
        "名": ["a\0é", ""],
        "raw": [b"\0b", b""],
        "day": [date(2024, 2, 29), None],
        "at": [datetime(2024, 2, 29, 10, 30), None],
        "for": [timedelta(hours=2), None],
    }


@pytest.mark.slow
def test_files_follow_each_other_and_standard_input_works():
    for number in (2, 10):
        file(f"in/{number}.npy", saved(np.full(2, number, "i1" if number == 2 else "i4")))
    assert columns("in") == {"data": [2, 2, 10, 10]}
    np.savez(archive := io.BytesIO(), data=[7])
    for data in (saved([7]), archive.getvalue(), gzip.compress(archive.getvalue())):
        assert run("cat", "-", input=data).stdout == '{"data":7}\n'


def test_objects_are_never_unpickled(monkeypatch):
    objects = np.array([{"a": 1}, None])
    np.savez("a.npz", x=[1, 2], o=objects)
    file("a.npy", saved(objects))
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, None)
    for name in ("a.npy", "a.npz"):
        with refused("Python objects"):
            read(name)
    assert columns("a.npz", columns="x") == {"x": [1, 2]}


def test_what_would_lose_rows_is_refused():
    data = saved(np.arange(100))
    for wrap in (bytes, gzip.compress):
        with refused("ends after"):
            read(file("cut.npy", wrap(data[:-1])))
        with refused("more follows its array"):
            read(file("twice.npy", wrap(data * 2)))
    np.savez("a.npz", x_train=np.zeros(5), x_test=np.zeros(2))
    with refused(r"x_train \(5\).*x_test \(2\).*--columns"):
        read("a.npz")
    assert len(read("a.npz", columns="*_test")) == 2
    np.savez("a.npz", x=np.full(9000, 7, "u1"))
    with refused("CRC"):
        read(
            file("bad.npz", Path("a.npz").read_bytes().replace(b"\7" * 8999, b"\7" * 8998 + b"\6"))
        )


@pytest.mark.slow
def test_zip():
    x = np.arange(3000.0).reshape(1000, 3)
    file("x.npy", saved(x))
    file("y.csv", "y\n" + "".join(f"{n}.50\n" for n in range(1000)))
    parquet("z.parquet", {"z": range(1000)}, row_group_size=70)
    options = ["--zip", "--sort-by", "z:desc", "--cast", "y=string", "--num-shards", 3]
    run("convert", "x.npy", "y.csv", "z.parquet", "-o", "out", *options)
    table = read("out")
    assert np.array_equal(as_numpy(table["x"]), x[::-1])
    assert table["y"].to_pylist() == [f"{n}.50" for n in table["z"].to_pylist()]
    assert (
        run("cat", "x.npy", "z.parquet", "--zip", "-n", 1).stdout == '{"x":[0.0,1.0,2.0],"z":0}\n'
    )
    assert read(["x.npy", "z.parquet"], zip=True, columns="z")["z"] == pa.chunked_array(
        [range(1000)]
    )


def test_zip_refuses_what_does_not_line_up():
    file("x.npy", saved([1, 2, 3]))
    with refused(r"x.npy \(3\).*y.npy \(2\)"):
        read(["x.npy", file("y.npy", saved([1, 2]))], zip=True)
    with refused("several have the column 'x'"):
        read(["x.npy", file("b/x.npy", saved([1, 2, 3]))], zip=True)
    assert "out of step" in run("cat", "x.npy", "--zip", "--skip-bad-rows", status=2).stderr


def test_inspect_and_schema():
    np.savez_compressed("a.npz", x=np.zeros((40, 2), "f4"))
    assert "40 rows" in run("inspect", "a.npz").stdout
    assert "float32" in run("schema", "a.npz").stdout


def test_on_s3(bucket):
    values = np.asfortranarray(np.arange(600).reshape(100, 6))
    import fsspec

    with fsspec.open(bucket / "x.npy", "wb", skip_instance_cache=True) as remote:
        remote.write(saved(values))
    run("convert", bucket / "x.npy", "-o", "out")
    assert np.array_equal(as_numpy(read("out")["data"]), values)


def test_a_single_value_that_differs_between_archives_is_a_column():
    for name, label in (("a.npz", "cat"), ("b.npz", "dog")):
        np.savez_compressed(name, x=[1, 2], label=label, version=3, notes={"a": 1})
    assert columns("*.npz") == {"x": [1, 2, 1, 2], "label": ["cat", "cat", "dog", "dog"]}
    assert columns("a.npz", columns="version,x") == {"version": [3, 3], "x": [1, 2]}
    with refused("'notes'.*pickle"):
        columns("a.npz", columns="notes,x")
