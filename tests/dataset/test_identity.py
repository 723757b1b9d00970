"""A finished dataset stays up to date in later releases."""

from dataclasses import field

import pytest

from shardtool._core.classes import frozen
from shardtool._core.storage import Place, Stat
from shardtool._dataset.identity import job_identity
from shardtool._options.declare import option
from shardtool._options.spec import Spec
from shardtool._pipeline.job import make_job
from shardtool._sources.files import InputFile

FILE = InputFile("a", Place("/data/k=1/a.csv"), Stat(False, 12, "1-2-3"), partition=(("k", "1"),))
FILES = [FILE.fingerprint(may_read_all=True)]
# As release 0.1.0 computed them. Never change these.
RELEASED = [
    ("dc8c0ab46beebf41", {}),
    (
        "16a000b001b9f8b0",
        {"format": "tfrecord", "lossless": True, "num_shards": 8, "compression_level": 6},
    ),
    (
        "71f955503dae1bdc",
        {
            "format": "webdataset",
            "key": "id",
            "member": {"image": "jpg"},
            "shard_size": "1GB",
            "compression": "GZIP",
        },
    ),
    (
        "ae1ff2992eb7770c",
        {
            "shuffle": True,
            "seed": 7,
            "split": "train=0.9,test=0.1",
            "split_key": "user",
            "stats": True,
            "shard_rows": 100,
        },
    ),
    (
        "d449847c1d5b4229",
        {
            "group_by": "user",
            "sort_by": ["time:desc"],
            "seed": 7,
            "limit": 0,
            "row_group_size": 1000,
        },
    ),
    (
        "8e35a80d15756176",
        {
            "columns": "a,b",
            "drop": ["c"],
            "rename": {"a": "x"},
            "cast": "b=int8",
            "schema": {"columns": []},
            "row_group_size": "8MB",
        },
    ),
    (
        "b518e075dffe8bec",
        {
            "input_format": "csv",
            "delimiter": "tab",
            "quote": "none",
            "encoding": "cp1252",
            "decimal": ",",
            "date_order": "dmy",
            "skip_rows": 0,
            "header": False,
            "null_values": "-,?",
            "skip_bad_rows": True,
        },
    ),
    (
        "c565b22d55645837",
        {"hdf5_group": "g", "hdf5_unpack": True, "header": True, "null_values": []},
    ),
    (
        "dc8c0ab46beebf41",
        {"max_memory": "1GB", "workers": 1, "overwrite": True, "allow_empty": True, "scratch": "s"},
    ),
]


@pytest.mark.parametrize("start, options", RELEASED)
def test_the_hashes_of_released_jobs(start, options):
    assert job_identity(make_job("a", "out", options).spec, FILES)[:16] == start


def test_a_new_option_counts_only_where_it_is_given():
    @frozen
    class Group:
        count: int = option(default=0)

    @frozen
    class Later(Spec):
        flag: bool = option(default=False)
        group: Group = field(default_factory=Group)

    today = job_identity(Spec(), FILES)
    assert job_identity(Later(), FILES) == today
    assert job_identity(Later(flag=True), FILES) != today
    assert job_identity(Later(group=Group(1)), FILES) != today
