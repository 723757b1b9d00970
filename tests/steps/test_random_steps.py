"""Random sets of steps, against a plain version that holds all rows as dicts."""

import random
import statistics
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
from helpers import FORMATS, contents, exact, manifest, parquet, read, squeeze, tokenizer

import shardtool


def rows_for(draw):
    def sometimes_null(value):
        return None if draw.random() < 0.1 else value

    return [
        {
            "id": number,
            "user": sometimes_null(draw.randrange(25)),
            "item": sometimes_null(f"i{draw.randrange(60)}"),
            "x": sometimes_null(draw.gauss(1000, 0.1)),
            "y": draw.random(),
            "text": "the dog " * draw.randrange(6),
        }
        for number in range(draw.choice([1, 30, 700]))
    ]


def options_for(draw):
    choices = {
        "derive": "z=coalesce(user, 7) * 2",
        "where": draw.choice(["y < 0.7", "user > 3", "id < 0"]),
        "dedupe": draw.choice(["user,item", "item"]),
        "split_by": "if(id % 3 = 1, 'val', 'train')",
        "categorify": "item",
        "standardize": "x=float64",
        "sort_by": "y:desc",
        "tokenize": "text=tokenizer.json",
    }
    options = {name: value for name, value in choices.items() if draw.random() < 0.5}
    ending = draw.choice(["collect", "pack", "stack", ""])
    if ending == "collect":
        options |= {"group_by": "user", "collect": "id,item"}
        options |= {"last": draw.choice([None, 4]), "min_group": draw.choice([None, 3])}
    elif ending == "pack":
        options |= {"tokenize": choices["tokenize"], "pack": 5, "pack_separator": 0}
    elif ending == "stack":
        options |= {"stack": "both=y,id"}
    return options


def filtered(rows, options):
    if "derive" in options:
        rows = [row | {"z": 14 if row["user"] is None else 2 * row["user"]} for row in rows]
    tests = {
        "y < 0.7": lambda row: row["y"] < 0.7,
        "user > 3": lambda row: (row["user"] or 0) > 3,
        "id < 0": lambda row: False,
    }
    rows = list(filter(tests.get(options.get("where")), rows))
    first = {}
    for row in rows:
        first.setdefault(tuple(row[name] for name in options.get("dedupe", "id").split(",")), row)
    return list(first.values())


def fit(rows, known, options):
    counts = Counter(row["item"] for row in known if row["item"])
    ids = {item: n for n, item in enumerate(sorted(counts, key=lambda i: (-counts[i], i)), 2)}
    values = [row["x"] for row in known if row["x"] is not None] or [0]
    mean, std = statistics.fmean(values), statistics.pstdev(values)
    for row in rows:
        if "categorify" in options:
            row["item"] = ids.get(row["item"], 1) if row["item"] else 0
        if "standardize" in options and row["x"] is not None:
            row["x"] = pytest.approx(std and (row["x"] - mean) / std, abs=1e-6)


def finished(rows, options, encode):
    if "sort_by" in options:
        rows = sorted(rows, key=lambda row: -row["y"])
    if "collect" in options:
        groups = defaultdict(list)
        for row in rows:
            groups[row["user"]].append(row)
        rows = [
            own[-1]
            | {n: [row[n] for row in own[-(options["last"] or 0) :]] for n in ("id", "item")}
            for own in groups.values()
            if len(own) >= (options["min_group"] or 1)
        ]
    if "tokenize" in options:
        rows = [row | {"text": encode(row["text"])} for row in rows]
    if "pack" in options:
        tokens = [token for row in rows for token in [*row["text"], 0]]
        rows = [{"text": tokens[at - 5 : at]} for at in range(5, len(tokens) + 1, 5)]
    for row in rows if "stack" in options else ():
        row["both"] = [row.pop("y"), row.pop("id")]
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_steps(seed, monkeypatch):
    draw, encode = random.Random(seed), tokenizer()
    rows, options = rows_for(draw), options_for(draw)
    kinds = {"user": pa.int64(), "item": pa.string(), "x": pa.float64()}
    table = pa.table({name: pa.array([r[name] for r in rows], kinds.get(name)) for name in rows[0]})
    for number, part in enumerate(np.array_split(np.arange(len(rows)), 3)):
        parquet(f"in/{number}.parquet", table.take(part), row_group_size=100)
    output = {"allow_empty": True, "shard_rows": 150, **exact(draw.choice(FORMATS))}
    shardtool.convert("in", "out", **options, **output)

    splits = defaultdict(list)
    for row in (kept := filtered(rows, options)):
        splits[
            ("val" if row["id"] % 3 == 1 else "train") if "split_by" in options else None
        ].append(row)
    fit(kept, [dict(row) for row in splits.get("train") or kept], options)
    assert list(manifest()["splits"]) == sorted(filter(None, splits))
    for name, own in splits.items():
        found, expected = read("out", split=name).to_pylist(), finished(own, options, encode)
        if "collect" in options:  # groups are in the order of their hashes
            found, expected = (sorted(each, key=lambda r: r["id"]) for each in (found, expected))
        assert found == expected
    if not options.keys() & {"collect", "pack"}:
        assert manifest()["rows"] + sum(manifest()["dropped"].values()) == len(rows)

    squeeze(monkeypatch)
    shardtool.convert("in", "tight", **options, **output, workers=1)
    assert contents("tight") == contents("out")
