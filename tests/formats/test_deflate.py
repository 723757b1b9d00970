import gzip
import random
import subprocess
import sys
import zlib

import pytest
from helpers import file, parquet, shards

import shardtool
from shardtool._formats.stream import deflated

# Prints how many different results 40,000 compressors give, each 64 KiB further on in memory.
SWEEP = """
import ctypes, sys
from shardtool._formats.stream import deflated
libc, data, found = ctypes.CDLL("libc.so.6"), open("block", "rb").read(), set()
libc.mallopt(-3, 1 << 30)  # no mmap, so that each allocation below moves the next compressor on
for turn in range(40_000):
    libc.mallopt(-6, turn % 255 + 1 if turn < 2000 else 0)  # new memory holds this junk
    found.add(b"".join(deflated([data], int(sys.argv[1]))))
    libc.mallopt(-6, 0)
    libc.malloc(65520)
print(len(found))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it steers glibc's allocator")
@pytest.mark.parametrize("level", ["1", "2", "3"])
def test_the_bytes_do_not_depend_on_the_compressor_s_address_or_on_junk_there(level):
    chance = random.Random(0)
    head = chance.randbytes(16)  # a misfiled start shows only if the start comes again
    file("block", b"".join(head + chance.randbytes(40) for _ in range(20)))
    assert subprocess.check_output([sys.executable, "-c", SWEEP, level]) == b"1\n"


@pytest.mark.parametrize("level", [0, 1, 2, 3, 6])
def test_a_block_inflates_alone_and_after_others(level):
    chance, joined = random.Random(level), zlib.decompressobj(-15)
    for size in [*range(1, 70), *(2**power + step for power in (15, 16, 18) for step in (0, 1, 2))]:
        for period in (1, 3, size):
            data = (chance.randbytes(period) * (size // period + 1))[:size]
            cut = chance.randint(1, size)
            block = b"".join(deflated([data[:cut], data[cut:]], level))
            assert zlib.decompressobj(-15).decompress(block) == joined.decompress(block) == data


def test_bytes_that_do_not_shrink_are_stored():
    chance = random.Random(0)
    for repeats in (1, 20):  # further apart than a small probe sees
        blobs = [chance.randbytes(42_000 // repeats) * repeats for _ in range(60)]
        source = parquet("a.parquet", {"v": blobs})
        shardtool.convert(source, "out", format="tfrecord", overwrite=True)
        data = shards()[0].read_bytes()
        assert len(data) > len(gzip.decompress(data)) if repeats == 1 else len(data) < 1_500_000
        assert gzip.decompress(data).count(blobs[-1]) == 1
