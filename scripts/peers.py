"""The other side of the benchmark: python peers.py PEER INPUT OUTPUT_FOLDER

It runs in an environment of its own, and each peer imports only what it needs. Those that use one
thread run in two processes, each on half of the rows.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

MEMORY_LIMIT = "512MB"
TOKENIZER = "openai-community/gpt2"


def batches(path: Path, half: int) -> Iterator[Any]:
    """Arrow batches, streamed, with tensors as flat lists."""
    import pyarrow as pa

    if path.suffix == ".csv":
        import pyarrow.csv

        with path.open("rb") as file:
            names, first = file.readline().decode().strip().replace('"', "").split(","), file.tell()
            file.seek(path.stat().st_size // 2)
            edges = [first, file.tell() + len(file.readline()), path.stat().st_size]
        yield from pyarrow.csv.open_csv(
            pa.OSFile(str(path)).get_stream(edges[half], edges[half + 1] - edges[half]),
            pyarrow.csv.ReadOptions(column_names=names),
            convert_options=pyarrow.csv.ConvertOptions(strings_can_be_null=True),
        )
    elif path.suffix == ".parquet":
        import pyarrow.parquet

        file, rows = pyarrow.parquet.ParquetFile(path), 256 if "images" in path.name else 8192
        middle = file.metadata.num_rows // rows // 2
        yield from islice(file.iter_batches(rows), *((middle, None) if half else (middle,)))
    else:
        import h5py

        with h5py.File(path) as file:
            for start in range(16 * half, len(file["key"]), 32):
                columns = {}
                for name, dataset in file.items():
                    values = dataset[start : start + 16]
                    flat = pa.array(values.reshape(-1))
                    edges = pa.array(range(0, values.size + 1, values[0].size or 1), pa.int32())
                    columns[name] = (
                        pa.ListArray.from_arrays(edges, flat) if values.ndim > 1 else flat
                    )
                yield pa.RecordBatch.from_pydict(columns)


def as_feature_lists(column: Any) -> Any:
    import numpy as np
    import pyarrow as pa

    is_list = pa.types.is_list(column.type)
    values = column.flatten() if is_list else column
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float32(), safe=False)
    elif pa.types.is_string(values.type) or pa.types.is_binary(values.type):
        values = values.cast(pa.binary())
    else:
        values = values.cast(pa.int64())
    if is_list:
        return pa.ListArray.from_arrays(column.offsets, values)
    valid = values.is_valid().to_numpy(zero_copy_only=False)
    edges = np.concatenate([[0], np.cumsum(valid)]).astype("int32")
    nulls = np.append(~valid, False)
    return pa.ListArray.from_arrays(pa.array(edges, mask=nulls), values.drop_null())


def tfx_bsl(source: Path, folder: Path, half: int) -> None:
    import pyarrow as pa
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

    encoder = RecordBatchToExamplesEncoder()
    with tf.io.TFRecordWriter(str(folder / f"{half}.tfrecord.gz"), "GZIP") as writer:
        for batch in batches(source, half):
            lists = [as_feature_lists(column) for column in batch.columns]
            for record in encoder.encode(pa.RecordBatch.from_arrays(lists, batch.schema.names)):
                writer.write(record)


def example_loop(source: Path, folder: Path, half: int) -> None:
    import tensorflow as tf

    def feature(value: Any) -> Any:
        if isinstance(value, int):
            return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
        if isinstance(value, float):
            return tf.train.Feature(float_list=tf.train.FloatList(value=[value]))
        data = value.encode() if isinstance(value, str) else value
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[data]))

    with tf.io.TFRecordWriter(str(folder / f"{half}.tfrecord.gz"), "GZIP") as writer:
        for batch in batches(source, half):
            for row in batch.to_pylist():
                features = {k: feature(v) for k, v in row.items() if v is not None}
                example = tf.train.Example(features=tf.train.Features(feature=features))
                writer.write(example.SerializeToString())


def shard_writer(source: Path, folder: Path, half: int) -> None:
    import webdataset

    rows = (row for batch in batches(source, half) for row in batch.to_pylist())
    with webdataset.ShardWriter(
        str(folder / f"{half}-%05d.tar"), maxcount=10**9, maxsize=256e6, verbose=0
    ) as writer:
        for number, row in enumerate(rows):
            image = {"jpg": row.pop("image")} if "image" in row else {}
            writer.write({"__key__": f"{half}{number:08}", "json": row, **image})


def shard_writer_of_files(source: Path, folder: Path, half: int) -> None:
    import webdataset

    classes = sorted(os.listdir(source))
    with webdataset.ShardWriter(
        str(folder / f"{half}-%05d.tar"), maxcount=10**9, maxsize=256e6, verbose=0
    ) as writer:
        for label in range(half, len(classes), 2):
            for name in sorted(os.listdir(source / classes[label])):
                data = (source / classes[label] / name).read_bytes()
                writer.write({"__key__": name.partition(".")[0], "jpg": data, "cls": label})


def _duckdb(query: str, is_limited: bool = True) -> Callable[[Path, Path], None]:
    def run(source: Path, folder: Path) -> None:
        import duckdb

        connection = duckdb.connect(config={"temp_directory": str(folder / ".spill")})
        if is_limited:
            connection.execute(f"SET memory_limit = '{MEMORY_LIMIT}'")
        connection.execute(
            f"COPY ({query.format(source=repr(str(source)))}) TO '{folder / 'part.parquet'}' "
            "(FORMAT parquet, COMPRESSION zstd)"
        )

    return run


MANY_FILES = "FROM read_csv({source} || '/*.csv', union_by_name = true)"
HISTORIES = """
    WITH kept AS NOT MATERIALIZED (FROM {source} WHERE event = 'view'), ids AS (
        SELECT item_id, 1 + row_number() OVER (ORDER BY count(*) DESC, item_id) AS id
        FROM kept GROUP BY item_id
    )
    SELECT user_id, list(id ORDER BY time)[-50:] AS item_id
    FROM kept JOIN ids USING (item_id) GROUP BY user_id
"""
FIRST_ROWS = """
    FROM {source} WHERE file_row_number IN (
        SELECT min(file_row_number) FROM {source} GROUP BY user_id, item_id
    ) ORDER BY file_row_number
"""


def scaler(source: Path, folder: Path) -> None:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import StandardScaler

    frame = pd.read_parquet(source)
    features = [name for name in frame if name.startswith("f_")]
    train, val = train_test_split(frame, test_size=0.1, random_state=0)
    fitted = StandardScaler().fit(train[features])
    for name, part in (("train", train), ("val", val)):
        scaled = fitted.transform(part[features]).astype("float16", order="C")
        table = pa.Table.from_pandas(part.drop(columns=features), preserve_index=False)
        table = table.append_column("x", pa.FixedShapeTensorArray.from_numpy_ndarray(scaled))
        pq.write_table(table, folder / f"{name}.parquet", compression="zstd", use_dictionary=False)


def tokenize(source: Path, folder: Path) -> None:
    import tokenizers

    loaded = tokenizers.Tokenizer.from_pretrained(TOKENIZER)
    is_new = hasattr(loaded, "compile")
    encode = loaded.compile().encode_batch if is_new else loaded.encode_batch_fast
    with source.open() as file:
        while lines := file.readlines(2_000_000):
            encode([line.rstrip("\n") for line in lines])


def hugging_face(source: Path, folder: Path) -> None:
    """As the language-modelling examples of transformers do it, with two processes."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets
    import numpy as np
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_pretrained(TOKENIZER)
    separator, length = tokenizer.token_to_id("<|endoftext|>"), 1024
    is_new = hasattr(tokenizer, "compile")

    def packed(batch: dict[str, list[str]]) -> dict[str, Any]:
        encode = tokenizer.compile().encode_batch if is_new else tokenizer.encode_batch_fast
        ids = np.concatenate([[*each.ids, separator] for each in encode(batch["text"])])
        return {"input_ids": ids[: len(ids) // length * length].reshape(-1, length)}

    lines = datasets.Dataset.from_text(str(source), cache_dir=str(folder / ".cache"))
    features = datasets.Features(input_ids=datasets.List(datasets.Value("int32"), length))
    rows = lines.map(packed, batched=True, remove_columns="text", features=features, num_proc=2)
    rows.to_parquet(folder / "part.parquet")


def _polars(steps: Callable[[Any, Any], Any]) -> Callable[[Path, Path], None]:
    """`steps` takes a lazy frame and `polars.col`."""

    def run(source: Path, folder: Path) -> None:
        import polars as pl

        frame = pl.scan_csv(source) if source.suffix == ".csv" else pl.scan_parquet(source)
        steps(frame, pl.col).sink_parquet(folder / "part.parquet", compression="zstd")

    return run


def _filtered(frame: Any, column: Any) -> Any:
    return frame.filter(column("price") > 10).with_columns(log_price=(column("price") + 1).log())


def _first_rows(frame: Any, column: Any) -> Any:
    return frame.unique(["user_id", "item_id"], keep="first", maintain_order=True)


def _histories(frame: Any, column: Any) -> Any:
    return frame.group_by("user_id").agg(column("item_id").sort_by("time").tail(50))


def in_two_processes(peer: Callable[[Path, Path, int], None]) -> Callable[[Path, Path], None]:
    def run(source: Path, folder: Path) -> None:
        other = multiprocessing.get_context("fork").Process(target=peer, args=(source, folder, 1))
        other.start()
        peer(source, folder, 0)
        other.join()
        sys.exit(other.exitcode)

    return run


PEERS = {
    "tfx-bsl": in_two_processes(tfx_bsl),
    "Example loop": in_two_processes(example_loop),
    "ShardWriter": in_two_processes(shard_writer),
    "ShardWriter, files": in_two_processes(shard_writer_of_files),
    "DuckDB": _duckdb("FROM {source}", is_limited=False),
    "DuckDB, union_by_name": _duckdb(MANY_FILES, is_limited=False),
    "Polars": _polars(lambda frame, column: frame),
    "Polars, filter": _polars(_filtered),
    "Polars, unique": _polars(_first_rows),
    "Polars, sort": _polars(lambda frame, column: frame.sort("price")),
    "Polars, group_by": _polars(_histories),
    "DuckDB ORDER BY random()": _duckdb("FROM {source} ORDER BY random()"),
    "DuckDB ORDER BY user_id": _duckdb("FROM {source} ORDER BY user_id"),
    "DuckDB ORDER BY price": _duckdb("FROM {source} ORDER BY price"),
    "DuckDB, histories": _duckdb(HISTORIES),
    "DuckDB, first rows": _duckdb(FIRST_ROWS),
    "pandas and scikit-learn": scaler,
    "tokenizers": tokenize,
    "Hugging Face datasets": hugging_face,
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
