import base64
import json
import os
import pty
import subprocess

import pytest
from helpers import parquet, picture, run


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run(["shardtool", *arguments], stdout=terminal, check=True)
        os.write(theirs, b"END")
        shown = b""
        while not shown.endswith(b"END"):
            shown += screen.read(4096)
    return shown.decode().splitlines()[:-1]


@pytest.mark.slow
def test_long_bytes_are_shown_as_their_kind_and_size():
    photo = picture("a.jpg").ljust(474_000)
    parquet("in.parquet", {"data": [photo, b"ab", None], "more": [[{"x": bytes(2000)}], [], None]})
    assert list(map(json.loads, on_a_terminal("cat", "in.parquet"))) == [
        {"data": "<jpg image, 474 kB>", "more": [{"x": "<bytes, 2.0 kB>"}]},
        {"data": "YWI=", "more": []},
        {"data": None, "more": None},
    ]
    assert on_a_terminal("cat", "in.parquet", "--to", "csv")[1].startswith('"<jpg image, 474 kB>"')
    piped = json.loads(run("cat", "in.parquet", "-n", 1).stdout)
    assert base64.b64decode(piped["data"]) == photo
