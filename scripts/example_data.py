"""Made-up inputs for docs/examples, each with something to learn. Sizes are at scale 1."""

from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import workloads

Random = np.random.Generator


def features(data: Path, scale: float, random: Random) -> None:
    """200,000 rows of 300 floats far from 0, and a target that follows from them."""
    rows = int(200_000 * scale)
    values = random.standard_normal((300, rows), dtype="float32")
    columns = {
        "time_id": np.arange(rows) // 2500,
        "investment_id": random.integers(0, 3774, rows),
        "target": values[:10].sum(axis=0) + random.standard_normal(rows, dtype="float32"),
    }
    columns |= {f"f_{n}": 1000 + each for n, each in enumerate(values)}
    pq.write_table(pa.table(columns), data / "features.parquet", row_group_size=rows)


def events(data: Path, scale: float, random: Random) -> None:
    """13.7 million events of a year in one row group. Each user keeps to one range of items."""
    rows = int(13_700_000 * scale)
    users = random.integers(0, rows // 60, rows)
    seconds = np.sort(random.integers(0, 365 * 86_400, rows))
    columns = {
        "user_id": users,
        "item_id": users % 25 * 10_000 + random.zipf(1.3, rows) % 10_000,
        "time": np.datetime64("2024-01-01", "ms") + seconds.astype("timedelta64[s]"),
        "price": random.lognormal(3, 1, rows).round(2),
    }
    pq.write_table(pa.table(columns), data / "events.parquet", row_group_size=rows)


def scenes(data: Path, scale: float, random: Random) -> None:
    """2,000 scenes in 20 files, 1.6 GB once decoded. The future goes on as the past went."""
    (data / "scenes").mkdir()
    rows = max(2, int(100 * scale))
    for number in range(20):
        past = random.standard_normal((rows, 20, 2), dtype="float32")
        lanes = np.zeros((rows, 450, 50, 9), "float32")
        lanes[:, :50, :12] = random.standard_normal((rows, 50, 12, 9))
        future = np.broadcast_to(past[:, -1:, :1], (rows, 30, 3))
        with h5py.File(data / f"scenes/drive{number}.h5", "w") as file:
            for name, values in {"past": past, "lanes": lanes, "future": future}.items():
                chunks = (1, *values.shape[1:])
                file.create_dataset(name, data=values, chunks=chunks, compression="lzf")


def photos(data: Path, scale: float, random: Random) -> None:
    """100,000 noisy JPEG files of three colours, and a CSV that lists them."""
    from PIL import Image

    (data / "photos").mkdir()
    lines = ["path,label"]
    for number, colour in enumerate(random.integers(0, 3, int(100_000 * scale))):
        pixels = random.integers(0, 200, (64, 64, 3), "uint8")
        pixels[..., colour] += 30
        Image.fromarray(pixels).save(data / f"photos/{number}.jpg", quality=90)
        lines.append(f"photos/{number}.jpg,{('red', 'green', 'blue')[colour]}")
    (data / "photos.csv").write_text("\n".join(lines) + "\n")


def corpus(data: Path, scale: float, random: Random) -> None:
    """11,000 long lines, 340 MB, of which 1,000 repeat others. Also a tokenizer for them."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    workloads.corpus(path := data / "corpus.txt", scale, random)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines + lines[::10]))
    words = dict.fromkeys(["<|endoftext|>", "?", *"".join(lines[:200]).split()])
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(data / "tokenizer.json"))


EXAMPLES = {each.__name__: each for each in (features, events, scenes, photos, corpus)}
