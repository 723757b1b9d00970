import os
import pickle
import shutil
from datetime import date, datetime
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tables
from helpers import columns, converted, each_format, read, refused, run

import shardtool
from shardtool._sources.hdf5.chunks import chunk_reader
from shardtool._sources.hdf5.files import Opened
from shardtool._sources.hdf5.lengths import row_bytes


@pytest.fixture
def h5():
    with h5py.File("a.h5", "w") as opened:
        yield opened


def tensors(table, name):
    return table[name].combine_chunks().to_numpy_ndarray()


@each_format
def test_datasets_are_columns_and_further_axes_tensors(h5, format):
    images = np.random.default_rng(0).integers(0, 255, (50, 4, 3), "uint8")
    h5.create_dataset("images", data=images, chunks=(7, 2, 3), compression="lzf")
    h5.create_dataset("meta/label", data=np.arange(50, dtype=">i4"), **hdf5plugin.Zstd())
    h5["version"] = 3
    h5.close()
    shardtool.convert("a.h5", "out", num_shards=4, format=format)
    table = read("out")
    assert table.schema.types == [pa.fixed_shape_tensor(pa.uint8(), [4, 3]), pa.int32()]
    assert (tensors(table, "images") == images).all() and table["meta/label"].to_pylist() == list(
        range(50)
    )


def test_types(h5):
    h5["text"] = np.array(["é", ""], h5py.string_dtype())
    h5["fixed"] = np.array([b"a\0b", b"c"], "S4")
    h5["hash"] = np.array([b"\xff\xfe", b"\x01\x02"], "S2")
    h5["grid"] = np.array([[b"a", b"b"], [b"c", b"d"]])
    h5.create_dataset("ragged", (2,), h5py.vlen_dtype("int16"))[0] = [1, 2, 3]
    h5["colour"] = np.array([42, 0], h5py.enum_dtype({"red": 0, "blue": 42}, "i1"))
    h5["flag"] = [True, False]
    h5["z"] = [1 + 2j, 3j]
    h5["t"] = np.array(
        [(1, (0.5, 1.5), (b"x",)), (2, (2, 3), (b"y",))],
        [("n", ">i2"), ("v", "f4", 2), ("s", [("w", "S1")])],
    )
    h5.close()
    assert columns("a.h5") == {
        "colour": ["blue", "red"],
        "fixed": ["a\0b", "c"],
        "flag": [True, False],
        "grid": [["a", "b"], ["c", "d"]],
        "hash": [b"\xff\xfe", b"\x01\x02"],
        "ragged": [[1, 2, 3], []],
        "t/n": [1, 2],
        "t/v": [[0.5, 1.5], [2, 3]],
        "t/s": [{"w": "x"}, {"w": "y"}],
        "text": ["é", ""],
        "z": [{"real": 1, "imag": 2}, {"real": 0, "imag": 3}],
    }
    assert list(columns("a.h5", hdf5_group="t")) == ["n", "v", "s"]


def test_datasets_of_different_lengths_are_never_cut(h5):
    h5["big/x"], h5["big/y"], h5["small/x"] = [1, 2, 3], [4, 5, 6], [7]
    h5.close()
    with refused(r"(?s)3 rows: 'big/x', 'big/y'.*1 row: 'small/x'.*--hdf5-group.*'/big'"):
        read("a.h5")
    assert columns("a.h5", hdf5_group="big") == {"x": [1, 2, 3], "y": [4, 5, 6]}
    assert columns("a.h5", columns="small/*") == {"small/x": [7]}
    with refused("'/valid' does not exist"):
        read("a.h5", hdf5_group="valid")


def test_links_and_virtual_datasets(h5):
    with h5py.File("other.h5", "w") as other:
        other["x"] = [7, 8]
    h5["x"] = [1, 2]
    h5["soft"], h5["far"], h5["g/up"] = (
        h5py.SoftLink("/x"),
        h5py.ExternalLink("other.h5", "x"),
        h5py.SoftLink("/"),
    )
    layout = h5py.VirtualLayout((2,), "int64")
    layout[:] = h5py.VirtualSource("other.h5", "x", (2,))
    h5.create_virtual_dataset("virtual", layout)
    h5.close()
    assert columns("a.h5") == {"far": [7, 8], "soft": [1, 2], "virtual": [7, 8], "x": [1, 2]}
    os.remove("other.h5")
    with refused("'x' in 'other.h5' is missing, and would read as zeros"):
        read("a.h5", columns="virtual")
    with refused("links to 'x' in 'other.h5', which is missing"):
        read("a.h5", columns="far")


def test_matlab():
    matrix = np.arange(6.0).reshape(3, 2)
    with h5py.File("a.mat", "w", userblock_size=512) as h5:
        for name, kind, value in [
            ("m", "double", matrix),
            ("row", "double", np.array([[1.0, 2, 3]])),
            ("ok", "logical", np.array([[1], [0], [1]], "uint8")),
            (
                "names",
                "char",
                np.array([list(map(ord, word)) for word in ("ab", "cé", "ef")], "uint16"),
            ),
        ]:
            h5[name] = value.T
            h5[name].attrs["MATLAB_class"] = np.bytes_(kind)
    assert columns("a.mat") == {
        "m": matrix.tolist(),
        "names": ["ab", "cé", "ef"],
        "ok": [True, False, True],
        "row": [1, 2, 3],
    }


def test_netcdf(h5, caplog):
    h5["time"], h5["depth"], h5["empty"] = [10, 20], [1, 2, 3], np.zeros(9, "f4")
    h5["heat"] = np.array([[2, 4, -1], [6, 8, 10]], "i2")
    h5["heat"].attrs.update(scale_factor=0.5, add_offset=100.0, _FillValue=np.int16(-1))
    h5["empty"].make_scale("This is a netCDF dimension but not a netCDF variable.")
    for axis, name in enumerate(["time", "depth"]):
        h5[name].make_scale(name)
        h5["heat"].dims[axis].attach_scale(h5[name])
    h5.close()
    expected = "{'heat': [[101.0, 102.0, nan], [103.0, 104.0, 105.0]], 'time': [10, 20]}"
    assert repr(columns("a.h5")) == repr(columns("a.h5", hdf5_unpack=True)) == expected
    assert "a setting: 'depth'" in caplog.text
    shutil.copy("a.h5", "b.h5")
    with h5py.File("b.h5", "a") as other:
        other["depth"][2] = 9
    assert columns("*.h5")["depth"] == [[1, 2, 3]] * 2 + [[1, 2, 9]] * 2


def netcdf(name, **variables):
    with h5py.File(name, "w") as h5:
        h5.attrs["_NCProperties"] = "version=2"
        for key, (values, attributes) in variables.items():
            h5[key] = values
            h5[key].attrs.update(attributes)
    return name


def test_each_netcdf_file_is_unpacked_by_its_own_attributes():
    for name, offset, fill in (("1.nc", 10.0, 5), ("2.nc", 20.0, 7)):
        netcdf(
            name,
            heat=(np.int16([2, -2]), {"scale_factor": 0.5, "add_offset": offset}),
            kind=(np.int8([5, 7]), {"_FillValue": np.int8(fill)}),
            count=(np.int8([-1, -2]), {"_Unsigned": "true", "missing_value": 255}),
            rain=(np.float32([1e20, 1]), {"missing_value": 1e20}),
            unwritten=(np.float32([9.969209968386869e36, 1]), {}),
        )
    found = converted("*.nc").to_pydict()
    assert found["heat"] == [11, 9, 21, 19] and found["kind"] == [None, 7, 5, None]
    assert found["count"] == [None, 254] * 2
    assert repr(found["rain"]) == repr(found["unwritten"]) == "[nan, 1.0, nan, 1.0]"
    assert repr(columns("1.nc", hdf5_unpack=True)["kind"]) == "[nan, 7.0]"


@pytest.mark.parametrize(
    "units, number, expected",
    [
        ("days since 2000-01-01", 1.5, datetime(2000, 1, 2, 12)),
        ("hours since 1900-01-01 00:00:00.0", 1086960, datetime(2024, 1, 1)),
        ("seconds since 1992-10-8 15:15:42.5 -6:00", 1, datetime(1992, 10, 8, 21, 15, 43, 500000)),
        ("Minutes since 2020-01-01T00:00:00Z", -1, datetime(2019, 12, 31, 23, 59)),
        ("hours since 1-1-1 00:00:0.0", 17067072.0, datetime(1948, 1, 1)),
        ("months since 2000-01-01", 3, 3),
    ],
)
def test_netcdf_times(units, number, expected):
    netcdf("a.nc", time=([number, -9], {"units": units, "_FillValue": -9}))
    assert columns("a.nc") == {"time": [expected, None]}


def test_netcdf_files_in_different_units_are_not_mixed():
    for year in (2000, 2010):
        netcdf(f"{year}.nc", time=([1], {"units": f"days since {year}-1-1", "calendar": "360_day"}))
    with refused("'time' has the units 'days since 2000-1-1' in 2000.nc.*--allow raw-values"):
        read("*.nc")
    assert columns("*.nc", allow="raw-values") == {"time": [1, 1]}


@pytest.mark.parametrize("format", ["fixed", "table"])
@pytest.mark.parametrize("frequency", ["Y-JUN", "Q-FEB", "M", "W-WED", "D", "h"])
def test_pandas_periods(format, frequency):
    periods = pd.period_range("2024-01-01", periods=2, freq=frequency)
    pd.DataFrame({"a": [1, 2]}, periods).to_hdf("a.h5", key="k", format=format)
    assert list(map(pd.Timestamp, columns("a.h5")["index"])) == list(periods.start_time)


def test_what_a_pandas_table_says_in_a_pickle():
    times = pd.date_range("2024-01-01 00:00:00.000000001", periods=2, tz="Europe/Paris")
    sizes = pd.Categorical(["m", "s"], ["s", "m"], ordered=True)
    frame = pd.DataFrame({"naive": times.tz_localize(None), "zoned": times, "size": sizes}, times)
    frame.to_hdf("a.h5", key="k", format="table", data_columns=True)
    with refused("'size'.*'s' < 'm'.*--allow raw-values"):
        read("a.h5")
    found = converted("a.h5", drop="size")
    assert found["index"].chunk(0) == found["zoned"].chunk(0) == pa.array(times)
    assert found["naive"].chunk(0) == pa.array(frame["naive"])


@pytest.mark.parametrize(
    "storage",
    [{}, {"chunks": (7, 1)}, {"chunks": (9, 2), "compression": "gzip", "shuffle": True}],
)
def test_variable_lengths_are_known_before_the_values_are_read(storage):
    sizes = np.random.default_rng(0).integers(0, 5000, (30, 2))
    fields = [("n", "i1"), ("text", h5py.string_dtype()), ("items", h5py.vlen_dtype("i4"))]
    with h5py.File("a.h5", "w", userblock_size=512) as h5:
        dataset = h5.create_dataset("x", sizes.shape, fields, **storage)
        for place, size in np.ndenumerate(sizes):
            dataset[place] = (1, "a" * size, np.zeros(2 * size + 1, "i4"))
    with open("a.h5", "rb") as raw:
        for source in ("a.h5", raw):
            with Opened(source) as h5:
                told = np.concatenate(list(row_bytes(h5, h5["x"], 3, 29)))
            (overhead,) = set(told - 9 * sizes[3:29].sum(axis=1))
            assert 0 < overhead < 500
    assert [list(map(len, row)) for row in columns("a.h5")["text"]] == sizes.tolist()


def test_variable_lengths_that_cannot_be_told(h5):
    h5["words"] = words = ["a", "", "bc"]
    layout = h5py.VirtualLayout((3,), h5py.string_dtype())
    layout[:] = h5py.VirtualSource(h5["words"])
    h5.create_virtual_dataset("virtual", layout)
    h5.create_dataset("unwritten", (3,), h5py.string_dtype())
    h5.close()
    assert columns("a.h5") == {"unwritten": [""] * 3, "virtual": words, "words": words}


@pytest.mark.parametrize(
    "options", [{"format": "fixed"}, {"format": "table", "data_columns": True}]
)
def test_pandas_stores(options):
    frame = pd.DataFrame(
        {
            "b": [0.5, 1.5],
            "a": [1, 2],
            "c": [2.5, 3.5],
            "ok": [True, False],
            "when": pd.to_datetime(["2024-01-02", None]),
        }
    )
    if options["format"] == "table":
        frame["kind"], frame["text"] = pd.Categorical(["y", None]), ["é", "b"]
    frame.to_hdf("a.h5", key="frame", **options)
    assert columns("a.h5") == {"index": [0, 1], **pa.table(frame).to_pydict()}


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_a_pickle_is_never_run():
    pd.DataFrame({"n": [1], "object": [Trap()]}).to_hdf("a.h5", key="frame")
    with h5py.File("a.h5", "a") as h5:
        h5["frame/axis1"].attrs["name"] = np.bytes_(pickle.dumps(Trap(), 0))
    with refused("cannot read 'object': pandas pickled it.*--drop"):
        read("a.h5")
    shardtool.convert("a.h5", "out", drop="object")
    assert columns("out") == {"index": [0], "n": [1]} and not Path("sprung").exists()


def test_an_absurd_row_is_refused_without_being_read(h5):
    h5.create_dataset("x", (2, 10**6, 10**6), "f8", chunks=(1, 10, 10))
    h5.close()
    with refused("the limit for a row is 1.0 GB"):
        read("a.h5")


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [(30_000, 1, 1), (9000, 7, 13)])
def test_chunks_across_the_rows_are_each_read_once(h5, chunks, monkeypatch):
    values = np.random.default_rng(0).integers(0, 99, (30_000, 20, 30), "int32")
    h5.create_dataset("x", data=values, chunks=chunks, compression="lzf", fletcher32=True)
    h5.close()
    touched, original = [], h5py.Dataset.__getitem__

    def counting(dataset, box):
        found = original(dataset, box)
        if found.size:
            inside = tuple(
                slice(*s.indices(n)[:2]) for s, n in zip(box, dataset.shape, strict=True)
            )
            touched.extend(
                tuple(s.start // c for s, c in zip(chunk, chunks, strict=True))
                for chunk in dataset.iter_chunks(inside)
            )
        return found

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counting)
    shardtool.convert("a.h5", "out", format="webdataset", num_shards=3, max_memory="210MB")
    assert len(touched) == len(set(touched)) > 1
    assert (tensors(read("out"), "x") == values).all()


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
@pytest.mark.parametrize(
    "dtype, shuffle", [(">i2", True), ("f8", True), ("f4", False), ("?", False)]
)
@pytest.mark.slow
def test_our_own_chunk_reader_agrees_with_hdf5(h5, compression, dtype, shuffle):
    random, options = np.random.default_rng(0), {"compression": compression, "shuffle": shuffle}
    dataset = h5.create_dataset(
        "x", (230, 90, 70), dtype, chunks=(20, 50, 40), fillvalue=1, **options
    )
    dataset[:100] = random.integers(0, 3, (100, 90, 70)).astype(dtype)
    dataset[200:] = random.integers(-(2**15), 2**15, (30, 90, 70)).astype(dtype)  # will not shrink
    expected = dataset[()]
    assert chunk_reader(dataset)
    h5.close()
    shardtool.convert("a.h5", "out", format="webdataset", num_shards=3)
    assert (np.stack([row["x"] for row in shardtool.open("out")]) == expected).all()
    assert (shardtool.open("a.h5")[219]["x"] == expected[219]).all()


def test_big_endian_arrays_of_varying_length(h5):
    h5.create_dataset("v", (1,), h5py.vlen_dtype(np.dtype(">i4")))[0] = np.array([1, 2], ">i4")
    h5.close()
    assert columns("a.h5") == {"v": [[1, 2]]}


def test_what_pandas_stores_as_codes():
    days = [date(2020, 1, 1), date(2020, 1, 2)]
    for index in (days, pd.CategoricalIndex(["y", "x"])):
        pd.DataFrame({"a": [1, 2]}, index).to_hdf("a.h5", key="k", mode="w")
        assert columns("a.h5")["index"] == list(index)
    pd.DataFrame({"s": ["a", None]}).to_hdf("b.h5", key="k", format="table", data_columns=True)
    assert columns("b.h5")["s"] == ["a", None]
    pd.DataFrame({"a": [1, 2] * 500}).to_hdf("c.h5", key="k", complib="blosc", complevel=5)
    assert run("cat", "c.h5", "-n", 1).stdout == '{"index":0,"a":1}\n'


@pytest.mark.parametrize("seed", range(10))
def test_long_runs_in_lzf_chunks(h5, seed):
    random = np.random.default_rng(seed)
    parts = [
        random.bytes(random.integers(1, 4)) * random.choice([1, 9, 9000, 70_000]) for _ in range(30)
    ]
    values = np.frombuffer(b"".join(parts) + bytes(40_000), "uint8")[None]
    h5.create_dataset("x", data=values, chunks=values.shape, compression="lzf")
    h5.close()
    assert (shardtool.open("a.h5")[0]["x"] == values[0]).all()


def test_unpacking_knows_the_default_fill_and_never_rounds():
    with h5py.File("a.h5", "w") as h5:
        h5["q"] = np.array([1.5, 9.969209968386869e36], "f4")
        h5["n"] = [2**53 + 1, -1]
        h5["n"].attrs["_FillValue"] = -1
    found = read("a.h5", columns="q", hdf5_unpack=True)
    assert repr(found["q"].to_pylist()) == "[1.5, nan]" and found["q"].type == pa.float32()
    with refused("'n'.*would round"):
        read("a.h5", hdf5_unpack=True)


def test_pytables_strings_of_any_length():
    with tables.open_file("a.h5", "w") as h5:
        for name, atom, values in (
            ("bytes", tables.VLStringAtom(), [b"ab", b""]),
            ("text", tables.VLUnicodeAtom(), ["é🙂", "x"]),
        ):
            array = h5.create_vlarray("/", name, atom)
            for value in values:
                array.append(value)
    assert columns("a.h5") == {"bytes": ["ab", ""], "text": ["é🙂", "x"]}


def test_an_array_of_one_value_beside_rows_is_a_setting(caplog):
    with h5py.File("a.h5", "w") as h5:
        h5["counts"], h5["step"] = [4, 5, 6], [0.1]
    assert columns("a.h5") == {"counts": [4, 5, 6]} and "a setting: 'step'" in caplog.text
    assert columns("a.h5", columns="step") == {"step": [0.1]}
    assert columns("a.h5", columns="counts,step") == {"counts": [4, 5, 6], "step": [0.1] * 3}


def test_a_pandas_category_that_is_all_null():
    frame = pd.DataFrame({"n": [1, 2], "kind": pd.Categorical([None, None])})
    frame.to_hdf("a.h5", key="frame", format="table", data_columns=True)
    assert columns("a.h5") == {"index": [0, 1], "n": [1, 2], "kind": [None, None]}


def test_a_setting_becomes_a_column_once_an_append_changes_it():
    for number, label in enumerate((5, 5, 6, 6)):
        with h5py.File(f"{number}.h5", "w") as h5:
            h5["x"], h5["label"] = [number, number], label
        shardtool.convert(f"{number}.h5", "out", append=number > 0)
        assert ("label" in read("out").column_names) == (number > 1)
    assert columns("out")["label"] == [None] * 4 + [6] * 4
    assert converted("0.h5", columns="*,label")["label"].to_pylist() == [5, 5]


def test_pandas_booleans_in_both_kinds_of_store():
    frame = pd.DataFrame({"n": [1, 2, 3], "b": [True, False, True], "c": [False, False, True]})
    frame.to_hdf("fixed.h5", key="k")
    frame.to_hdf("table.h5", key="k", format="table", data_columns=True)
    for name in ("fixed.h5", "table.h5"):
        found = read(name).to_pydict()
        assert [list(map(bool, found[c])) for c in "bc"] == [list(frame.b), list(frame.c)]
