import duckdb
import numpy as np
import pyarrow as pa
import pytest
from helpers import by_split, converted, each_format, manifest, parquet, read, refused


def events(rows=3000):
    random = np.random.default_rng(0)
    return {
        "user": pa.array(random.zipf(1.5, rows) % 200, mask=random.random(rows) < 0.01),
        "time": random.permutation(rows),
        "item": pa.array(random.integers(0, 50, rows), mask=random.random(rows) < 0.1),
        "city": random.choice(["Oslo", "Lima"], rows),
    }


@pytest.mark.slow
@pytest.mark.parametrize("last, least", [(None, None), (5, None), (3, 10), (1, 2)])
def test_lists_agree_with_duckdb(either_way, last, least):
    options = {"group_by": "user", "sort_by": "time", "last": last, "min_group": least}
    found = converted(parquet("in.parquet", events()), collect="item,time", **options)
    expected = duckdb.sql(f"""
        select user, list(time order by time)[-{last or 9999}:] as time,
            list(item order by time)[-{last or 9999}:] as item, last(city order by time) as city
        from 'in.parquet' group by user having count(*) >= {least or 1}
    """).to_arrow_table()
    assert found.sort_by("user").to_pydict() == expected.sort_by("user").to_pydict()
    kept = sum(map(len, found["item"].to_pylist()))
    assert kept + sum(manifest()["dropped"].values()) == 3000


@each_format
def test_each_split_has_its_own_lists(format):
    table = {"user": [1, 2, 1, 1, 2], "time": [0, 1, 2, 3, 4], "item": list("abcde")}
    by_time = {"split_by": "if(time < 3, 'train', 'val')", "drop": "time"}
    converted(table, group_by="user", collect="item", **by_time, format=format)
    found = {name: sorted(lists) for name, lists in by_split("item").items()}
    assert found == {"train": [["a", "c"], ["b"]], "val": [["d"], ["e"]]}


@each_format
def test_a_stack_is_in_the_order_asked_for(either_way, format):
    matrix = np.random.default_rng(0).standard_normal((700, 12), "float32")
    table = {"id": np.arange(700)} | {f"f{n}": matrix[:, n] for n in range(12)}
    converted(table, stack=["x=f11,f?", "y=f10"], format=format)
    found = read("out")
    assert found.schema.names == ["id", "x", "y"]
    assert (found["x"].combine_chunks().to_numpy_ndarray() == matrix[:, [11, *range(10)]]).all()


def test_a_stack_of_several_types():
    table = {"a": pa.array([1, None], pa.int8()), "b": [True, False], "c": [0.5, 2.0]}
    assert converted(table, stack="x=a,b,c")["x"].to_pylist() == [[1, 1, 0.5], [None, 0, 2]]
    with refused("row 2, column 'a'.*would round"):
        converted({"a": [1, 2**53 + 1], "c": [0.5, 2.0]}, stack="x=*")
    with refused("takes numbers"):
        converted({"a": ["1"]}, stack="x=a")
    with refused("there is a column 'c' already"):
        converted(table, stack="c=a,b")
