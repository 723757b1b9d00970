"""A step is one class and one line, whether it keeps the number of rows or changes it."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import columns, contents, parquet

import shardtool
from shardtool import _steps
from shardtool._rows.materialise import changed_by, mapped, materialise
from shardtool._rows.selection import Selection


def with_double(batch):
    return batch.append_column("double", pc.multiply(batch["n"], 2))


def without_odd(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["n"], 1), 0))


class Double(_steps.Step):
    memory = 7_000_000
    is_asked = staticmethod(lambda spec: True)

    def columns(self, spec, before):
        return Selection.whole(before.schema.append(pa.field("double", pa.int64())))

    def apply(self, rows, workers):
        return mapped(rows, with_double, self.after)


class Even(_steps.Step):
    is_asked = staticmethod(lambda spec: True)

    def columns(self, spec, before):
        return Selection.whole(before.schema)

    def apply(self, rows, workers):
        return materialise(
            rows, changed_by(without_odd, self.after), workers, "Filtering", self.after
        )


@pytest.fixture(autouse=True)
def two_files(monkeypatch):
    monkeypatch.setattr(_steps, "STEPS", [*_steps.STEPS, Double, Even])
    parquet("in/0.parquet", {"id": ["1", "3"]})
    parquet("in/1.parquet", {"id": list(map(str, range(4, 100)))}, row_group_size=7)


OPTIONS = {"rename": "id=n", "cast": "n=int64"}


def test_they_run_in_order_and_later_stages_see_their_rows():
    shardtool.convert("in", "out", **OPTIONS, sort_by="double:desc", num_shards=3, limit=50)
    assert columns("out") == {"n": list(range(50, 3, -2)), "double": list(range(100, 7, -4))}


def test_the_budget_does_not_change_the_bytes():
    shardtool.convert("in", "a", **OPTIONS, workers=1, max_memory="260MB")
    shardtool.convert("in", "b", **OPTIONS)
    assert contents("a") == contents("b")


def test_a_dry_run_shows_their_schema_and_memory():
    plan = shardtool.convert("in", "out", **OPTIONS, dry_run=True)
    assert [column["name"] for column in plan["schema"]["columns"]] == ["n", "double"]
    assert plan["memory"]["stages"]["writing"]["the steps"] == Double.memory
