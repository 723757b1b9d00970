"""An S3 server on loopback."""

import os
import socket
import subprocess
import sys
import time
import uuid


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
