"""Data that an HDF5 file keeps in other files."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import columns, file, refused, run


def raw(values):
    file("in/one.bin", b"skip" + values[:5].tobytes())
    file("in/two.bin", values[5:].tobytes())
    if not os.path.exists("in/a.h5"):
        with h5py.File("in/a.h5", "w") as h5:
            parts = [("one.bin", 4, 40), ("two.bin", 0, h5py.h5f.UNLIMITED)]
            h5.create_dataset("x", (4, 2), "i8", external=parts)


def other_file(values):
    Path("in").mkdir(exist_ok=True)
    with h5py.File("in/b.h5", "w") as h5:
        h5["x"] = values.reshape(4, 2)
    return not os.path.exists("in/a.h5")


def linked(values):
    if other_file(values):
        with h5py.File("in/a.h5", "w") as h5:
            h5["x"] = h5py.ExternalLink("b.h5", "x")


def virtual(values):
    if other_file(values):
        layout = h5py.VirtualLayout((4, 2), "i8")
        layout[:] = h5py.VirtualSource("b.h5", "x", (4, 2))
        with h5py.File("in/a.h5", "w") as h5:
            h5.create_virtual_dataset("x", layout)


each_way = pytest.mark.parametrize("save", [raw, linked, virtual])
ROWS = np.arange(8).reshape(4, 2).tolist()


@pytest.mark.slow
@each_way
def test_a_change_to_the_other_file_is_another_job(save):
    save(np.arange(8) + 100)
    run("convert", "in/a.h5", "-o", "out")
    assert "up to date" in run("convert", "in/a.h5", "-o", "out").stderr
    save(np.arange(8))
    assert "--overwrite" in run("convert", "in/a.h5", "-o", "out", status=2).stderr
    run("convert", "in/a.h5", "-o", "out", "--overwrite")
    assert np.reshape(columns("out")["x"], (4, 2)).tolist() == ROWS


@each_way
def test_the_file_beside_wins_and_the_working_folder_gets_a_notice(save, caplog):
    save(np.arange(8) + 100)
    others = [path for path in Path("in").iterdir() if path.name != "a.h5"]
    for path in others:
        path.rename(path.name)
    assert columns("in/a.h5")["x"][0] == [100, 101] and "working folder" in caplog.text
    caplog.clear()
    save(np.arange(8))
    assert columns("in/a.h5")["x"] == ROWS and not caplog.text


def test_short_raw_storage_is_not_filled_with_zeros():
    raw(np.arange(7))
    with refused("two.bin.*cut short"):
        columns("in/a.h5")
