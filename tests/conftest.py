import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

# Before anything can import an S3 client: dummy keys, and nowhere to go but loopback.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_PROXY="127.0.0.1,localhost",
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    CUDA_VISIBLE_DEVICES="",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)
sys.path.append(str(Path(__file__).parents[1] / "scripts"))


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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class S3Server:
    """moto, or MinIO where SHARDTOOL_TEST_MINIO names its program."""

    def __init__(self, folder):
        import boto3

        port, minio = free_port(), os.environ.get("SHARDTOOL_TEST_MINIO")
        self.url, self.checks_keys = f"http://127.0.0.1:{port}", bool(minio)
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        if minio:
            command = [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)]
        settings = {
            "MINIO_ROOT_USER": "testkey",
            "MINIO_ROOT_PASSWORD": "testsecret",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            "HOME": str(folder.parent),
        }
        silence = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, env=os.environ | settings, **silence)
        self.client = boto3.client("s3", endpoint_url=self.url)
        deadline = time.monotonic() + 60
        while True:
            try:
                socket.create_connection(("127.0.0.1", port)).close()
                self.client.list_buckets()
                return
            except Exception:
                if time.monotonic() > deadline:
                    self.stop()
                    raise
                time.sleep(0.1)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Bucket:
    def __init__(self, server):
        self.server, self.client, self.name = server, server.client, f"b{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return self / key

    def keys(self, prefix=""):
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix)
        return [each["Key"] for each in listed.get("Contents", [])]

    def files(self, prefix):
        return {
            key.removeprefix(f"{prefix}/"): self.client.get_object(Bucket=self.name, Key=key)[
                "Body"
            ].read()
            for key in self.keys(f"{prefix}/")
        }

    def open_uploads(self, key=""):
        return self.client.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads", [])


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
