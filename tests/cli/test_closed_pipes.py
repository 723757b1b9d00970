import os
import subprocess

import pytest
from helpers import mixed, parquet, shards

import shardtool


def into_a_closed_pipe(*arguments, streams=("stdout",)):
    reader, writer = os.pipe()
    os.close(reader)
    ends = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | dict.fromkeys(streams, writer)
    done = subprocess.run(["shardtool", *arguments], timeout=60, **ends)
    os.close(writer)
    return done.returncode, done.stderr or b""


@pytest.fixture(autouse=True)
def dataset():
    shardtool.convert(parquet("a.parquet", mixed(50_000)), "out", num_shards=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "verify out",
        "inspect out",
        "inspect out --json",
        "schema out",
        "cat out",
        "convert out -o - -q",
        "convert out -o again --json -q",
        "convert --help",
    ],
)
def test_it_is_no_error(command):
    assert into_a_closed_pipe(*command.split()) == (0, b"")


@pytest.mark.slow
@pytest.mark.parametrize("streams", [["stdout"], ["stdout", "stderr"]])
@pytest.mark.parametrize("command", ["verify out", "verify out --json", "inspect out", "cat out"])
def test_it_changes_no_verdict(command, streams):
    shards()[0].write_bytes(b"damaged")
    assert into_a_closed_pipe(*command.split(), streams=streams)[0] == 1


def test_a_conversion_outlives_the_reader_of_its_notices():
    assert into_a_closed_pipe("convert", "out", "out", "-o", "b", streams=["stderr"])[0] == 0
    assert len(shardtool.open("b")) == 50_000
