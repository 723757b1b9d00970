import bz2
import gzip
import io
import lzma
import random
import zipfile
import zlib

import pyarrow as pa
import pytest
from helpers import columns, file, refused

import shardtool

CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zlib": zlib.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
each_codec = pytest.mark.parametrize("codec", CODECS)
PARTS = [b"id\n", *(b"".join(b"%d\n" % n for n in range(k, k + 1000)) for k in (0, 1000))]
ALL = {"id": list(range(2000))}


def skippable(content):
    return b"\x5a\x2a\x4d\x18" + len(content).to_bytes(4, "little") + content


@each_codec
def test_every_stream_is_read(codec):
    streams = [CODECS[codec](part) for part in (PARTS[0], b"", *PARTS[1:])]
    assert columns(file(f"a.csv.{codec}", b"".join(streams))) == ALL


@pytest.mark.parametrize("codec", ["gz", "bz2", "xz", "zlib"])
@pytest.mark.parametrize("zeros", [4, 200_000])
def test_padding_is_not_the_end(codec, zeros):
    data = b"".join(CODECS[codec](part) + bytes(zeros) for part in PARTS)
    assert columns(file(f"a.csv.{codec}", data)) == ALL


@pytest.mark.parametrize("codec", ["zst", "lz4"])
@pytest.mark.parametrize("size", [4, 100_000])
def test_skippable_frames_are_skipped(codec, size):
    data = b"".join(skippable(b"x" * size) * 2 + CODECS[codec](part) for part in PARTS)
    assert columns(file("no-extension", data + skippable(b""))) == ALL


@each_codec
def test_damage_at_the_start_of_a_later_stream_is_never_the_end(codec):
    first, second = CODECS[codec](b"".join(PARTS[:2])), CODECS[codec](PARTS[2])
    for at in range(11):
        damaged = bytearray(second)
        damaged[at] ^= 1
        try:
            assert len(columns(file(f"{at}.csv.{codec}", first + damaged))["id"]) == 2000
        except shardtool.ShardtoolError as error:
            assert f"{at}.csv.{codec}" in str(error)


@each_codec
def test_a_cut_or_trailing_bytes_are_refused(codec):
    first, second = CODECS[codec](b"".join(PARTS[:2])), CODECS[codec](PARTS[2])
    for number, ending in enumerate([second[:1], second[:11], second[:-1], b"2000\n2001\n"]):
        with refused("damaged, cut short"):
            columns(file(f"{number}.csv.{codec}", first + ending))


@pytest.mark.parametrize("level", range(10))
def test_zlib_is_known_at_every_level(level):
    assert columns(file("a", zlib.compress(b"".join(PARTS), level))) == ALL


def test_text_that_starts_like_zlib_is_text():
    assert columns(file("a.csv", "x^2,y\n4,2\n")) == {"x^2": [4], "y": [2]}


def test_an_unknown_codec_is_not_read_as_text():
    with refused("named as a compressed file"):
        columns(file("a.csv.Z", b"\x1f\x9d\x90" + random.Random(0).randbytes(3000)))


def test_joined_zip_archives_are_refused():
    def zipped(data):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("a.csv", data)
        return buffer.getvalue()

    with refused("several zip archives"):
        columns(file("a.zip", zipped("id\n1\n") + zipped("id\n2\n")))
