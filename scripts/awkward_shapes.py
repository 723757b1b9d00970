"""Check the memory bound on seeded inputs of awkward shapes: python awkward_shapes.py FOLDER

Each job must end within its budget. It may be refused once, within that budget, and must then
end within the figure that the refusal gave.
"""

import argparse
import csv
import io
import json
import random
import re
import shutil
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import measure

MB = 10**6
SHARDTOOL = str(Path(sys.executable).with_name("shardtool"))
Chance = random.Random


def _numbers(chance: Chance) -> np.random.Generator:
    return np.random.default_rng(chance.randrange(2**32))


def _text(chance: Chance, size: int) -> str:
    kind = chance.choice(["noise", "noise", "same", "prose"])
    if kind == "noise":
        return _numbers(chance).bytes(size // 2).hex()
    return "a" * size if kind == "same" else 'So "it" is,\nné ' * (size // 16)


def _lists(sizes: np.ndarray, items: object) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)).astype("int32"), items)


def _save(table: pa.Table, path: Path, chance: Chance, kinds: str) -> None:
    """In one of these formats."""
    kind = chance.choice(kinds.split())
    path = path.with_suffix(f".{kind}")
    if kind == "parquet":
        rows = chance.choice([len(table), len(table) // 3 + 1])
        pq.write_table(table, path, row_group_size=rows, use_dictionary=chance.random() < 0.5)
    elif kind == "csv":
        with path.open("w", newline="", encoding=chance.choice(["utf-8", "cp1252"])) as file:
            csv.writer(file).writerows(
                [table.schema.names, *zip(*table.to_pydict().values(), strict=True)]
            )
    else:
        _save_objects(table.to_pylist(), path)


def _save_objects(rows: list[dict], path: Path) -> None:
    lines = map(json.dumps, rows)
    path.write_text(f"[{','.join(lines)}]" if path.suffix == ".json" else "\n".join(lines))


def wide(folder: Path, chance: Chance) -> int:
    columns = chance.choice([500, 2000, 6000])
    rows, random = chance.choice([1, 3, 6]) * 10**6 // columns, _numbers(chance)
    makers = [lambda: random.random(rows).round(3), lambda: random.integers(0, 9, rows)]
    makers.append(lambda: pa.array(["ab", "c", None]).take(random.integers(0, 3, rows)))
    table = pa.table({f"c{n}": chance.choice(makers)() for n in range(columns)})
    _save(table, folder / "a", chance, "parquet csv jsonl")
    return rows


def sparse(folder: Path, chance: Chance) -> int:
    keys, rows = chance.choice([200, 900]), chance.choice([20_000, 50_000])
    kind = chance.choice(["keys", "inner keys", "keys in lists", "short rows"])
    if kind == "short rows":
        header, full = ",".join(f"k{n}" for n in range(keys)), ",".join("1" * keys)
        (folder / "a.csv").write_text("\n".join([header, *[full] * 400, *["1,2"] * rows, ""]))
        return rows + 400
    wrap = {
        "keys": dict,
        "inner keys": lambda o: {"m": o},
        "keys in lists": lambda o: {"m": [o] * 3},
    }
    objects = [wrap[kind]({f"k{n % keys}": 1.5}) for n in range(rows)]
    _save_objects(objects, folder / chance.choice(["a.jsonl", "a.json"]))
    return rows


def nested(folder: Path, chance: Chance) -> int:
    rows, random = chance.choice([300, 20_000]), _numbers(chance)
    outer = random.integers(0, chance.choice([2, 6]) * 10**5 // rows + 2, rows)
    inner = random.integers(0, 20, outer.sum())
    values = _lists(inner, random.integers(0, chance.choice([1, 10**9]), inner.sum()))
    names = pa.array(["x", "yy"]).take(random.integers(0, 2, outer.sum()))
    items = pa.StructArray.from_arrays([values, names], ["values", "name"])
    _save(
        pa.table({"id": range(rows), "v": _lists(outer, items)}),
        folder / "a",
        chance,
        "parquet jsonl json",
    )
    return rows


def skewed(folder: Path, chance: Chance) -> int:
    """A run of large rows among very many small ones."""
    rows, random = 100_000, _numbers(chance)
    count = chance.choice([10, 200, 2000])
    sizes, at = random.integers(0, 4, rows), chance.randrange(rows - count)
    if chance.random() < 0.5:
        sizes[at : at + count] = 15_000_000 // count
        values = random.random(sizes.sum(), "float32") * chance.choice([0, 1])
        _save(
            pa.table({"id": range(rows), "v": _lists(sizes, values)}),
            folder / "a",
            chance,
            "parquet",
        )
        return rows
    texts = ["ré" * size for size in sizes]
    texts[at : at + count] = [_text(chance, 100 * MB // count) for _ in range(count)]
    _save(pa.table({"id": range(rows), "v": texts}), folder / "a", chance, "parquet csv jsonl")
    return rows


def united(folder: Path, chance: Chance) -> int:
    """Many rows of one file lack what a few rows of another have."""
    kind = chance.choice(["tensor", "hdf5", "columns", "fields", "fields in lists"])
    rows = 3000 if kind in ("tensor", "hdf5") else 60_000
    image = np.ones((5, chance.choice([64, 224]), 224, 3), chance.choice(["u1", "f4"]))
    if kind == "hdf5":
        with h5py.File(folder / "a.h5", "w") as many, h5py.File(folder / "b.h5", "w") as few:
            many["id"], few["id"], few["image"] = np.arange(rows), np.arange(5), image
        return rows + 5
    fields = {f"k{n}": 1.5 for n in range(chance.choice([100, 800]))}
    many, few = {
        "tensor": ({}, {"image": pa.FixedShapeTensorArray.from_numpy_ndarray(image)}),
        "columns": ({}, {name: [value] * 5 for name, value in fields.items()}),
        "fields": ({"m": [{"k0": 0.5}] * rows}, {"m": [fields] * 5}),
        "fields in lists": ({"m": [[{"k0": 0.5}] * 2] * rows}, {"m": [[fields]] * 5}),
    }[kind]
    pq.write_table(pa.table({"id": range(rows), **many}), folder / "a.parquet")
    pq.write_table(pa.table({"id": range(5), **few}), folder / "b.parquet")
    return rows + 5


def huge_cell(folder: Path, chance: Chance) -> int:
    """A second one, later or in another file, is larger still."""
    files, size = chance.choice([1, 2]), chance.choice([6, 15, 40]) * MB
    kind = chance.choice(["parquet", "csv", "jsonl", "json", "txt", "tar"])
    for number in range(files):
        texts = [
            "a",
            _text(chance, size // 2),
            *"b" * 2000,
            _text(chance, size + number * 9 * MB),
            "c",
        ]
        path = folder / f"{number}.{kind}"
        if kind == "txt":
            path.write_text("\n".join(text.replace("\n", " ") for text in texts))
        elif kind == "tar":
            with tarfile.open(path, "w") as archive:
                for key, data in enumerate(map(str.encode, texts)):
                    member = tarfile.TarInfo(f"{key}.bin")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
        else:
            _save(pa.table({"id": range(len(texts)), "text": texts}), path, chance, kind)
    return files * len(texts)


def shared_dictionary(folder: Path, chance: Chance) -> int:
    entries, length = chance.choice([(1_500_000, 25), (200_000, 100), (50, 20_000)])
    rows = min(2_000_000, 200 * MB // length)
    words = pa.array([f"{n:0{length}}" for n in range(entries)])
    picks = _numbers(chance).integers(0, entries, rows, "int32")
    pq.write_table(
        pa.table({"v": pa.DictionaryArray.from_arrays(picks, words)}), folder / "a.parquet"
    )
    return rows


SHAPES: list[Callable[[Path, Chance], int]] = [
    wide, sparse, nested, skewed, united, huge_cell, shared_dictionary,
]  # fmt: skip


def _steps(chance: Chance) -> list[str]:
    """Steps that fit any columns and keep every row, in any order and with repeats."""
    choices = [
        ["shuffle"],
        ["derive added=1", "where added > 0"],
        ["derive added=2", "sort added"],
        ["derive added=3", "group added"],
        ["derive added='x'", "categorify added"],
        ["derive added=0.5", "standardize added", "cast added=float16"],
        ["sample 1"],
        ["limit 100000000"],
    ]
    steps = [step for _ in range(chance.choice([1, 2, 4])) for step in chance.choice(choices)]
    steps = chance.choice([[], ["split train=0.8,val=0.2"]]) + steps
    return [word for step in steps for word in ("--step", step)]


def check(seed: int, folder: Path) -> tuple[bool, str]:
    """Whether the bound held, and what happened."""
    chance, shape = Chance(seed), SHAPES[seed % len(SHAPES)]
    source, output = folder / "in", folder / "out"
    source.mkdir(parents=True)
    rows = shape(source, chance)
    options = ["-f", chance.choice(["parquet", "tfrecord", "webdataset"])]
    options += chance.choice([[], [], ["--num-shards", "3"], ["--shuffle"], ["--stats"]])
    options += ["--workers", str(chance.choice([1, 2, 4]))]
    budget = chance.choice([200, 256, 256, 384, 512])
    if "--shuffle" not in options and chance.random() < 0.5:
        options += _steps(chance)
    story = f"{seed} {shape.__name__} {min(source.iterdir()).suffix} {' '.join(options)}:"
    for _ in range(2):
        done = measure(
            [SHARDTOOL, "convert", source, "-o", output, *options, "--max-memory", f"{budget}MB"]
        )
        outcome = "refused at" if done.status else "took"
        story += f" {outcome} {done.peak // MB} of {budget} MB in {done.seconds:.1f} s."
        figure = re.search(r"--max-memory (\d+)MB", done.messages)
        if done.peak > budget * MB or not (done.status and figure):
            break
        budget = int(figure[1])
    is_whole = (
        not done.status and json.loads((output / ".manifest.json").read_text())["rows"] == rows
    )
    shutil.rmtree(folder)
    return is_whole and done.peak <= budget * MB, story + (
        "" if is_whole else f" {done.messages[-300:]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for inputs and outputs, which are removed")
    parser.add_argument("--seeds", default="0:300", help="START:STOP[:STEP]")
    arguments = parser.parse_args()
    failures = 0
    for seed in range(*map(int, arguments.seeds.split(":"))):
        shutil.rmtree(arguments.folder / str(seed), ignore_errors=True)
        has_held, story = check(seed, arguments.folder / str(seed))
        print("ok    " if has_held else "FAILED", story, flush=True)
        failures += not has_held
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
