"""How the examples behave under Make. `make examples` runs their training."""

import os
import shutil
import subprocess
from pathlib import Path

import example_data
import numpy as np
from helpers import file, manifest

EXAMPLES = Path(__file__).parents[2] / "docs/examples/Makefile"


def make(*arguments, fails=False):
    clean = {
        name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))
    }
    done = subprocess.run(
        ["make", "-f", EXAMPLES, *arguments], capture_output=True, text=True, env=clean
    )
    assert bool(done.returncode) == fails, done.stderr
    return done.stdout


def make_data(write):
    Path("data").mkdir()
    write(Path("data"), 0.002, np.random.default_rng(0))


def test_a_manifest_is_a_sound_target():
    make_data(example_data.features)
    source, target = Path("data/features.parquet"), "out/features/.manifest.json"
    make(target)
    first = manifest("out/features")
    assert "is up to date" in make(target)

    source.touch()
    assert "shardtool convert" in make(target) and "is up to date" in make(target)
    assert manifest("out/features")["shards"] == first["shards"]

    shutil.rmtree("out")
    file(source, b"\x1f\x8b\x08 damaged")
    make(target, fails=True)
    assert not Path(target).exists()


def test_a_copy_of_the_manifest_stands_for_a_dataset_on_s3(bucket):
    make_data(example_data.photos)
    arguments = ["out/photos.json", f"S3={bucket / 'photos'}"]
    make(arguments[0], "S3=s3://no-such-bucket/photos", fails=True)
    assert not Path(arguments[0]).exists()
    make(*arguments)
    assert "is up to date" in make(*arguments) and len(bucket.keys("photos/train")) == 1
