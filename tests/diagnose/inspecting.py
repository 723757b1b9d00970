"""What the tests of `inspect` share. They run it in this process, which is many times faster."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import numpy as np
import pytest

from shardtool._cli.main import make_app


def command(*words, status=0):
    with (
        patch("shardtool._cli.signals.watch_signals"),  # The signals are pytest's.
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as messages,
        pytest.raises(SystemExit) as done,
    ):
        make_app(words[0])(list(map(str, words[1:])))
    assert done.value.code == status, messages.getvalue()
    return out.getvalue() if status == 0 or out.getvalue() else messages.getvalue()


def report(*arguments, status=0):
    return json.loads(command("inspect", *arguments, "--json", status=status))


def findings(*arguments):
    return {each["code"]: each for each in report(*arguments, "--stats")["findings"]}


def profile(*arguments):
    (found,) = report(*arguments, "--stats")["profiles"]
    return {column["name"]: column for column in found["columns"]}


def run_fix(fix):
    """Gives the folder that it wrote."""
    words = shlex.split(fix)
    command(*words[1:])
    return words[words.index("-o") + 1]


def image(seed, size=(24, 16), format="JPEG"):
    from PIL import Image

    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(data := io.BytesIO(), format)
    return data.getvalue()


def sound(seed, seconds=0.5, format="WAV"):
    soundfile = pytest.importorskip("soundfile")
    samples = np.random.default_rng(seed).uniform(-0.5, 0.5, int(8000 * seconds))
    soundfile.write(data := io.BytesIO(), samples, 8000, format=format)
    return data.getvalue()
