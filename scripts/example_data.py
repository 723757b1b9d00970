"""Made-up inputs for docs/examples, each with something to learn. Sizes are at scale 1."""

import io
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import workloads
from example_chat import chat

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
    """A zip of 100,000 noisy photos of three colours, in many sizes and kinds. A few are broken."""
    from PIL import Image

    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = [("RGB", "jpeg", {}), ("CMYK", "jpeg", {}), ("RGB", "jpeg", {"exif": turned})]
    kinds += [("RGBA", "png", {}), ("P", "png", {})]
    with zipfile.ZipFile(data / "photos.zip", "w") as archive:
        for number, colour in enumerate(random.integers(0, 3, int(100_000 * scale))):
            pixels = random.integers(0, 200, (*random.integers(40, 90, 2), 3), "uint8")
            pixels[..., colour] += 30
            mode, format, options = kinds[number % len(kinds)]
            Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), format, **options)
            content = file.getvalue()[: 500 if number % 199 == 1 else None]
            folder = ("red", "green", "blue")[colour]
            archive.writestr(f"photos/{folder}/{number}.{format}", content)


def speech(data: Path, scale: float, random: Random) -> None:
    """20,000 stereo WAV files at 22,050 Hz, and their transcripts. Each word is a tone."""
    import soundfile

    (data / "clips").mkdir()
    words, rate, lines = ["do", "re", "mi", "fa", "so"], 22_050, ["path,text"]
    seconds = np.arange(rate // 8) / rate
    tones = [
        np.sin(2 * np.pi * 400 * (n + 1) * seconds) * np.hanning(len(seconds)) for n in range(5)
    ]
    for number in range(int(20_000 * scale)):
        said = random.integers(0, len(words), random.integers(2, 12))
        samples = np.concatenate([tones[word] for word in said])[:, None] / 2
        noisy = samples + random.normal(0, 0.01, (len(samples), 2))
        soundfile.write(data / f"clips/{number}.wav", noisy, rate)
        lines.append(f"clips/{number}.wav,{' '.join(words[word] for word in said)}")
    (data / "transcripts.csv").write_text("\n".join(lines) + "\n")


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
    (data / "tokenizer_config.json").write_text('{"eos_token": "<|endoftext|>"}')


EXAMPLES = {
    each.__name__: each for each in (features, events, scenes, photos, speech, corpus, chat)
}
