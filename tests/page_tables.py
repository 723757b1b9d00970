"""Seeded columns that are long enough to take each path through the writer of Parquet's pages."""

import numpy as np
import pyarrow as pa

ROWS = 300_000  # which is more than one page of any type


def with_nulls(random, values, share=0.2):
    values = pa.array(values)
    return values.take(pa.array(np.arange(len(values)), mask=random.random(len(values)) < share))


def texts(numbers, prefix="é"):
    """Of many lengths on both sides of eight bytes."""
    distinct, picks = np.unique(numbers, return_inverse=True)
    return pa.array([f"{prefix * (n % 5)}{n}" if n else "" for n in distinct.tolist()]).take(picks)


def flat_columns(rows=ROWS):
    random, ordinal = np.random.default_rng(0), np.arange(rows)
    few, skewed = random.integers(0, 700, rows), (random.zipf(1.2, rows) - 1) % 200_000
    # It repeats for more than a page, and then never does, so that a dictionary overflows.
    late = np.where(ordinal < 0.45 * rows, few, ordinal)
    special = np.array([0.0, -0.0, np.inf, -np.inf, 1e-40, 0.5])
    columns = {
        "unique": ordinal,
        "dense": skewed - 1000,
        "dense near the top": (2**64 - 1 - few.astype("uint64")),
        "sorted": (ordinal // 37).astype("int32"),
        "constant": np.full(rows, -7, "int8"),
        "wide range": few * 0x1E3779B97F4A7C15,
        "unsigned": (few * 6_000_000).astype("uint32"),
        "short": random.integers(-(2**15), 2**15, rows, "int16"),
        "overflowing": late << 33,
        "flag": random.random(rows) < 0.3,
        "float": random.standard_normal(rows, "float32"),
        "special floats": special.astype("float32")[few % 6],
        "with nan": np.where(few == 3, np.nan, few / 8),
        "time": pa.array(1_700_000_000_000_000 + 999 * ordinal, pa.timestamp("us")),
        "word": texts(few),
        "overflowing words": texts(late),
        "bytes": texts(skewed).cast(pa.binary()),
    }
    gaps = {f"{name} with nulls": with_nulls(random, each) for name, each in columns.items()}
    starts_null = pa.array(few, mask=ordinal < 0.9 * rows)
    return columns | gaps | {"starts null": starts_null, "all null": pa.nulls(rows, pa.string())}


def list_columns(rows=ROWS // 10):
    random = np.random.default_rng(1)
    is_null = random.random(rows) < 0.1
    edges = np.append(0, (random.integers(0, 40, rows) * ~is_null).cumsum()).astype("int32")
    few, ordinal = random.integers(0, 700, edges[-1]), np.arange(edges[-1])
    items = {
        "tokens": few.astype("int32"),
        "tokens with nulls": with_nulls(random, few),
        "floats": (few / 4).astype("float32"),
        "overflowing": np.where(ordinal < edges[-1] / 2, few, ordinal) / 3,
        "flags": few < 99,
        "words": with_nulls(random, texts(few)),
    }
    mask = pa.array(is_null)
    return {name: pa.ListArray.from_arrays(edges, own, mask=mask) for name, own in items.items()}
