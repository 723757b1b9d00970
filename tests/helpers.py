import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardtool
from shardtool._core.arrow.releases import KNOWS_NULL_TENSORS
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._sources.csv import opening
from shardtool._sources.text import decoding

FORMATS = ["parquet", "tfrecord", "webdataset"]
each_format = pytest.mark.parametrize("format", FORMATS)


def run(*arguments, status=0, input=None, binary=False, **options):
    """The real program. No run may ever end in a traceback."""
    done = subprocess.run(
        ["shardtool", *map(str, arguments)],
        input=input or b"",
        capture_output=True,
        timeout=240,
        **options,
    )
    done.stderr = done.stderr.decode()
    done.stdout = done.stdout if binary else done.stdout.decode()
    assert "Traceback" not in done.stderr and "Unexpected" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def start(*arguments, **options):
    return subprocess.Popen(
        ["shardtool", *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options
    )


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        assert process is None or process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def receipts():
    """How many shards a rerun could keep. An empty receipt is still being written."""
    try:
        return sum(path.stat().st_size > 0 for path in Path("out").glob(".shardtool/*/*.receipt"))
    except FileNotFoundError:  # the commit is clearing them away
        return 0


def parquet(name, columns, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), name, **options)
    return name


def file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def mixed(rows, seed=0):
    random = np.random.default_rng(seed)
    words = pa.array([f"word{n}" * (1 + n % 3) for n in range(500)])
    return pa.table(
        {
            "id": np.arange(rows),
            "x": random.standard_normal(rows, "float32"),
            "n": pa.array(random.integers(-5, 10**6, rows), mask=random.random(rows) < 0.1),
            "word": words.take(random.integers(0, 500, rows)),
        }
    )


def tensor(values):
    return pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(values))


def read(path, **options):
    return shardtool.open(path, **options).to_arrow()


def columns(path, **options):
    return read(path, **options).to_pydict()


def shards(folder="out"):
    return sorted(path for path in Path(folder).iterdir() if not path.name.startswith("."))


def contents(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


def manifest(folder="out"):
    return json.loads(Path(folder, ".manifest.json").read_text())


needs_recent_pyarrow = pytest.mark.skipif(
    not KNOWS_NULL_TENSORS, reason="pyarrow before 26 cannot write or read back such a table"
)


def misused(pattern):
    return pytest.raises(UsageError, match=pattern)


def refused(pattern):
    return pytest.raises(shardtool.ShardtoolError, match=pattern)


def spelled(array):
    """Values that compare exactly: NaN equals NaN, -0.0 is not 0.0, and times are their ticks."""
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in spelled(chunk)]
    if isinstance(kind, pa.BaseExtensionType):
        return spelled(array.storage)
    if pa.types.is_struct(kind):
        fields = zip(*map(spelled, array.flatten()), strict=True)
        return [
            f if ok else None for f, ok in zip(fields, array.is_valid().to_pylist(), strict=True)
        ]
    if pa.types.is_nested(kind):
        return [spelled(each.values) if each.is_valid else None for each in array]
    if pa.types.is_temporal(kind):
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
    if pa.types.is_floating(kind):
        return list(map(repr, array.cast("float64").to_pylist()))
    return array.to_pylist()


def assert_same(found, expected):
    assert found.schema.names == expected.schema.names
    for name in expected.schema.names:
        assert found[name].type == expected[name].type, name
        assert spelled(found[name]) == spelled(expected[name]), (name, expected[name].type)


def read_in_tiny_blocks(monkeypatch, size):
    monkeypatch.setattr(Context, "batch_bytes", size)
    monkeypatch.setattr(decoding, "_FIRST_READ", 16)
    monkeypatch.setattr(decoding, "_WINDOW", 16)
    monkeypatch.setattr(opening, "SAMPLE_BYTES", 40)


def squeeze(monkeypatch):
    """Small inputs go the ways of large ones: many batches, tasks and runs, and no lookup table."""
    monkeypatch.setattr(Context, "batch_bytes", 2000)
    monkeypatch.setattr("shardtool._core.memory.SORT_LOADS", (30_000, 30_000))
    monkeypatch.setattr("shardtool._rows.order._SPANS_IN_A_LOAD", 8)
    monkeypatch.setattr("shardtool._rows.views._STRIDE", 50)
    monkeypatch.setattr("shardtool._rows.materialise._ONE_LANES_TASKS", 3)
    monkeypatch.setattr("shardtool._steps.shared.lookup.LOOKUP_ENTRY", 10**12)
    monkeypatch.setattr("shardtool._steps.shared.lookup.room", lambda rows, context: 0)


def converted(given, **options):
    shardtool.convert(given, "out", overwrite=True, **options)
    return read("out")


def by_split(column="id", folder="out"):
    return {name: columns(folder, split=name)[column] for name in manifest(folder)["splits"]}


def tokenizer(words=("the", "quick", "dog", "lazy"), **settings):
    """Writes tokenizer.json, in which <eos> is 0. Gives the library's own function for it."""
    from tokenizers import Tokenizer

    marks = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)]]
    merges = [(word[:at], word[at]) for word in words for at in range(1, len(word))]
    vocabulary = {text: n for n, text in enumerate(["<eos>", *marks, *map("".join, merges)])}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    document = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": as_bytes,
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }
    file("tokenizer.json", json.dumps(document | settings))
    loaded = Tokenizer.from_str(json.dumps(document))
    loaded = loaded.compile() if hasattr(loaded, "compile") else loaded
    return lambda text: loaded.encode(text).ids


def picture(name, shade=0, format=None):
    from PIL import Image

    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 3), (shade, shade, shade)).save(name, format)
    return Path(name).read_bytes()
