"""protobuf judges the bytes. It gets Example's definition here, so TensorFlow is not needed."""

import io
import random
import struct
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from fastcrc.crc32 import iscsi
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from helpers import assert_same, spelled
from random_tables import damaged, plain_batch

from shardtool._core.arrow import arrays
from shardtool._core.arrow.windows import Shared, Window
from shardtool._core.errors import Malformed
from shardtool._formats.tfrecord.decode import ExampleDecoder
from shardtool._formats.tfrecord.encode import ExampleEncoder
from shardtool._formats.tfrecord.features import doubles_for
from shardtool._formats.tfrecord.framing import read_records
from shardtool._formats.tfrecord.parse import as_lists, parse, parse_all
from shardtool._kernel import native
from shardtool._options.output import Encoding


def _example_class():
    Field = descriptor_pb2.FieldDescriptorProto
    messages = {
        "Strings": [("value", Field.TYPE_BYTES)],
        "Floats": [("value", Field.TYPE_FLOAT)],
        "Integers": [("value", Field.TYPE_INT64)],
        "Feature": [("strings", "Strings"), ("floats", "Floats"), ("integers", "Integers")],
        "Entry": [("key", Field.TYPE_STRING), ("feature", "Feature")],
        "Features": [("entries", "Entry")],
        "Example": [("features", "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields, 1):
            label = Field.LABEL_REPEATED if field in ("value", "entries") else Field.LABEL_OPTIONAL
            how = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **how)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _example_class()


def masked(data):
    crc = iscsi(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(record):
    length = struct.pack("<Q", len(record))
    return length + masked(length) + record + masked(record)


WAYS = [Encoding(), Encoding(lossless=True), Encoding(reader="tfds")]


def encoded(batch, way=WAYS[0]):
    shared, cut = Shared(batch), min(2, len(batch))
    windows = [Window(shared, 0, cut), Window(shared, cut, len(batch))]
    return bytes(ExampleEncoder(batch.schema, doubles_for(batch.schema, way)).encode(windows, 0)[0])


def records_of(data):
    return next(read_records(io.BytesIO(data), None, len(data)))


def values_of(record):
    return {
        entry.key: list(entry.feature.ListFields()[0][1].value)
        for entry in Example.FromString(record).features.entries
    }


@pytest.mark.parametrize("seed", range(60))
def test_protobuf_writes_the_same_bytes_and_the_values_come_back(seed):
    batch, way = plain_batch(seed), WAYS[seed % 3]
    data = encoded(batch, way)
    records = records_of(data)
    again = (Example.FromString(record).SerializeToString() for record in records.to_pylist())
    assert b"".join(map(framed, again)) == data
    assert_same(ExampleDecoder(doubles_for(batch.schema, way)).decode(records, batch.schema), batch)
    found = {n: as_lists(f, len(records)) for n, f in parse_all(records, bool).items()}
    for row, record in enumerate(records.to_pylist()):
        ours = {name: lists[row].as_py() for name, lists in found.items() if lists[row].is_valid}
        assert repr(sorted(ours.items())) == repr(sorted(values_of(record).items()))


def test_checksums_of_every_length(instructions):
    chance = random.Random(0)
    values = [chance.randbytes(size) for size in [*range(300), *range(1400, 9000, 7), 2**21]]
    data = encoded(pa.record_batch({"v": values}))
    records = records_of(data).to_pylist()
    assert b"".join(map(framed, records)) == data
    assert [values_of(record)["v"][0] for record in records] == values


def test_integers_at_the_edge_of_each_size():
    values = [sign * 2**bits + step for bits in range(63) for step in (-1, 0) for sign in (1, -1)]
    batch = pa.record_batch({"one": values, "many": [values] * len(values)})
    found = list(map(values_of, records_of(encoded(batch)).to_pylist()))
    assert found == [{"one": [value], "many": values} for value in values]


def test_every_half_float():
    halves = np.arange(2**16, dtype="u2").view("f2")
    (record,) = records_of(encoded(pa.record_batch({"v": [halves]}))).to_pylist()
    found, is_number = np.array(values_of(record)["v"], "f4"), ~np.isnan(halves)
    assert np.isnan(found[~is_number]).all()
    assert found[is_number].tobytes() == halves[is_number].astype("f4").tobytes()


def test_what_lies_under_a_null_is_not_written():
    mask = pa.array([False, True, False])
    inner = pa.ListArray.from_arrays([0, 1, 3, 4], [1.0, 1e300, 1e300, 2.0], mask=mask)
    batch = pa.record_batch({"v": pa.ListArray.from_arrays([0, 3], inner)})
    (record,) = records_of(encoded(batch)).to_pylist()
    assert values_of(record) == {"v": [1, 2], "v/nulls_1": [1], "v/row_lengths_1": [1, 0, 1]}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["x", "x" * 34, "x" * 200])
def test_every_bit_of_a_double_comes_back(way, name):
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**64, 6000, "u8").view("f8")
    floats = random.integers(0, 2**32, 3000, "u4").view("f4")
    edges = np.array([0, 2.0**-149, 2.0**-126, 1 + 2.0**-24, 2.0**128 - 2.0**103, np.inf])
    near_edges = (edges.view("i8")[:, None] + [-1, 0, 1]).view("f8").ravel()
    with np.errstate(invalid="ignore"):
        values = np.concatenate([any_bits, floats.astype("f8"), near_edges, -near_edges])
    lists = pa.ListArray.from_arrays(np.arange(len(values) + 1) // 3 * 3, values)
    batch = pa.record_batch({name: values, "lists": lists})
    decoder = ExampleDecoder(doubles_for(batch.schema, way))
    found = decoder.decode(records_of(encoded(batch, way)), batch.schema)
    assert found[name].to_numpy().tobytes() == values.tobytes()
    assert found["lists"].flatten().to_numpy().tobytes() == values.tobytes()


def test_a_double_that_a_float_holds_costs_nothing_more():
    batch = pa.record_batch({"x": [-0.0, 1 + 2.0**-52], "v": [[0.5, np.inf], [2.0, 1 - 2.0**-53]]})
    assert list(map(values_of, records_of(encoded(batch)).to_pylist())) == [
        {"x": [0], "v": [0.5, np.inf]},
        {"x": [1], "x/rest": [2], "v": [2, 1], "v/rest": [0, 1]},
    ]


@pytest.mark.parametrize("kind", [pa.binary(), pa.list_(pa.uint8())])
def test_offsets_that_go_backwards_are_refused(kind):
    edges, data = pa.py_buffer(np.array([0, 2**30, 1, 4], "i4")), pa.array([1, 2, 3, 4], "u1")
    if kind == pa.binary():
        column = pa.Array.from_buffers(kind, 3, [None, edges, data.buffers()[1]])
    else:
        column = pa.Array.from_buffers(kind, 3, [None, edges], children=[data])
    with pytest.raises(native.Fault, match="offsets"):
        encoded(pa.record_batch({"v": column}))


@pytest.mark.parametrize("seed", range(20))
def test_damaged_frames_are_noticed(seed):
    data = encoded(plain_batch(seed))
    whole = records_of(data).to_pylist()
    for bad in damaged(data, seed, 50):
        for is_trusted in (True, False):
            try:
                edges, records, end = native.records_split(bad, is_trusted)
            except native.Fault:
                assert not is_trusted
                continue
            found = arrays.binary(np.frombuffer(edges, "i4"), records).to_pylist()
            assert sum(map(len, found)) + 16 * len(found) == end <= len(bad)
            assert is_trusted or set(found) <= set(whole)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_damaged_examples_are_refused_or_give_valid_arrays(seed):
    record = max(records_of(encoded(plain_batch(seed))).to_pylist(), key=len)
    sequence = b"\x12\x10\n\x0e\n\x01s\x12\t\n\x05\x1a\x03\n\x01\x07\n\0"
    assert parse_all(pa.array([sequence]), bool)["s"].values.to_pylist() == [[7], None]
    for bad in damaged(record + sequence, seed, 300):
        try:
            records = arrays.binary(np.array([0, len(bad)]), bad)
            features = parse_all(records, lambda name: True)
        except Malformed:
            continue
        for feature in features.values():
            as_lists(feature, 1).validate(full=True)
        for name, feature in features.items():
            with suppress(Malformed):
                (single,) = parse(records, [name], [])[0].values()
                assert spelled(single) == (spelled(feature.values) or [None])
