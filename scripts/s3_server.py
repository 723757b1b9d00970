"""An S3 server on loopback, for the tests, the recipes and the benchmark."""

import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any


def stay_on_loopback() -> None:
    """Before anything makes an S3 client: dummy keys, and nowhere else to go."""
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
    )


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class S3Server:
    """moto, or MinIO where SHARDTOOL_TEST_MINIO names its program."""

    def __init__(self, folder: Path) -> None:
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

    def keys_with(self, policy: str) -> dict[str, str]:
        """Storage options with no more rights than this policy gives."""
        import boto3

        role = {"RoleArn": "arn:aws:iam::0:role/unused", "RoleSessionName": "test"}
        given = boto3.client("sts", endpoint_url=self.url).assume_role(Policy=policy, **role)
        names = {"key": "AccessKeyId", "secret": "SecretAccessKey", "token": "SessionToken"}
        return {ours: given["Credentials"][theirs] for ours, theirs in names.items()}

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Bucket:
    def __init__(self, server: S3Server) -> None:
        self.server, self.client, self.name = server, server.client, f"b{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=self.name)

    def __truediv__(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def put(self, key: str, data: Any) -> str:
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return self / key

    def keys(self, prefix: str = "") -> list[str]:
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix)
        return [each["Key"] for each in listed.get("Contents", [])]

    def files(self, prefix: str) -> dict[str, bytes]:
        def read(key: str) -> bytes:
            return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

        return {key.removeprefix(f"{prefix}/"): read(key) for key in self.keys(f"{prefix}/")}

    def open_uploads(self, key: str = "") -> list[dict]:
        return self.client.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads", [])
