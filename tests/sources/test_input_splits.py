"""The splits that inputs have, told from their records and names."""

import pyarrow as pa
import pytest
from helpers import refused

from shardtool._core.storage import Place, Stat
from shardtool._rows.piece import Piece
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Scanned
from shardtool._sources.splits import tell_splits


class OneRow(Piece):
    def read(self, start, stop, wanted, context):
        raise AssertionError("telling the splits reads no rows")


def told(paths, is_required=False):
    """The first folder of each path is the input."""
    sections = []
    for path in paths.split():
        file = InputFile(path, Place(f"/{path}"), Stat(False), relative=path.partition("/")[2])
        sections.append(Scanned(file, pa.schema([]), [OneRow(rows=1)]))
    tell_splits(sections, is_required)
    return [section.split for section in sections]


@pytest.mark.parametrize(
    "paths",
    [
        "in/a.csv in/b.csv",
        "in/train.csv",
        "in/test_results.csv",
        "in/train_test.csv in/a.csv",
        "logs/dev/a.csv logs/dev/b.csv",
        "train/train_1.csv train/more.csv",
        "in/bullet_train/a.csv in/freight_train/a.csv",
        "in/clicks-00000-of-00001.csv in/views-00000-of-00001.csv in/a.csv",
    ],
)
def test_a_word_alone_makes_no_split(paths):
    assert set(told(paths)) == {None}


@pytest.mark.parametrize("is_required", [False, True])
@pytest.mark.parametrize(
    "paths",
    [
        "in/train.csv in/test.csv",
        "train/a.csv test/a.csv",
        "in/dev/train.csv in/dev/test.csv",
        "in/seg_train/a.csv in/seg_test/a.csv",
        "in/split=train/a.csv in/split=test/a.csv",
    ],
)
def test_two_splits_are_kept(paths, is_required):
    assert told(paths, is_required) == ["train", "test"]


def test_one_split_is_kept_where_it_is_asked_for():
    assert told("logs/dev/a.csv", is_required=True) == ["dev"]


@pytest.mark.parametrize("other", ["extra.csv", "train_test.csv"])
def test_an_input_outside_the_splits(other):
    with refused(f"in/{other}.*--merge-splits.*--split-input"):
        told(f"in/train.csv in/test.csv in/{other}")
