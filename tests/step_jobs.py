"""Jobs that together use every step and every new kind of input, for tests of the engines."""

from pathlib import Path

import chats
import h5py
import numpy as np
import soundfile
from helpers import file, mixed, parquet, picture, tokenizer

JOBS = {
    "histories": {
        "inputs": "in/table.parquet",
        "derive": "user=id % 97",
        "where": "x > -2",
        "dedupe": "user,word",
        "split_by": "if(id < 3000, 'train', 'val')",
        "categorify": "word",
        "standardize": "x,n",
        "group_by": "user",
        "sort_by": "x",
        "collect": "word",
        "last": 9,
        "stack": "numbers=x,n",
    },
    "tokens": {
        "inputs": "in/table.parquet",
        "sample": 0.5,
        "split": "a=0.7,b=0.3",
        "stratify": "word",
        "tokenize": "word=tokenizer.json",
        "pack": 16,
        "pack_separator": "<eos>",
        "format": "tfrecord",
        "num_shards": 5,
    },
    "steps": {
        "inputs": "in/table.parquet",
        "steps": [
            "sort x",
            "dedupe word",
            "derive user=id % 37",
            "split train=0.7,val=0.3 by=user",
            "group user order=n",
            "where id % 5 > 0",
            "categorify word",
            "collect word by=user",
            "shuffle",
            "standardize x",
            "sample 0.9",
        ],
    },
    "joined": {
        "inputs": "in/table.parquet",
        "steps": [
            "derive key=id % 50",
            "join in/keys.csv on=key",
            "dedupe word near=0.8",
            "split train=0.7,val=0.3",
            "fill n with=mean",
            "labels kind",
        ],
        "partition_by": "kind",
    },
    "chats": {
        "inputs": "chats.jsonl",
        "steps": ["chat messages with=model", "shuffle", "pack length=512 whole=true"],
    },
    "resized": {"inputs": "in/pictures", "steps": ["image image size=8", "shuffle"]},
    "resampled": {"inputs": "in/clips", "steps": ["audio audio rate=8000"]},
    "embedded": {"inputs": "in/paths.csv", "embed": "path", "skip_bad_rows": True, "shuffle": True},
    "photos": {"inputs": "in/photos", "format": "webdataset", "num_shards": 4},
    "episodes": {"inputs": "in/*.h5", "hdf5_group": "demo*", "hdf5_rows": "group", "shard_rows": 2},
    "arrays": {"inputs": "in/*.npy", "zip": True, "num_shards": 3},
}


def make_inputs():
    tokenizer(), parquet("in/table.parquet", mixed(4000), row_group_size=500)
    paths = [file(f"in/photos/{n % 3}/{n}.jpg", b"\xff\xd8\xff" + bytes(n)) for n in range(30)]
    file("in/paths.csv", "\n".join(["path", "gone", *(path[3:] for path in paths)]))
    file("in/keys.csv", "key,kind\n" + "".join(f"{n},kind {n % 3}\n" for n in range(40)))
    chats.make_inputs_of_the_manual()
    Path("in/clips").mkdir()
    for number in range(12):
        soundfile.write(
            f"in/clips/{number}.wav", np.sin(np.arange(2000) / (1 + number)) / 2, 22_050
        )
        picture(f"in/pictures/{number % 2}/{number}.png", number)
    for name in "xy":
        np.save(f"in/{name}.npy", np.arange(60).reshape(20, 3))
        with h5py.File(f"in/{name}.h5", "w") as h5:
            h5.update({f"demo{n}/steps": np.ones((n, 2)) for n in range(1, 4)})
