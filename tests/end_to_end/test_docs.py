"""The manual's `sh` and `python` blocks run, and it names every option."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
import workloads

import shardtool
from shardtool._cli.main import make_app
from shardtool._diagnose.findings import _CHECKS
from shardtool._options.declare import options_of
from shardtool._options.spec import FOR_READING

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(make_app()).commands


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, bucket):
    Path("logs").mkdir()
    for name, write in workloads.WORKLOADS.items():
        write(Path(name), 0.004, np.random.default_rng(0))
    Path("logs/day1.csv").write_bytes(Path("clicks.csv").read_bytes())
    blocks = [
        (kind, code.replace("s3://bucket", f"s3://{bucket.name}")) for kind, code in examples(page)
    ]
    for language, program in (("sh", ["bash", "-euo", "pipefail"]), ("python", [sys.executable])):
        code = "\n".join(code for kind, code in blocks if kind == language)
        done = subprocess.run([*program, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_every_command_option_and_finding_is_documented():
    manual = (ROOT / "docs/commands.md").read_text()
    wanted = {f"shardtool {name}" for name in COMMANDS} | {*_CHECKS, "unfinished-dataset"}
    for command in COMMANDS.values():
        wanted |= {
            flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"
        }
    assert len(wanted) > 60
    assert not [word for word in wanted if not re.search(rf"(?<![\w-]){word}(?![\w-])", manual)]


def test_the_typed_keywords_are_the_declared_options():
    flags = {p.name for p in COMMANDS["convert"].params} - {"json", "quiet", "debug"}
    assert flags | {"no_header"} == inspect.signature(shardtool.convert).parameters.keys()
    reading = options_of(*FOR_READING).keys()
    assert reading | {"no_header"} == shardtool._api._Reading.__annotations__.keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
