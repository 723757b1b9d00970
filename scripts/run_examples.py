"""Run docs/examples on made-up data. Each must convert within 512MB, and its loss must fall."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from example_data import EXAMPLES
from measure import measure
from s3_server import Bucket, S3Server, stay_on_loopback

MAKEFILE = Path(__file__).absolute().parents[1] / "docs/examples/Makefile"
MOST_MEMORY = 512_000_000


def run(name: str, make: list[str]) -> str:
    """Returns its line in the table."""
    target = "out/photos.json" if name == "photos" else f"out/{name}/.manifest.json"
    converted = measure([*make, target])
    print(converted.messages, flush=True)
    if converted.status or converted.peak > MOST_MEMORY:
        sys.exit(f"{name} failed, or took {converted.peak:,} bytes")
    trained = subprocess.run([*make, name], capture_output=True, text=True)
    print(trained.stdout, flush=True)
    losses = list(map(float, re.findall(r"\bloss\W+([\d.e+-]+)", trained.stdout)))
    if trained.returncode or not losses[-1] < 0.9 * losses[0]:
        sys.exit(f"{trained.stderr}\n{name} failed, or its loss did not fall: {losses}")
    cost = f"{converted.seconds:.1f} | {converted.peak / 1e6:.0f}"
    return f"| {name} | {cost} | {losses[0]:.3g} | {losses[-1]:.3g} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="is made, and removed at the end")
    parser.add_argument("names", nargs="*", default=list(EXAMPLES))
    parser.add_argument("--scale", type=float, default=0.02)
    parser.add_argument("--tokenizer", default="data/tokenizer.json")
    given = parser.parse_args()
    stay_on_loopback()
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", MAKEFLAGS="")
    lines = ["| Example | s | Peak MB | First loss | Last loss |", "|---|--:|--:|--:|--:|"]
    with ExitStack() as stack:
        given.folder.mkdir(parents=True)
        stack.callback(shutil.rmtree, folder := given.folder.absolute())
        stack.callback((server := S3Server(folder / "s3")).stop)
        os.environ["AWS_ENDPOINT_URL"] = server.url
        settings = [f"S3={Bucket(server) / 'photos'}", f"TOKENIZER={given.tokenizer}"]
        settings.append(f"CHAT_MODEL={given.tokenizer}")
        for name in given.names:
            (data := folder / name / "data").mkdir(parents=True)
            EXAMPLES[name](data, given.scale, np.random.default_rng(0))
            make = ["make", "--no-print-directory", "-C", str(data.parent), "-f", str(MAKEFILE)]
            lines.append(run(name, [*make, *settings]))
            shutil.rmtree(data.parent)
    print("\n".join(lines))


if __name__ == "__main__":
    main()
