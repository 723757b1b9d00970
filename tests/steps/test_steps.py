"""Steps: their one spelling, the orders that are refused, and the flags that stand for them."""

import shlex
import subprocess
import sys

import pytest
from helpers import (
    by_split,
    columns,
    converted,
    file,
    manifest,
    misused,
    mixed,
    parquet,
    refused,
    run,
)

import shardtool
from shardtool._steps import STEPS, parse_step, step_named


@pytest.mark.parametrize("name", STEPS)
def test_each_example_is_spelled_as_it_was_typed(name):
    example = step_named(name).example
    assert str(parse_step(example)) == example


@pytest.mark.parametrize(
    "step, message",
    [
        ("wher a > 1", "Did you mean 'where'"),
        ("collect a by=b lst=3", "Did you mean 'last'"),
        ("split train=0.9,val=0.1 bye=user", "Did you mean 'by'"),
        ("collect a", "collect needs COLS, as in: collect item_id"),
        ("collect a by=b last=many", "collect last= takes a whole number"),
        ("limit 1 2", "takes one value"),
        ("shuffle all", "takes no argument"),
        ("columns 'a", "no closing quotation"),
        ("derive a + 1", "derive takes NAME=SQL"),
        ("", "A step is a text"),
    ],
)
def test_a_mistake_in_a_step_is_named(step, message):
    with misused(message):
        shardtool.convert("missing.csv", "out", steps=[step])


def test_any_name_survives_in_a_stored_recipe():
    names = ["a,b", "c=d", "by=e", "f g", "h'i\"j", "k*", " l", "é", "m\\n"]
    parquet("in.parquet", {name: [2, 1] for name in names})
    first = converted("in.parquet", steps=["cast *=int8", "sort *", "dedupe *", "stack x=*"])
    shardtool.convert("in.parquet", "again", recipe="out")
    assert first["x"].to_pylist() == columns("again")["x"] == [[1] * 9, [2] * 9]


@pytest.mark.parametrize(
    "steps, message",
    [
        (["standardize x", "split train=0.5,val=0.5"], "would learn from rows that .* splits off"),
        (["categorify word", "where id > 1", "split-by 'a'"], "Put split-by first"),
        (["split a=1", "split b=1"], "each decide the splits"),
    ],
)
def test_a_senseless_order_is_refused_before_the_input_is_sought(steps, message):
    with misused(message):
        shardtool.convert("missing.csv", "out", steps=steps)


def test_each_step_sees_the_columns_that_the_one_before_left():
    with misused("where: no column matches 'id'"):
        converted(mixed(5), steps=["drop id", "where id > 1"])
    with misused("sort: no column matches 'id'"):
        converted(mixed(5), steps=["rename id=key", "sort id"])
    found = converted({"a": [1], "b": [2]}, steps=["rename a=b b=a", "derive a=a * 10 + b"])
    assert found.to_pydict() == {"b": [1], "a": [21]}


def test_orders_that_keep_state_between_steps():
    table = mixed(600)
    halves = "split train=0.5,val=0.5"
    converted(table, steps=[halves])
    splits = by_split()
    converted(table, steps=[halves, "sort x", "shuffle"])
    assert {name: sorted(ids) for name, ids in by_split().items()} == splits
    converted(table, steps=[halves, "sort x", "standardize id type=float64"])
    assert manifest()["fitted"]["id"]["mean"] == pytest.approx(
        sum(splits["train"]) / len(splits["train"])
    )

    steps = ["derive user=id % 7", "group user order=id", "where id >= 7", "collect id by=user"]
    found = converted(table, steps=steps)["id"].to_pylist()
    assert sorted(found) == [list(range(7 + user, 600, 7)) for user in range(7)]
    assert 110 < len(converted(table, steps=["sample 0.5 by=id"] * 2)) < 190
    found = converted({"x": [0.1]}, steps=["cast x=float16", "cast x=float64"])
    assert found["x"].to_pylist() == [0.0999755859375]


def test_shards_end_where_groups_do_after_rows_are_dropped_and_split():
    steps = ["derive user=id % 7", "group user", "where id >= 21", "split train=0.5,val=0.5"]
    converted(mixed(600), steps=steps, shard_rows=30)
    users = [(s["split"], {*columns(f"out/{s['path']}")["user"]}) for s in manifest()["shards"]]
    found = sorted((split, user) for split, own in users for user in own)
    assert found == [(split, user) for split in ("train", "val") for user in range(7)]


def test_hundreds_of_steps_share_one_pass():
    assert converted({"n": [0, 5]}, steps=["derive n=n + 1"] * 600)["n"].to_pylist() == [600, 605]


def test_a_file_is_read_when_a_step_first_needs_it():
    for name, content in {"a": "same", "b": "same", "c": "other"}.items():
        file(f"in/{name}.bin", content)
    file("in/list.csv", "path,n\nc.bin,1\nb.bin,2\na.bin,3\n")
    steps = ["sort n:desc", "embed path", "rename path=data", "sort n", "dedupe data"]
    assert converted("in/list.csv", steps=steps).to_pydict() == {
        "data": [b"other", b"same"],
        "n": [1, 2],
    }


def test_a_column_that_no_step_needs_may_be_of_two_types():
    (
        parquet("in/1.parquet", {"id": [1], "odd": [[1]]}),
        parquet("in/2.parquet", {"id": [2], "odd": [2.5]}),
    )
    assert converted("in", steps=["sort id:desc", "drop odd"]).to_pydict() == {"id": [2, 1]}
    with refused("Column 'odd' is list<int64>"):
        converted("in", steps=["sort id:desc"])


@pytest.mark.parametrize("splits, fits", [("training=.5,test=.5", True), ("a=.5,b=.5", False)])
def test_steps_learn_only_from_a_split_that_is_plainly_for_training(splits, fits):
    steps = [f"split {splits}", "standardize id type=float64"]
    if not fits:
        with misused("cannot tell which of the splits 'a', 'b' is for training"):
            converted(mixed(50), steps=steps)
        steps[1] += " fit=b"
    converted(mixed(50), steps=steps)
    assert sum(by_split()["training" if fits else "b"]) == pytest.approx(0)


def test_flags_and_steps_do_not_mix():
    with misused("Its flags stand for: --step 'split a=1.0 by=id' --step 'drop id'$"):
        shardtool.convert(
            "in.csv", "out", steps=["shuffle"], drop="id", split="a=1", split_key="id"
        )


@pytest.mark.slow
def test_flags_in_a_misleading_order_are_shown_as_steps():
    command = ["convert", parquet("in.parquet", mixed(50)), "--overwrite", "-o"]
    told = run(*command, "out", "--sort-by", "id:desc", "--dedupe", "word").stderr
    assert "--dedupe runs before --sort-by" in told
    run(*command, "again", *shlex.split(told.partition("This job is: ")[2].partition("\n")[0]))
    assert columns("again") == columns("out")


@pytest.mark.parametrize(
    "options, is_misleading",
    [
        ({"where": "id > 3", "limit": 5}, True),
        ({"where": "x > 0", "derive": "x=-x"}, True),
        ({"standardize": "x", "where": "x > 0"}, True),
        ({"where": "z > 0", "derive": "z=-x"}, False),
        ({"shuffle": True, "where": "id > 3", "split": "train=1"}, False),
        ({"dedupe": "word", "sort_by": "id"}, False),
    ],
)
def test_only_an_order_that_matters_gets_the_notice(options, is_misleading, caplog):
    converted(mixed(20), **options)
    assert ("--step" in caplog.text) == is_misleading


def test_a_dry_run_spells_the_steps_and_shows_their_columns():
    flags = {
        "where": "id>5",
        "standardize": "x",
        "group_by": "id",
        "collect": "word",
        "stack": "f=x,n",
    }
    plan = shardtool.convert(parquet("in.parquet", mixed(50)), "out", dry_run=True, **flags)
    assert plan["steps"] == ["where id>5", "standardize x", "collect word by=id", "stack f=x,n"]
    types = [column["type"] for column in plan["schema"]["columns"]]
    assert types == ["int64", "list<string>", "tensor<float64, 2>"]
    assert plan["memory"]["stages"]["writing"]["the steps"]


@pytest.mark.slow
def test_the_help_is_short_and_the_steps_explain_themselves():
    short, every = (run("convert", flag).stdout for flag in ("--help", "--help-all"))
    assert 15 < short.count("│ --") < 25 and every.count("│ --") > 70
    assert "<bool>" not in every and "<list" not in every
    listed = [line.split()[0] for line in run("steps").stdout.splitlines() if line[:1].islower()]
    assert listed == list(STEPS)
    assert "collect COLS by=COLS [order=COLS] [last=N] [min=N]" in run("steps", "collect").stdout


@pytest.mark.slow
def test_only_an_expression_imports_duckdb():
    parquet("in.parquet", mixed(50))
    code = """if True:
        import shardtool, sys
        options = dict(dedupe="id", sample=0.9, categorify="word", split="train=0.5,b=0.5")
        shardtool.convert("in.parquet", "a", **options, standardize="x", stack="f=x,id")
        assert not {"duckdb", "tokenizers"} & sys.modules.keys()
        shardtool.convert("in.parquet", "b", where="upper(word) > ''")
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
        ({"fitted": "."}, "not a dataset"),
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
