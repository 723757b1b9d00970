import base64
import gzip
import hashlib
import http.server
import itertools
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    assert_same,
    columns,
    contents,
    each_format,
    file,
    mixed,
    parquet,
    picture,
    read,
    refused,
    run,
    start,
    wait_until,
)
from pyarrow import feather
from s3_server import Bucket, S3Server
from servers import proxy, serving

import shardtool
from shardtool._core.storage import Place, remote, s3_uploads
from shardtool._dataset import lock


def blobs(megabytes):
    random = np.random.default_rng(0)
    return parquet(
        "blobs.parquet",
        {"blob": [random.bytes(100_000) for _ in range(10 * megabytes)]},
        row_group_size=50,
    )


@each_format
def test_both_ways_with_the_same_bytes_as_on_disk(bucket, format):
    table = mixed(3000)
    parquet("in.parquet", table, row_group_size=500)
    bucket.put("in/a.parquet", Path("in.parquet").read_bytes())
    run("convert", bucket / "in/*.parquet", "-o", bucket / "o [1]", "-f", format, "--num-shards", 3)
    shardtool.convert("in.parquet", "out", format=format, num_shards=3)
    remote_files, local_files = bucket.files("o [1]"), contents("out")
    assert b"testsecret" not in remote_files.pop(".manifest.json")
    del local_files[".manifest.json"]
    assert remote_files == local_files
    dataset = shardtool.open(bucket / "o [1]")
    assert_same(dataset.to_arrow(), table)
    assert dataset[-1]["id"] == 2999
    assert next(iter(dataset.to_torch(4)))["id"].tolist() == [0, 1, 2, 3]
    run("verify", bucket / "o [1]")


def test_csv_and_hdf5_inputs_and_remote_scratch(bucket):
    with h5py.File("a.h5", "w") as h5:
        h5.create_dataset("a", data=[3, 4], compression="gzip")
    bucket.put("in/1.csv", b"a\n1\n2\n")
    bucket.put("in/2.h5", Path("a.h5").read_bytes())
    shardtool.convert(bucket / "in", "out", sort_by="a:desc", scratch=bucket / "scratch")
    assert columns("out") == {"a": [4, 3, 2, 1]} and not bucket.keys("scratch")
    with h5py.File("a.h5", "a") as h5:
        h5["link"] = h5py.ExternalLink("other.h5", "/a")
    with refused("only from a local disk"):
        read(bucket.put("linked.h5", Path("a.h5").read_bytes()))


def test_a_killed_upload_is_aborted_by_the_rerun(bucket):
    arguments = ["convert", blobs(60), "-o", bucket / "out", "-f", "tfrecord", "--num-shards", 2]

    def uploads():
        marked = [
            key.removesuffix(".uploading") for key in bucket.keys("") if key.endswith(".uploading")
        ]
        return [upload for key in marked for upload in bucket.open_uploads(key)]

    with start(*arguments, "--compression-level", 9) as process:
        wait_until(uploads, process)
        process.kill()
    left = uploads()
    assert left
    run(*arguments, "--compression-level", 9)
    assert not bucket.open_uploads(left[0]["Key"]) and len(bucket.keys()) == 3
    assert read(bucket / "out") == read("blobs.parquet")


def test_each_part_of_a_copy_is_retried_on_its_own(bucket, monkeypatch):
    monkeypatch.setattr(s3_uploads, "COPY_PART", 5 * 2**20)
    asked, together = [], threading.Barrier(3, timeout=10)

    def fault(handler):
        if span := handler.headers.get("x-amz-copy-source-range"):
            asked.append(span)
            if asked.count(span) == 1:
                together.wait()
                return 503 if span.startswith("bytes=0-") else None
        return None

    with proxy(bucket, [], fault) as url:
        shardtool.convert(blobs(12), bucket / "out", storage_options={"endpoint_url": url})
    assert [asked.count(span) for span in sorted(set(asked))] == [2, 1, 1]
    assert not bucket.open_uploads("out/part-00000-of-00001.parquet")
    assert read(bucket / "out") == read("blobs.parquet") and len(bucket.keys()) == 2


@pytest.mark.parametrize("size, expected", [(10**9, 0), (2 * 10**12, 0), (4 * 10**12, 4 * 10**12)])
def test_a_large_shard_stays_within_the_limit_on_parts(size, expected):
    parts = [
        s3_uploads.part_size(number, expected) for number in range(1, s3_uploads.MAX_PARTS + 1)
    ]
    assert sum(parts) >= size and min(parts) >= 5 * 2**20 and max(parts) <= 5 * 2**30
    used = next(n for n, total in enumerate(itertools.accumulate(parts), 1) if total >= expected)
    assert len(set(parts[:used])) == 1


def test_passing_faults_are_retried(bucket):
    source, log = bucket.put("in.parquet", Path(blobs(20)).read_bytes()), []
    faults = itertools.cycle([None, None, 503, None, None, None, 0, None, None, 500, None])
    with proxy(bucket, log, lambda handler: next(faults)) as url:
        run("convert", source, "-o", bucket / "out", "--storage-option", f"endpoint_url={url}")
    assert {0, 500, 503} <= {status for status, _ in log}
    assert read(bucket / "out") == read("blobs.parquet") and len(bucket.keys("out")) == 2


def test_inspect_reads_only_footers_and_samples(bucket):
    bucket.put("in/a.parquet", Path(blobs(30)).read_bytes())
    bucket.put("in/b.csv", b"a,b\n" + b"12345,some text here\n" * 1_500_000)
    log = []
    with proxy(bucket, log) as url:
        report = json.loads(
            run(
                "inspect", bucket / "in", "--json", "--storage-option", f"endpoint_url={url}"
            ).stdout
        )
    assert sum(size for _, size in log) < 6e6
    exact, estimated = report["files"]
    assert (exact["rows"], exact["rows_estimated"], estimated["rows_estimated"]) == (
        300,
        False,
        True,
    )
    assert estimated["rows"] == pytest.approx(1_500_000, rel=0.05)


def test_a_missing_bucket(bucket):
    file("a.csv", "a\n1\n")
    for source, output in (
        ("a.csv", "s3://no-such-bucket/out"),
        ("s3://no-such-bucket/a.csv", "out"),
    ):
        assert "bucket does not exist" in run("convert", source, "-o", output, status=1).stderr
    assert "no-such-bucket" not in [
        each["Name"] for each in bucket.client.list_buckets()["Buckets"]
    ]


def test_wrong_or_missing_keys(bucket):
    file("a.csv", "a\n1\n")
    arguments = [
        "convert",
        "a.csv",
        "-o",
        bucket / "out",
        "--storage-option",
        "key=who",
        "--storage-option",
        "secret=hush-hush",
    ]
    with proxy(bucket, [], lambda handler: None if bucket.server.checks_keys else 403) as url:
        message = run(*arguments, "--storage-option", f"endpoint_url={url}", status=1).stderr
    assert "access denied" in message and "hush-hush" not in message
    keyless = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    assert "no credentials" in run(*arguments[:4], status=1, env=keyless).stderr
    file("credentials", "[mine]\naws_access_key_id=testkey\naws_secret_access_key=testsecret\n")
    run(
        *arguments[:4],
        env=keyless | {"AWS_PROFILE": "mine", "AWS_SHARED_CREDENTIALS_FILE": "credentials"},
    )


@pytest.mark.s3
def test_a_server_that_goes_away(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    try:
        bucket = Bucket(server)
        arguments = [
            "convert",
            parquet("in.parquet", mixed(5000)),
            "-o",
            bucket / "out",
            "--num-shards",
            500,
        ]
        with start(*arguments, env=os.environ | {"AWS_ENDPOINT_URL": server.url}) as process:
            wait_until(lambda: len(bucket.keys()) > 5, process)
            server.stop()
            assert process.wait(90) == 1
            message = process.stderr.read()
    finally:
        server.stop()
    assert "cannot be reached" in message and "Traceback" not in message


def test_a_server_that_resets_connections_leaves_one_message():
    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.request.close()

    # Many attempts, because the reset has to land between connecting and sending.
    program = """
from shardtool._core.runtime.process import tune_process
tune_process()
from shardtool._core.errors import StorageError
from shardtool._core.storage import Place, remote
remote._PAUSES = (0,) * 300
try:
    Place.parse("s3://bucket/key").write(bytes(1000))
except StorageError as error:
    print(error)
"""
    with serving(Handler) as url:
        environment = os.environ | {"AWS_ENDPOINT_URL": url}
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert b"cannot be reached" in done.stdout and not done.stderr


def test_the_lease_of_a_vanished_machine_runs_out(bucket, monkeypatch):
    monkeypatch.setattr(lock, "LEASE", 1)
    bucket.put("out/.shardtool/lock", b'{"token": "x", "machine": "another", "process": 1}')
    shardtool.convert(file("a.csv", "a\n1\n"), bucket / "out")
    assert len(bucket.keys()) == 2


def test_a_job_that_lost_its_lease_stops(bucket):
    lease = lock.acquire(Place.parse(bucket / "out/.shardtool"))
    bucket.put("out/.shardtool/lock", b'{"token": "the next job"}')
    with refused("Another shardtool job"):
        lease.check()
    lease.release()
    assert bucket.keys() == ["out/.shardtool/lock"]


def test_a_missing_back_end_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with refused(r"shardtool\[s3\]"):
        shardtool.open("s3://never-connected/a.csv")


def traffic(bucket, source, **options):
    """The requests and bytes of a conversion to disk."""
    log = []
    with proxy(bucket, log) as url:
        shardtool.convert(
            source, "out", overwrite=True, storage_options={"endpoint_url": url}, **options
        )
    return len(log), sum(size for _, size in log)


@pytest.mark.parametrize(
    "options",
    [{}, {"columns": "c3,c4,c17"}, {"shuffle": True}, {"format": "tfrecord", "num_shards": 7}],
)
def test_each_byte_of_parquet_is_downloaded_once(bucket, options):
    random = np.random.default_rng(0)
    texts = {f"c{n}": random.bytes(40 * 24_000).hex(" ", 40).split() for n in range(20)}
    path = parquet("in.parquet", texts, row_group_size=8000)
    chosen = options.get("columns", ",".join(texts)).split(",")
    groups = pq.read_metadata(path).to_dict()["row_groups"]
    chunks = [chunk for group in groups for chunk in group["columns"]]
    held = sum(each["total_compressed_size"] for each in chunks if each["path_in_schema"] in chosen)
    _, size = traffic(bucket, bucket.put(path, Path(path).read_bytes()), **options)
    assert held <= size <= 1.3 * held
    assert read("out").sort_by("c3") == read(path).select(chosen).sort_by("c3")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.h5", "a.npy", "a.arrow"])
def test_each_byte_of_other_inputs_is_downloaded_once(bucket, name):
    values = np.random.default_rng(0).integers(0, 2**62, 1_200_000)
    if name == "a.jsonl":
        file(name, "".join(f'{{"a": {value}}}\n' for value in values.tolist()))
    elif name.startswith("a.csv"):
        text = "".join(f"{value}\n" for value in ["a", *values.tolist()]).encode()
        file(name, gzip.compress(text, 1) if name.endswith(".gz") else text)
    np.save("a.npy", values)
    feather.write_feather(pa.table({"a": values}), "a.arrow")
    with h5py.File("a.h5", "w") as h5:
        h5.create_dataset("a", data=values, chunks=(5000,), compression="lzf")
    _, size = traffic(bucket, bucket.put(name, Path(name).read_bytes()), num_shards=3)
    assert size <= 1.3 * os.path.getsize(name)
    assert np.array_equal(read("out")[0], values)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_small_file_costs_few_requests(bucket, kind):
    data = b"a\n1\n" if kind == "csv" else Path(parquet("a.parquet", {"a": [1]})).read_bytes()
    for number in range(40):
        bucket.put(f"in/{number}.{kind}", data)
    assert traffic(bucket, bucket / "in")[0] <= 2 * 40
    assert columns("out") == {"a": [1] * 40}


def test_an_input_that_is_replaced_during_the_run(bucket):
    source = bucket.put("in.parquet", Path(blobs(10)).read_bytes())

    def replace(handler):
        if handler.headers.get("Range"):
            bucket.put("in.parquet", Path("blobs.parquet").read_bytes().replace(b"arrow", b"ARROW"))

    with proxy(bucket, [], replace) as url, refused("has changed"):
        shardtool.convert(source, "out", storage_options={"endpoint_url": url})


@pytest.mark.parametrize("prefix", ["", "team/"])
def test_the_least_policy_of_the_manual(bucket, monkeypatch, prefix):
    if not bucket.server.checks_keys:
        pytest.skip("only MinIO enforces policies")
    manual = (Path(__file__).parents[2] / "docs/s3-and-ray.md").read_text()
    policy = manual.split("```json")[1].split("```")[0].replace("my-bucket", bucket.name)
    keys = bucket.server.keys_with(policy.replace("team/", prefix))
    bucket.put("team/in/a.parquet", Path(blobs(20)).read_bytes())
    bucket.put("other/a.csv", b"a\n1\n")
    monkeypatch.setattr(s3_uploads, "COPY_PART", 8 * 2**20)
    output = bucket / "team/out"
    for source in ("team/in", "team/in/*.parquet", "team/**/a.parquet", "team/in/a.parquet"):
        shardtool.convert(bucket / source, output, overwrite=True, storage_options=keys)
    bucket.put("team/in/b.parquet", Path(blobs(1)).read_bytes())
    shardtool.convert(bucket / "team/in", output, append=True, storage_options=keys)
    assert len(shardtool.open(output, storage_options=keys).to_arrow()) == 210
    assert len(bucket.keys("team/out")) == 3
    upload = Place.parse(bucket / "team/dropped", keys).create()
    upload.write(bytes(20 * 2**20))
    upload.drop()
    assert not bucket.open_uploads("team/dropped") and not bucket.keys("team/dropped")
    if prefix:
        with refused("access denied"):
            shardtool.open(bucket / "other/a.csv", storage_options=keys)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_version_of_an_object(bucket, name):
    versioning = {"Status": "Enabled"}
    bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration=versioning)
    urls = []
    for value in (1, 2):
        file("a.csv", f"a\n{value}\n"), parquet("a.parquet", {"a": [value]})
        stored = bucket.client.put_object(
            Bucket=bucket.name, Key=name, Body=Path(name).read_bytes()
        )
        urls.append(f"{bucket / name}?versionId={stored['VersionId']}")
    assert columns(urls[0]) == {"a": [1]} and columns(bucket / name) == {"a": [2]}
    assert str(Place.parse(urls[0])) == urls[0]
    bucket.client.delete_object(Bucket=bucket.name, Key=name)
    shardtool.convert(urls, "out")
    assert columns("out") == {"a": [1, 2]}
    with refused(f"Cannot read .*{name}.versionId="):
        columns(f"{bucket / name}?versionId={uuid.uuid4()}")
    with refused("versionId"):
        shardtool.convert("a.csv", urls[0])


@pytest.mark.parametrize(
    "fault",
    [408, (409, "OperationAborted"), (400, "BadDigest"), (400, "XAmzContentSHA256Mismatch")],
    ids=str,
)
def test_a_write_that_may_pass_next_time_is_retried(bucket, fault, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0,))
    seen = []

    def once(request):
        seen.append(request.path)
        return fault if seen.count(request.path) == 1 else None

    with proxy(bucket, [], once) as url:
        Place.parse(bucket / "a", {"endpoint_url": url}).write(b"rows")
    assert len(seen) == 2 and Place.parse(bucket / "a").read() == b"rows"


def test_a_bucket_with_object_lock(bucket):
    bucket.name += "-locked"
    bucket.client.create_bucket(Bucket=bucket.name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    if bucket.server.checks_keys:  # moto would ask a checksum even of a copy, which has no body.
        settings = {"ObjectLockEnabled": "Enabled", "Rule": rule}
        bucket.client.put_object_lock_configuration(
            Bucket=bucket.name, ObjectLockConfiguration=settings
        )

    def needs_checksum(request):
        """As S3 does for each upload to such a bucket."""
        is_upload = request.command == "PUT" and "x-amz-copy-source" not in request.headers
        digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        is_wrong = is_upload and request.headers["Content-MD5"] != digest
        return (400, "InvalidRequest") if is_wrong else None

    with proxy(bucket, [], needs_checksum) as url:
        shardtool.convert(blobs(10), bucket / "out", storage_options={"endpoint_url": url})
    assert read(bucket / "out") == read("blobs.parquet")


def test_a_version_of_a_picture(bucket):
    versioning = {"Status": "Enabled"}
    bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration=versioning)
    old, new = picture("a.png", 1), picture("a.png", 2)
    version = bucket.client.put_object(Bucket=bucket.name, Key="d/a.png", Body=old)["VersionId"]
    urls = [f"{bucket.put('d/a.png', new)}?versionId={version}", bucket.put("d/b.png", new)]
    assert columns(urls)["image"] == [old, new]
