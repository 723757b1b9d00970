"""A step is one class and one line, whether it keeps the number of rows or changes it."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import columns, contents, file, manifest, misused, mixed, parquet, refused, run

import shardtool
from shardtool import _steps
from shardtool._rows.materialise import computed
from shardtool._rows.views import Change, mapped
from shardtool._steps.ledger import MASK


def doubled(batch, first, context):
    yield pa.record_batch([pc.multiply(batch["n"], 2)], ["double"])


def is_even(batch, first, context):
    yield pa.record_batch([pc.equal(pc.bit_wise_and(batch["n"], 1), 0)], schema=MASK)


class Double(_steps.Step):
    memory, says = 7_000_000, "double"
    is_asked = staticmethod(lambda spec: True)

    def columns(self, before):
        return before.changed([pa.field("double", pa.int64())])

    def apply(self, rows, ledger):
        return mapped(rows, Change(["n"], ["double"], doubled), self.after)


class Even(_steps.Step):
    says = "keep the even"
    is_asked = staticmethod(lambda spec: True)

    def columns(self, before):
        return before

    def apply(self, rows, ledger):
        mask = computed(rows.only(["n"]), is_even, MASK, ledger.workers, "Filtering")
        return ledger.kept(rows, mask, "even")


@pytest.fixture
def two_more(monkeypatch):
    monkeypatch.setattr(_steps, "STEPS", [*_steps.STEPS[:4], Double, Even, *_steps.STEPS[4:]])
    parquet("in/0.parquet", {"id": ["1", "3"]})
    parquet("in/1.parquet", {"id": list(map(str, range(4, 100)))}, row_group_size=7)
    return {"rename": "id=n", "cast": "n=int64"}


def test_they_run_in_order_and_later_stages_see_their_rows(two_more):
    shardtool.convert("in", "out", **two_more, sort_by="n:desc", num_shards=3, limit=50)
    assert columns("out") == {"n": list(range(50, 3, -2)), "double": list(range(100, 7, -4))}
    assert manifest()["dropped"] == {"even": 26}


def test_the_budget_does_not_change_the_bytes(two_more):
    shardtool.convert("in", "a", **two_more, workers=1, max_memory="260MB")
    shardtool.convert("in", "b", **two_more)
    assert contents("a") == contents("b")


def test_a_dry_run_shows_their_schema_and_memory(two_more):
    plan = shardtool.convert("in", "out", **two_more, dry_run=True)
    assert [column["name"] for column in plan["schema"]["columns"]] == ["n", "double"]
    assert plan["memory"]["stages"]["writing"]["the steps"] == Double.memory


def test_a_dry_run_lists_the_steps_in_their_own_order():
    flags = "--stack f=x,n --collect word --group-by id --standardize x --dedupe id --where id>5"
    done = run(
        "convert", parquet("in.parquet", mixed(50)), "-o", "out", "--dry-run", *flags.split()
    )
    shown = done.stdout + done.stderr
    words = ["where id>5", "first row of each", "standardize", "group by", "collect", "stack"]
    assert sorted(words, key=shown.index) == words
    assert "list<string>" in shown and "tensor<float64, 2>" in shown


@pytest.mark.slow
def test_only_an_expression_imports_duckdb():
    parquet("in.parquet", mixed(50))
    code = """if True:
        import shardtool, sys
        options = dict(dedupe="id", sample=0.9, categorify="word", split="a=0.5,b=0.5")
        shardtool.convert("in.parquet", "a", **options, standardize="x", stack="f=x,id")
        assert not {"duckdb", "tokenizers"} & sys.modules.keys()
        shardtool.convert("in.parquet", "b", where="id > 3")
        assert "duckdb" in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"collect": "a"}, "--collect needs --group-by"),
        ({"last": 3}, "--last needs --collect"),
        ({"pack_separator": "0"}, "--pack-separator needs --pack"),
        ({"pack": 4, "stack": "a=b"}, "--pack leaves only the tokens"),
        ({"fit_on": "train"}, "--fit-on needs"),
        ({"fit_on": "train", "categorify": "a"}, "this job makes none"),
        ({"fit_on": "tran", "categorify": "a", "split": "train=1"}, "Did you mean 'train'"),
        ({"sample": 0}, "a fraction above 0"),
        ({"stratify": "a"}, "--stratify needs --split"),
        ({"split_salt": "a"}, "--split-salt needs --split"),
        ({"split": "a=1", "split_by": "a"}, "each decide the splits"),
        ({"split": "a=1", "keep_splits": True}, "each decide the splits"),
        ({"split": "a=1", "stratify": "a", "group_by": "a"}, "Keep one"),
        ({"split_input": "a=x.csv"}, "every input needs a split"),
        ({"rejects": "r.jsonl"}, "--skip-bad-rows"),
        ({"embed_root": "."}, "--embed-root needs --embed"),
        ({"zip": True, "source_column": "s"}, "several files"),
        ({"standardize": "a=int8"}, "float16, float32 or float64"),
        ({"fitted": "."}, "not a dataset made with"),
    ],
)
def test_contradictions_are_refused_before_the_input_is_sought(options, message):
    with misused(message):
        shardtool.convert("missing.csv", "out", **options)


def test_a_step_may_use_a_column_that_is_not_written():
    file("in.csv", "a,b,c\n1,5,x\n2,5,y\n3,6,z\n4,7,w\n")
    options = {"where": "a < 4", "dedupe": "b", "derive": "d=a + b"}
    shardtool.convert("in.csv", "one", columns="d,c", **options)
    shardtool.convert("in.csv", "two", drop="a,b", **options)
    assert list(columns("one").items()) == [("d", [6, 9]), ("c", ["x", "z"])]
    assert list(columns("two").items()) == [("c", ["x", "z"]), ("d", [6, 9])]
    with refused("leaves no column"):
        shardtool.convert("in.csv", "three", drop="a,b,c,d", **options)
