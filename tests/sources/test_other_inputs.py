import gzip
import io
import json
import random
import struct
import tarfile
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from helpers import columns, file, mixed, parquet, read, refused, run, shards

import shardtool
from shardtool._core.runtime.context import Context


def json_lines(rows):
    return file("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def test_a_late_key_is_kept():
    file(
        "a.jsonl",
        '{"a": 1, "o": {"x": 1}}\n' * 299_999 + '{"a": 0.5, "late": "y", "o": {"z": [1]}}\n',
    )
    assert read("a.jsonl").take([0, 299_999]).to_pydict() == {
        "a": [1.0, 0.5],
        "o": [{"x": 1, "z": None}, {"x": None, "z": [1]}],
        "late": [None, "y"],
    }


@pytest.mark.parametrize(
    "values, expected",
    [
        (["2024-01-02", None], ["2024-01-02", None]),
        ([2**53 + 1, None], [2**53 + 1, None]),
        ([1, 2**64 - 1], [1, 2**64 - 1]),
        ([-1, 2**64], [Decimal(-1), Decimal(2**64)]),
        ([0.5, 2**53 + 1], ["0.5", "9007199254740993"]),
        (["1", 2, [3]], ['"1"', "2", "[3]"]),
        ([{}, {}], ["{}", "{}"]),
        ([[None, None], [], [None, 1]], [[None, None], [], [None, 1]]),
    ],
)
def test_json_types(values, expected):
    assert columns(json_lines({"v": value} for value in values))["v"] == expected


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_json_values_do_not_depend_on_block_edges(seed, monkeypatch):
    from shardtool._sources.text import decoding

    chance = random.Random(seed)
    leaves = chance.sample([0, -5, 2**53 + 1, 2**63, 0.5, 1e300, True, "2024-01-02", 'é"\n'], 2)

    def value(path):
        kind = random.Random(f"{seed}{path}").randrange(4 if len(path) < 4 else 2)
        if chance.random() < 0.3:
            return None
        if kind == 2:
            return [value(path + "l") for _ in range(chance.randrange(3))]
        if kind == 3:
            return {key: value(path + key) for key in "xy" if chance.random() < 0.8}
        return leaves[0] if kind or chance.random() < 0.9 else leaves[1]

    json_lines({key: value(key) for key in "abc"} for _ in range(40))
    with monkeypatch.context() as patch:
        patch.setattr("shardtool._sources.jsonl._parse_quickly", lambda *given: None)
        slowly = read("a.jsonl")
    monkeypatch.setattr(Context, "batch_bytes", 200)
    monkeypatch.setattr(decoding, "_FIRST_READ", 16)
    assert read("a.jsonl") == slowly


@pytest.mark.parametrize(
    "line, message",
    [
        ('{"a": 1', "bad JSON"),
        ("[1]", "not an object"),
        ('{"a": 1, "a": 2}', "twice"),
        ('{"a": "\\ud800"}', "surrogate"),
        ('{"a":' * 9999, "too deeply"),
        ('{"a": 1e999}', "too large"),
    ],
    ids=range(6),
)
def test_bad_json(line, message):
    file("a.jsonl", f'{{"a": 1}}\n\n{line}\n{{"a": 2}}')
    with refused(f"line 3: .*{message}"):
        read("a.jsonl")
    assert columns("a.jsonl", skip_bad_rows=True) == {"a": [1, 2]}


def test_plain_text_and_standard_input():
    assert columns(file("a.txt", '\ufeffa,"b\r\n\n 1 \nlast')) == {
        "text": ['a,"b', "", " 1 ", "last"]
    }
    assert run("cat", "-", input=gzip.compress(b'{"a": [1]}\n')).stdout == '{"a":[1]}\n'
    assert run("cat", "-", "--input-format", "text", input=b"x\n").stdout == '{"text":"x"}\n'


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tfrecord_from_tensorflow(compression):
    import tensorflow as tf

    with tf.io.TFRecordWriter("data-00000", compression) as writer:
        for n in range(40):
            example = tf.train.SequenceExample()
            features = example.context.feature
            features["n"].int64_list.value.append(-n)
            features["floats"].float_list.value.extend([0.5] * (n % 3))
            features["raw"].bytes_list.value.append(b"\xff")
            features["sometimes"].bytes_list.value.extend(["é".encode()]) if n else features[
                "sometimes"
            ].Clear()
            for step in range(n % 3):
                example.feature_lists.feature_list["steps"].feature.add().int64_list.value.extend(
                    [step, 300]
                )
            writer.write(example.SerializeToString())
    assert read("data-00000")[:3].to_pydict() == {
        "floats": [[], [0.5], [0.5, 0.5]],
        "n": [0, -1, -2],
        "raw": [b"\xff"] * 3,
        "sometimes": [None, "é", "é"],
        "steps": [None, [[0, 300]], [[0, 300], [1, 300]]],
    }


def archive(members, format=tarfile.PAX_FORMAT):
    with tarfile.open("a.tar", "w", format=format) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return "a.tar"


def npy(values):
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_webdataset_from_tarfile(format, caplog):
    long, pickled = "../" + "d.ir/" * 25 + "b", npy(np.array([{}], object))
    members = {
        "README": b"",
        "a.cls": b"3\n",
        "a.txt": "é".encode(),
        "a.json": b'{"x": 1}',
        "a.o.npy": pickled,
    }
    members |= {
        "a.npy": npy(np.array([[1, 2], [3, 4]], ">i2").T),
        f"{long}.cls": b"4",
        f"{long}.jpg": b"\xff",
    }
    assert columns(archive(members, format)) == {
        "__key__": ["a", long],
        "cls": [3, 4],
        "txt": ["é", None],
        "json": [{"x": 1}, None],
        "o.npy": [pickled, None],
        "npy": [[1, 3, 2, 4], None],
        "jpg": [None, b"\xff"],
    }
    assert "README" in caplog.text


def test_a_tar_cut_at_a_header():
    data = Path(archive({"a.txt": b"1", "b.txt": b"2"})).read_bytes()
    with refused("end mark"):
        read(file("cut.tar", data[:1024]))


def test_absurd_lengths_are_refused_at_once():
    from fastcrc.crc32 import iscsi

    length = struct.pack("<Q", 2**60)
    crc = iscsi(length)
    with refused("limit for a row"):
        read(
            file(
                "a.tfrecord",
                length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32),
            )
        )
    for kind, message in (
        (tarfile.REGTYPE, "limit for a row"),
        (tarfile.XHDTYPE, "extended header claims"),
    ):
        info = tarfile.TarInfo("a.bin")
        info.size, info.type = 2**60, kind
        with refused(message):
            read(file("a.tar", info.tobuf(tarfile.GNU_FORMAT)))


def test_a_lone_shard_cut_between_records():
    shardtool.convert(parquet("in.parquet", mixed(10)), "out", format="tfrecord")
    data = shards()[0].read_bytes()
    records = gzip.decompress(data)
    first = records[: 16 + struct.unpack_from("<Q", records)[0]]
    with refused("holds 1 rows, and its header says 10"):
        read(file("cut.gz", data[: data.index(b"\0", 10) + 1] + gzip.compress(first)[10:]))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
@pytest.mark.parametrize("compression", ["gzip", "none"])
@pytest.mark.parametrize("is_alone", [True, False])
def test_damage_gives_an_error_or_the_right_rows(format, compression, is_alone):
    shardtool.convert(
        parquet("in.parquet", mixed(40)), "out", format=format, compression=compression
    )
    path = Path(shards()[0].name) if is_alone else shards()[0]
    data, chance, errors = shards()[0].read_bytes(), random.Random(0), 0
    path.write_bytes(data)
    expected = read(path)
    for attempt in range(80):
        damaged = bytearray(data[: chance.randrange(1, len(data))] if attempt % 4 == 0 else data)
        damaged[chance.randrange(len(damaged))] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged)
        errors += 1
        with suppress(shardtool.ShardtoolError):
            found = read(path)
            errors -= 1
            # Tar has no checksum of its own for a member's content, nor gzip for its header.
            assert len(found) == 40 if is_alone else found == expected
    assert errors >= 20


@pytest.mark.slow
def test_random_bytes_in_well_framed_records():
    import tensorflow as tf

    chance, example, outcomes = random.Random(0), tf.train.Example(), set()
    example.features.feature["n"].int64_list.value.extend([1, 300, -1])
    example.features.feature["f"].float_list.value.extend([1, 2])
    example.features.feature["b"].bytes_list.value.extend([b"abc"])
    for attempt in range(150):
        record = bytearray(example.SerializeToString(deterministic=True))
        record[chance.randrange(len(record))] = chance.randrange(256)
        with tf.io.TFRecordWriter("a.tfrecord") as writer:
            for _ in range(30 if attempt % 2 else 1):  # many records take another path than few
                writer.write(bytes(record))
        try:
            row = read("a.tfrecord").to_pylist()[0]
        except shardtool.ShardtoolError:
            outcomes.add("refused")
            continue
        for name, feature in tf.train.Example.FromString(bytes(record)).features.feature.items():
            if feature.HasField("int64_list"):
                assert np.ravel(row[name]).tolist() == list(feature.int64_list.value)
                outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_descriptions_are_passed_over_only_beside_records(caplog):
    file("in/2024_stats.json", '{"a": 1}')
    assert columns("in") == {"a": [1]}
    with tarfile.open("in/2024.tar", "w") as archive:
        archive.add(file("k.cls", "7"))
    file("in/dataset_info.json", "{\n}")
    assert columns("in") == {"__key__": ["k"], "cls": [7]} and "dataset_info.json" in caplog.text


@pytest.mark.slow
def test_repacking_an_archive_says_how_to_keep_its_names():
    with tarfile.open("in.tar", "w") as archive:
        archive.add(file("k.cls", "7"))
    arguments = ["convert", "in.tar", "-f", "webdataset", "-o"]
    assert "--key __key__" in run(*arguments, "new").stderr
    assert "notice" not in run(*arguments, "kept", "--key", "__key__", "--member", "cls=cls").stderr
    with tarfile.open("kept/part-00000-of-00001.tar") as archive:
        assert "k.cls" in archive.getnames()
