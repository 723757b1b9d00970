"""A real Ray cluster of two nodes on loopback. Run with `make test-ray`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import FORMATS, contents, file, manifest, mixed, parquet, run, start, wait_until
from offline_ray import ray_environment
from step_jobs import JOBS, make_inputs

import shardtool

pytestmark = pytest.mark.ray

CLUSTER = """
import json, os, sys
from ray.cluster_utils import Cluster
small = {"num_cpus": 1, "object_store_memory": 80_000_000, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
for line in sys.stdin:
    command, settings = json.loads(line)
    if command == "add":
        before = dict(os.environ)
        os.environ.update(settings)
        node = cluster.add_node(**small)
        os.environ.clear()
        os.environ.update(before)
    elif command == "kill":
        node.kill_raylet()
    else:
        cluster.remove_node(node, allow_graceful=False)
    print("address", cluster.address, flush=True)
cluster.shutdown()
"""


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ray_environment(tmp_path_factory.mktemp("home")).items():
            patch.setenv(name, value)
        for name in ("initial_delay_ms", "period_ms", "timeout_ms"):
            patch.setenv(f"RAY_health_check_{name}", "2000")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


def test_without_a_cluster_one_is_started_and_stopped(offline):
    parquet("in.parquet", mixed(1000))
    with start(
        "convert", "in.parquet", "-o", "out", "--engine", "ray", "--shuffle", "-q"
    ) as process:
        family = set()
        while process.poll() is None:
            family |= set(psutil.Process(process.pid).children(recursive=True))
        assert process.returncode == 0, process.stderr.read()
    assert len(family) > 2
    assert not [p for p in psutil.wait_procs(family, 30)[1] if p.status() != psutil.STATUS_ZOMBIE]
    shardtool.convert("in.parquet", "local", shuffle=True)
    assert contents("out") == contents("local")


@pytest.fixture(scope="module")
def cluster(offline, s3_server):
    environment = os.environ | {"AWS_ENDPOINT_URL": s3_server.url}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", CLUSTER], env=environment, cwd="/", **pipes
    ) as head:

        def tell(command, **settings):
            print(json.dumps([command, settings]), file=head.stdin, flush=True)
            return next(line for line in head.stdout if line.startswith("address")).split()[1]

        os.environ["RAY_ADDRESS"] = tell("add")
        yield tell
        del os.environ["RAY_ADDRESS"]


@pytest.mark.parametrize("format", FORMATS)
def test_the_bytes_equal_the_local_engines(cluster, bucket, format):
    bucket.put("in/a.parquet", Path(parquet("a.parquet", mixed(20_000))).read_bytes())
    bucket.put("in/b.csv", b"id,word\n" + b"7,seven\n" * 500)
    options = [
        "-f",
        format,
        "--shuffle",
        *(["--group-by", "word"] if format == "parquet" else []),
        "--split",
        "train=0.8,test=0.2",
        "--stats",
        "--num-shards",
        5,
    ]
    run("convert", bucket / "in", "-o", bucket / "ray", *options, "--engine", "ray")
    run("convert", bucket / "in", "-o", "local", *options)
    assert bucket.files("ray") == contents("local")


@pytest.mark.parametrize("job", JOBS)
def test_steps_and_inputs_give_the_local_engines_bytes(cluster, job):
    make_inputs()
    code = f"import shardtool; shardtool.convert(output='ray', engine='ray', **{JOBS[job]})"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=180)
    shardtool.convert(output="local", **JOBS[job])
    assert contents("ray") == contents("local")


MAPPING = """
import shardtool, sys
factor = 3
steps = ["map f.py:F batch=50", lambda row: [{"y": factor * row["first"]}] * (row["id"] % 3)]
shardtool.convert(sys.argv[1], sys.argv[2], engine=sys.argv[3], steps=steps, num_shards=2)
"""


def test_functions_give_the_local_engines_bytes(cluster, bucket):
    source = bucket.put("in.parquet", Path(parquet("a.parquet", mixed(3000))).read_bytes())
    file("helper.py", "def firsts(ids): return {'first': ids[:1] * len(ids)}")
    file("f.py", "import helper\nclass F:\n  __call__ = lambda _, b: helper.firsts(b['id'])")
    for out, engine in ((bucket / "ray", "ray"), ("local", "local")):
        subprocess.run(
            [sys.executable, "-c", MAPPING, source, out, engine], check=True, timeout=240
        )
    assert bucket.files("ray") == contents("local") and manifest("local")["rows"] == 3000


def test_an_append(cluster, bucket):
    options = ["--append", "--dedupe", "id", "--stats", "--num-shards", 3]
    for day, rows in enumerate((b"id\n1\n2\n3\n", b"id,late\n3,x\n4,y\n5,z\n6,z\n")):
        bucket.put(f"in/{day}.csv", rows)
        run("convert", bucket / "in", "-o", bucket / "ray", *options, "--engine", "ray")
        run("convert", bucket / "in", "-o", "local", *options)
    assert bucket.files("ray") == contents("local") and manifest("local")["rows"] == 6


def receipts(bucket):
    return [key for key in bucket.keys("out") if key.endswith(".receipt")]


def long_job(bucket):
    source = bucket.put("in.parquet", Path(parquet("a.parquet", mixed(60_000))).read_bytes())
    shardtool.convert(source, "local", num_shards=120, shuffle=True, format="tfrecord")
    options = ["-f", "tfrecord", "--num-shards", 120, "--shuffle", "--engine", "ray"]
    return ["convert", source, "-o", bucket / "out", *options]


def test_a_node_dies_during_the_job(cluster, bucket):
    with start(*long_job(bucket), "--json", stdout=subprocess.PIPE) as process:
        wait_until(lambda: len(receipts(bucket)) > 10, process)
        cluster("kill")
        assert 10 < len(receipts(bucket)) < 120
        printed, messages = process.communicate(timeout=180)
    cluster("remove")
    cluster("add")
    assert process.returncode == 0, messages
    assert json.loads(printed) == manifest("local")
    assert bucket.files("out") == contents("local")


def test_ctrl_c_and_resume(cluster, bucket):
    arguments = long_job(bucket)
    with start(*arguments) as process:
        wait_until(lambda: len(receipts(bucket)) > 10, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130, process.stderr.read()
    assert "Resumed" in run(*arguments).stderr
    assert bucket.files("out") == contents("local")


def test_bad_data_reads_as_it_does_locally(cluster, bucket):
    source = bucket.put("a.csv", b"a,b\n1,2\n1,2,3\n")
    on_ray = run("convert", source, "-o", bucket / "out", "--engine", "ray", status=1).stderr
    assert on_ray.endswith(run("convert", source, "-o", "out", status=1).stderr)
    assert not bucket.keys("out")


DRIVER = """
import time, ray
from shardtool._core.runtime.machine import budget_from
from shardtool._core.runtime.context import Log
from shardtool._core.errors import DataError
from shardtool._core.storage.scratch import Scratch
from shardtool._pipeline.engines.ray import RayEngine

class Watch(Log):
    rows = 0
    def advance(self, rows, size):
        self.rows += rows

ray.init()
watch = Watch()
engine = RayEngine(budget_from("512MB"), Scratch(), watch)
assert engine.lanes == 2
"""


def drive(program):
    """As a caller who has started Ray, and goes on using it."""
    done = subprocess.run(
        [sys.executable, "-c", DRIVER + program], capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_few_of_many_tasks_are_in_flight(cluster):
    program = """
sent = set()
class Task(int):
    def __reduce__(self):
        sent.add(int(self))
        return int, (int(self),)

def work(task, context):
    context.advance(1, 0)
    return task

ahead = []
for turn, result in enumerate(engine.map(work, list(map(Task, range(1000))))):
    assert result == turn
    if turn == 500:
        ray.kill(engine._tally, no_restart=False)  # as when its node dies
    ahead.append(len(sent) - turn)
print([len(ahead), max(ahead), watch.rows])
"""
    assert drive(program) == [1000, 8, 1000]


def test_progress_shows_during_a_task_and_an_error_stops_the_others(cluster):
    program = """
def work(task, context):
    while task != "bad":
        context.advance(1, 0)
        time.sleep(0.01)
    time.sleep(3)
    raise DataError("bad")

try:
    with engine:
        list(engine.map(work, ["endless", "bad"] + ["endless"] * 20))
except DataError:
    needs_a_cpu = ray.remote(num_cpus=1)(lambda: 1)
    free = ray.get([needs_a_cpu.remote() for _ in range(4)], timeout=60)
    print([int(watch.rows > 0), sum(free)])
"""
    assert drive(program) == [1, 4]


def test_a_node_that_cannot_take_part_is_named(cluster, bucket):
    arguments = ["convert", bucket.put("a.csv", b"a\n1\n"), "-o", bucket / "out", "--engine", "ray"]
    file("old/shardtool.py", "__version__ = '0.0.1'")
    for settings, message in (
        ({"PYTHONPATH": str(Path("old").absolute())}, "shardtool is 0.0.1"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "Every node needs the inputs"),
    ):
        cluster("add", **settings)
        assert message in run(*arguments, status=1).stderr
        cluster("remove")
