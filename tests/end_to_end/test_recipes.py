import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import workloads
from helpers import file, manifest

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.mk"


def make(*arguments, fails=False):
    clean = {
        name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))
    }
    done = subprocess.run(
        ["make", "-f", RECIPES, *arguments], capture_output=True, text=True, env=clean
    )
    assert bool(done.returncode) == fails, done.stderr
    return done.stdout


def workload(name):
    Path("data").mkdir(exist_ok=True)
    workloads.WORKLOADS[name](Path("data", name), 0.005, np.random.default_rng(0))
    return Path("data", name)


@pytest.mark.parametrize(
    "name, use, shown",
    [
        ("features.parquet", "features-torch", "torch.float16"),
        ("events.parquet", None, None),
        ("scenes.h5", None, None),
        ("clicks.csv", "clicks-keras", "val_loss"),
        ("corpus.txt", "corpus-stream", "lines: 50"),
    ],
)
def test_a_recipe(name, use, shown):
    source = workload(name)
    target = f"out/{source.stem}/.manifest.json"
    make(target)
    first = manifest(f"out/{source.stem}")
    assert "is up to date" in make(target)
    assert use is None or shown in make(use)

    source.touch()
    assert "shardtool convert" in make(target) and "is up to date" in make(target)
    assert manifest(f"out/{source.stem}")["shards"] == first["shards"]

    shutil.rmtree("out")
    file(source, b"\x1f\x8b\x08 damaged")
    make(target, fails=True)
    assert not Path(target).exists()


def test_the_clicks_recipe_on_s3(bucket):
    workload("clicks.csv")
    arguments = ["out/clicks-s3.json", f"S3={bucket / 'clicks'}"]
    make(arguments[0], "S3=s3://no-such-bucket/clicks", fails=True)
    assert not Path(arguments[0]).exists()
    make(*arguments)
    assert "is up to date" in make(*arguments) and len(bucket.keys("clicks")) == 4
