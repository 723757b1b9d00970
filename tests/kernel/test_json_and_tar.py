import base64
import io
import itertools
import json
import random
import tarfile
import zlib
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from helpers import spelled
from random_tables import plain_batch

from shardtool._core.arrow import jsontext
from shardtool._core.arrow.blocks import Scale
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.windows import Shared, Window, columns_with_nulls
from shardtool._formats.webdataset import keys, tar
from shardtool._kernel import native


def texts(values, kind=None):
    return jsontext.to_json(pa.array(values, kind)).cast("string").to_pylist()


def test_floats_have_the_digits_that_python_gives_them():
    random = np.random.default_rng(0)
    powers = np.concatenate([2.0 ** np.arange(-1074, 1024), 10.0 ** np.arange(-323, 309)])
    values = [
        random.integers(0, 2**64, 40_000, "u8").view("f8"),
        random.standard_normal(10_000, "f4"),
        random.integers(-(10**6), 10**6, 10_000) / 10.0 ** random.integers(0, 9, 10_000),
        np.arange(1, 2000, dtype="u8").view("f8"),
        *(np.nextafter(powers, towards) for towards in (0, powers, np.inf)),
    ]
    finite = [v for v in np.concatenate(values).tolist() if abs(v) < np.inf]
    assert list(map(Decimal, texts(finite))) == [Decimal(repr(value)) for value in finite]


def test_the_spelling_of_floats():
    spellings = "0.0 -0.0 1.0 120.0 0.000001 1.5e-7 9999999999.5 1e+10 5e-324 NaN -Infinity"
    assert texts(map(float, spellings.split())) == spellings.split()


def test_integers_of_every_length():
    values = [10**digits + step for digits in range(19) for step in (-1, 0, 1)]
    for kind, more in ((pa.int64(), [-(2**63), *(-v for v in values)]), (pa.uint64(), [2**64 - 1])):
        assert texts(values + more, kind) == list(map(str, values + more))


def test_fields_with_names_and_texts_of_every_length():
    texts = ["ab" * size + end for size in range(12) for end in ("", "c", '"', "\n", "é")]
    rows = [{"k" * size: text for size in range(26, 34)} | {"n": -(2**63)} for text in texts]
    written = jsontext.to_json(pa.array(rows)).to_pylist()
    compact = (json.dumps(row, separators=(",", ":"), ensure_ascii=False) for row in rows)
    assert written == [text.encode() for text in compact]


def test_text_and_bytes():
    chance = random.Random(0)
    letters = [*map(chr, range(0x82)), *"é€🙂", *"a" * 300]
    words = ["".join(chance.choices(letters, k=size)) for size in [*range(300), 4096, 9000]]
    assert texts(words) == [json.dumps(word, ensure_ascii=False) for word in words]
    blobs = [chance.randbytes(size) for size in range(50)]
    assert texts(blobs) == [f'"{base64.b64encode(blob).decode()}"' for blob in blobs]


@pytest.mark.parametrize("seed", range(60))
def test_python_reads_any_column_back(seed):
    for column in plain_batch(seed).columns:
        values = [text and json.loads(text) for text in jsontext.to_json(column).to_pylist()]
        wire = pa.array(values, jsontext.wire_type(column.type))
        assert spelled(conform(wire, column.type, jsontext.from_wire)) == spelled(column)


@pytest.mark.parametrize("seed", range(30))
def test_a_row_weighs_the_same_in_any_slice(seed):
    batch = plain_batch(seed)
    scale = Scale(batch.schema, lambda field: 3)
    copies = (batch.take([row]) for row in range(len(batch)))
    assert scale(batch).tolist() == [scale(copy)[0] for copy in copies]


def test_weights():
    batch = pa.record_batch({"n": [1, 2], "t": ["abc", None], "l": [[{"t": "x"}] * 8, None]})
    assert Scale(batch.schema)(batch).tolist() == [1 + 8 + 7 + (4 + 8 * 6 + 1), 1 + 8 + 4 + 4]


def test_tarfile_writes_the_same_bytes():
    chance = random.Random(0)
    sizes = [0, 1, 509, 510, 511, 512, 513, 70_000, None, 3]
    contents = [size if size is None else chance.randbytes(size) for size in sizes]
    names = ["é" * (5 * row) + "x" * 7 for row in range(len(sizes))]
    columns = (pa.array([b"cut off", *values], pa.binary())[1:] for values in (names, contents))
    ours = bytes(tar.pack([tar.Member(*columns, suffix=".é".encode(), prefix=b"ab")]))
    theirs = io.BytesIO()
    with tarfile.open(fileobj=theirs, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in zip(names, contents, strict=True):
            if content is not None:
                member = tarfile.TarInfo(name + ".é")
                member.size = 2 + len(content)
                archive.addfile(member, io.BytesIO(b"ab" + content))
        assert ours == theirs.getvalue()


@pytest.mark.parametrize("first", [0, 10**8 - 3, 10**9 - 3, 10**16 - 3, 2**63 - 7])
def test_numbered_keys(first):
    assert keys.numbered(first, 6).to_pylist() == [b"%09d" % n for n in range(first, first + 6)]


@pytest.mark.parametrize("size", [0, 1, 65_534, 65_535, 65_536, 2 * 65_535, 200_000])
def test_stored_deflate_blocks(size):
    data = random.Random(size).randbytes(size)
    assert zlib.decompress(bytes(native.deflate_stored(data)) + b"\x03\0", -15) == data


@pytest.mark.parametrize("seed", range(40))
def test_finding_nulls(seed):
    def has_null(value):
        return (
            any(map(has_null, value))
            if isinstance(value, list | tuple)
            else value in (None, "None")
        )

    batch = plain_batch(seed)[: 1 + seed % 5]
    expected = [at for at, column in enumerate(batch.columns) if has_null(spelled(column))]
    assert list(columns_with_nulls(Window.whole(batch[at:][:1]) for at in range(5))) == expected


def test_finding_one_null_among_many_values():
    batch = pa.record_batch({"a": pa.array(np.zeros(600), mask=np.arange(600) == 300)})
    for start, stop in itertools.product(range(0, 600, 23), range(290, 310)):
        window = Window(Shared(batch), start, max(start, stop))
        assert bool(columns_with_nulls([window])) == (start <= 300 < stop)


@pytest.mark.parametrize("start, stop", [(-1, 2), (2, 1), (0, 4), (4, 4), (1, 2**63 - 1)])
def test_a_window_must_lie_in_its_batch(start, stop):
    with pytest.raises(native.Fault, match="offsets"):
        columns_with_nulls([Window(Shared(pa.record_batch({"a": [1, None, 3]})), start, stop)])
