"""The manual's `sh`, `console` and `python` blocks run, and it names every option."""

import inspect
import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import chats
import h5py
import numpy as np
import pytest
import typer
import workloads
from helpers import file, picture, tokenizer

import shardtool
from shardtool._cli.main import make_app
from shardtool._core.risks import RISKS
from shardtool._diagnose.contents import CODES
from shardtool._diagnose.findings import _CHECKS
from shardtool._options.declare import options_of
from shardtool._options.groups import FOR_READING
from shardtool._options.keywords import ReadingKeywords
from shardtool._steps import STEPS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(make_app()).commands


def examples(page):
    return re.findall(r"^```(sh|console|python)\n(.*?)^```", page.read_text(), re.S | re.M)


def make_inputs():
    for name, write in workloads.WORKLOADS.items():
        write(Path(name), 0.004, np.random.default_rng(0))
    subprocess.run([sys.executable, ROOT / "scripts/demo_logs.py", "logs"], check=True)
    np.save("x.npy", np.zeros((500, 28, 28), "uint8")), np.save("y.npy", np.arange(500) % 10)
    with h5py.File("robot.h5", "w") as h5:
        for number in range(12):
            h5[f"data/demo_{number}/action"] = np.full((40 + number, 3), 0.5, "float32")
            h5[f"data/demo_{number}/reward"] = np.zeros(40 + number, "float32")
    file(
        "photos.csv", "path,label\n" + "".join(f"photos/class0{n}/{n}.jpg,{n}\n" for n in range(9))
    )
    file("broken.csv", "id,name\n1,a\n2,b,c\n3,d\n")
    tokenizer()
    chats.make_inputs_of_the_manual()
    with zipfile.ZipFile("pictures.zip", "w") as archive:
        for number in range(4):
            archive.writestr(f"{number % 2}/{number}.jpg", picture(f"coco/{number}.jpg", number))
    file("coco/images.jsonl", "".join(f'{{"id": {n}, "file_name": "{n}.jpg"}}\n' for n in range(4)))
    file("coco/annotations.jsonl", '{"image_id": 1, "bbox": [0, 0, 2, 2], "category_id": 7}\n' * 2)


def transcript(block):
    """A `console` block, with what its commands print today."""
    shown, environment = "", os.environ | {"COLUMNS": "100"}
    for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.M):
        printed = subprocess.check_output(
            ["bash", "-c", command], stderr=subprocess.STDOUT, text=True, env=environment
        )
        shown += f"$ {command}\n{printed}"
    return shown


def without_measures(text):
    return re.sub(r"[\d.,]+ (s|B|kB|MB)\b", "", text).split()


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("inputs")):
        make_inputs()
    return folder


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, inputs, bucket):
    shutil.copytree(inputs, ".", dirs_exist_ok=True)
    blocks = [
        (kind, code.replace("s3://bucket", f"s3://{bucket.name}")) for kind, code in examples(page)
    ]
    for block in (code for kind, code in blocks if kind == "console"):
        assert without_measures(transcript(block)) == without_measures(block)
    for language, program in (("sh", ["bash", "-euo", "pipefail"]), ("python", [sys.executable])):
        code = "\n".join(code for kind, code in blocks if kind == language)
        done = subprocess.run([*program, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_every_command_option_and_finding_is_documented():
    pages = ("commands.md", "inspect.md", "updating.md", "steps.md", "recipes.md")
    manual = "".join((ROOT / "docs" / page).read_text() for page in pages)
    wanted = {f"shardtool {name}" for name in COMMANDS} | {*_CHECKS, *CODES, *RISKS}
    wanted |= {"unfinished-dataset", "refused"}
    for command in COMMANDS.values():
        wanted |= {
            flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"
        }
    assert len(wanted) > 60
    assert not [word for word in wanted if not re.search(rf"(?<![\w-]){word}(?![\w-])", manual)]


def test_every_step_is_in_the_table_of_steps():
    page = (ROOT / "docs/steps.md").read_text()
    assert not [name for name in STEPS if not re.search(rf"^\| .*`{name}[ `]", page, re.M)]


def test_the_typed_keywords_are_the_declared_options():
    flags = {p.name for p in COMMANDS["convert"].params} - {"json", "quiet", "debug", "help_all"}
    assert flags | {"no_header"} == inspect.signature(shardtool.convert).parameters.keys()
    reading = options_of(*FOR_READING).keys()
    assert reading | {"no_header"} == ReadingKeywords.__annotations__.keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
        anchors = {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
        assert not anchor or anchor in anchors, (path, anchor)
