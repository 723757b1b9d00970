import os
import shutil
import sys
from pathlib import Path

import pytest
from s3_server import Bucket, S3Server, stay_on_loopback

stay_on_loopback()
os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    CUDA_VISIBLE_DEVICES="",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def corpus():
    folder = Path(__file__).parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of public files is not here")
    return folder


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    return Bucket(s3_server)


def pytest_collection_modifyitems(items):
    for item in items:
        if "s3_server" in item.fixturenames:
            item.add_marker("s3")


def pytest_assertrepr_compare(op, left, right):
    """Name the files that differ. In CI, pytest would spend minutes on a diff of their bytes."""
    is_folder = [
        isinstance(side, dict) and {*map(type, side.values())} == {bytes} for side in (left, right)
    ]
    if op == "==" and all(is_folder):
        differing = [name for name in left | right if left.get(name) != right.get(name)]
        return [f"these files differ: {differing}"]
    return None
