"""The card never stops a column from loading in the real datasets library."""

import numpy as np
import pyarrow as pa
import pytest
import stock
from helpers import converted, spelled, tensor
from kinds import COLUMNS, ROWS, column, expected, plain, png
from random_tables import random_table

import shardtool
from shardtool._core.arrow.schema import walk

pytestmark = pytest.mark.slow
GRID = pa.list_(pa.list_(pa.int32(), 2), 2)
WITH_NULLS = {
    "null_grid": column([[[1, 2], [3, 4]], None], GRID),
    "null_in_grid": column([[[1, None], [3, 4]], [None, [5, 6]]], GRID),
    "null_tensor": tensor(np.ones((ROWS, 2, 2), "int8")).take([0, None, 2, 3, 4, None]),
    "all_null": pa.nulls(ROWS),
}


def loaded():
    return stock.loaded_by_hugging_face("out")["train"]


@pytest.mark.parametrize("reader", [None, "huggingface"])
def test_every_kind_of_column(reader):
    shardtool.convert(pa.table(COLUMNS | WITH_NULLS), "out", for_=reader)
    found = {name: plain(values) for name, values in loaded()[:].items()}
    wanted = {name: expected(name) for name in COLUMNS}
    wanted |= {name: values.to_pylist() for name, values in WITH_NULLS.items()}
    wanted["uuid"] = [each.bytes for each in wanted["uuid"]]
    if reader:
        wanted["null_tensor"] = [row and [row[:2], row[2:]] for row in wanted["null_tensor"]]
    else:
        wanted["matrix"] = np.reshape(wanted["matrix"], (ROWS, -1)).tolist()
        wanted["map"] = plain(COLUMNS["map"].to_pylist())
    assert found == wanted


def test_maps_at_any_depth():
    numbers = pa.map_(pa.int64(), pa.list_(pa.uint64()))
    texts = pa.map_(pa.string(), pa.string())
    table = {
        "numbers": pa.array([[(-(2**63), [2**64 - 1, None])], [], None], numbers),
        "inner": pa.array([[[('"é\0🙂/', None)]], None, [None]], pa.list_(texts)),
    }
    shardtool.convert(pa.table(table), "out")
    assert loaded()[:] == {name: plain(values.to_pylist()) for name, values in table.items()}


def test_a_map_of_floats_is_never_rounded(caplog):
    table = pa.table({"v": pa.array([[("k", 1e-13 / 3)]], pa.map_(pa.string(), pa.float64()))})
    converted(table)
    assert "cannot load such maps as those of 'v'. --for huggingface" in caplog.text
    converted(table, for_="huggingface")
    assert stock.huggingface("out") == [[{"key": "k", "value": 1e-13 / 3}]]


@pytest.mark.parametrize("seed", range(6))
def test_random_columns(seed):
    table = random_table(seed, rows=12)
    stored = converted(table, for_="huggingface")
    found = loaded().data.table
    for field in stored.schema:
        assert not any(map(pa.types.is_map, walk(field.type)))
        assert spelled(found[field.name]) == spelled(stored[field.name]), field


def test_members_of_a_tar_that_come_late_or_seldom():
    table = {
        "id": range(7),
        "note": [None] * 6 + ["late"],
        "caption": ["a", None] * 3 + ["b"],
        "blob": [None] * 6 + [b"x"],
        "grid": tensor(np.arange(28.0).reshape(7, 2, 2)).take([None] * 6 + [6]),
    }
    converted(table, format="webdataset", member="caption=txt", num_shards=1)
    rows = loaded()[:]
    assert rows["json"][5:] == [{"id": 5, "note": None}, {"id": 6, "note": "late"}]
    assert rows["txt"] == table["caption"] and rows["blob.bin"] == table["blob"]
    assert rows["grid.npy"] == [None] * 6 + [[[24, 25], [26, 27]]]


def test_a_tar_with_a_png_among_jpegs_and_an_appended_column():
    shardtool.convert({"v": [b"\xff\xd8\xff"] * 6}, "out", format="webdataset", append=True)
    shardtool.convert({"v": [png(7)], "late": [1]}, "out", format="webdataset", append=True)
    found = loaded()
    assert found[6]["v.png"].getpixel((0, 0)) == (7, 0, 0) and found[6]["json"] == {"late": 1}
    assert found.data["v.jpg"][0]["bytes"].as_py() == b"\xff\xd8\xff"


def test_a_tar_whose_row_is_all_nulls():
    converted({"v": [None, b"x"]}, format="webdataset")
    assert loaded()["v.bin"][:] == [None, b"x"]
