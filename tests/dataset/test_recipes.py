"""A dataset keeps its recipe, and what it learnt travels with its rows."""

import json
import os
import shutil
import tomllib
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import (
    columns,
    contents,
    each_format,
    file,
    manifest,
    misused,
    mixed,
    parquet,
    read,
    refused,
    run,
    shards,
    tokenizer,
)

import shardtool


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in shards(folder)}


def with_recipe(**changes):
    document = manifest()
    document["recipe"] |= changes
    file("out/.manifest.json", json.dumps(document))


@pytest.mark.slow
def test_the_printed_recipe_gives_the_same_bytes():
    tokenizer(), file("logs/1.csv", "id;f_a;f_b;text\n1;1,5;2;the dog\n2;3;-;lazy\n3;4;1;x\n")
    flags = "-f tfrecord --null-values - --drop id --split train=.7,val=.3 --split-key id --seed 5"
    flags += (
        " --standardize f_* --shuffle --stack x=f_* --shard-rows 2 --storage-option secret=hush"
    )
    absolute = [Path("logs").absolute(), "--tokenize", f"text={Path('tokenizer.json').absolute()}"]
    run("convert", *absolute, "-o", "out", *flags.split())
    os.remove("tokenizer.json")

    printed = run("recipe", Path("out").absolute()).stdout
    (kept,) = (side["path"] for side in manifest()["side_files"] if "tokenizer" in side["path"])
    assert tomllib.loads(printed) == shardtool.open("out").recipe == {
        "format": "tfrecord",
        "shard_rows": 2,
        "null_values": ["-"],
        "seed": 5,
        "steps": [
            "split train=0.7,val=0.3 by=id",
            "standardize f_a,f_b",
            "shuffle",
            f"tokenize text with=out/{kept}",
            "stack x=f_a,f_b",
            "drop id",
        ],
    }  # fmt: skip
    assert f"shardtool {shardtool.__version__}" in printed and "#   1.csv" in printed
    assert not any(word in printed + json.dumps(manifest()) for word in (os.getcwd(), "hush"))
    run("convert", "logs", "-o", "again", "--recipe", file("job.toml", printed))
    assert shard_bytes("again") == shard_bytes("out")


def test_what_is_given_beside_a_recipe_wins():
    parquet("a.parquet", mixed(10)), parquet("b.parquet", mixed(20))
    text = "inputs = ['a.parquet']\noutput = 'out'\nshard_rows = 3\ncompression = 'snappy'\n"
    file("job.toml", text + "steps = ['where id > 1']")
    assert shardtool.convert(None, None, recipe="job.toml")["rows"] == 8
    made = shardtool.convert("b.parquet", "b", recipe="job.toml", num_shards=2, format="tfrecord")
    assert (made["rows"], len(made["shards"]), made["compression"]) == (18, 2, "gzip")
    assert shardtool.convert(None, "c", recipe="job.toml", steps="limit 1")["rows"] == 1
    assert shardtool.convert(mixed(5), "d", recipe=shardtool.open("out").recipe)["rows"] == 3
    with misused("not both"):
        shardtool.convert(None, "e", recipe="job.toml", limit=1)


@pytest.mark.parametrize(
    "text, message",
    [
        ("num_shard = 2", "job.toml: no key matches 'num_shard'. Did you mean 'num_shards'"),
        ("step = ['shuffle']", "Did you mean 'steps'"),
        ("num_shards = 'two'", "job.toml, key 'num_shards': .* a whole number"),
        ("shuffle = 'no'", "key 'shuffle': it cannot be 'no'"),
        ("delimiter = 5", "key 'delimiter'"),
        ("steps = ['shufle']", "key 'steps': .*Did you mean 'shuffle'"),
        ("steps = [", "job.toml is not TOML"),
    ],
)
def test_a_mistake_in_a_file_names_its_key(text, message):
    with misused(message):
        shardtool.convert("in.csv", "out", recipe=file("job.toml", text))


@pytest.mark.parametrize(
    "step", ["embed path", "tokenize path with=../private.json", "tokenize path with=gpt2"]
)
def test_a_datasets_recipe_opens_no_other_file_unasked(step):
    shardtool.convert(file("in.csv", "path,n\nin.csv,1\n"), "out", append=True)
    with_recipe(steps=[step])
    file("more.csv", "path,n\nin.csv,2\n")
    for options in ({"output": "again", "recipe": "out"}, {"output": "out", "append": True}):
        with misused("opens files outside the dataset.*--allow files"):
            shardtool.convert("more.csv", **options)
    if step.startswith("embed"):
        shardtool.convert("more.csv", "again", recipe="out", allow="files")
        assert columns("again")["path"] == [Path("in.csv").read_bytes()]
        assert "allow" not in manifest("again")["recipe"]


@pytest.mark.parametrize(
    "setting",
    [
        {"rejects": "x"},
        {"schema": "x"},
        {"fitted": "x"},
        {"allow": ["files"]},
        {"allow": "a, code"},
        {"embed": "a"},
    ],
)
def test_a_datasets_recipe_cannot_grant_itself_more(setting):
    shardtool.convert(file("in.csv", "a,n\n1,2\n"), "out")
    with_recipe(**setting)
    with refused("no dataset may keep|no choice matches"):
        shardtool.convert("in.csv", "again", recipe="out")


def test_an_append_needs_no_other_option_and_matches_patterns_anew():
    tokenizer(), file("logs/1.csv", "id;tmp_a;text\n1;0;the dog\n1;0;twice\n")
    steps = ["drop tmp_*", "dedupe id", "tokenize text with=tokenizer.json", "drop id"]
    shardtool.convert("logs", "out", append=True, steps=steps, format="tfrecord", delimiter=";")
    os.rename("tokenizer.json", "moved.json")
    file("logs/2.csv", "id;tmp_b;text\n1;0;thrice\n2;0;the dog\n")
    shardtool.convert("logs", "out", append=True)
    file("logs/3.csv", "id,text\n3,the dog\n")
    shardtool.convert(
        "logs", "out", append=True, steps=[s.replace("tokenizer.", "moved.") for s in steps]
    )
    (name, tokens), *others = columns("out").items()
    assert (name, others) == ("text", []) and tokens == tokens[:1] * 3
    assert manifest()["recipe"]["steps"][0] == "drop tmp_a,tmp_b"
    assert manifest()["step_rows"][1] == [5, 3]


def test_new_rows_are_prepared_with_what_was_learnt():
    parquet(
        "train.parquet",
        {
            "f_a": pa.array([1, 3], "float32"),
            "f_b": [20, 40],
            "zip": ["02134", "10001"],
            "id": [1, 2],
        },
    )
    steps = ["drop id", "categorify zip", "cast f_b=float32", "stack x=f_*"]
    shardtool.convert("train.parquet", "train", steps=steps)
    file("new.csv", "zip,f_b,f_a\n10001,40,3\n")
    shardtool.convert("new.csv", "out", recipe="train", fitted="train")
    assert read("out") == read("train")[1:]
    shutil.rmtree("train")
    shardtool.convert("new.csv", "again", recipe="out")
    assert contents("again").keys() == contents("out").keys() and read("again") == read("out")
    with misused("'x' has other columns here than in .* They differ in 'f_b'"):
        shardtool.convert(file("few.csv", "zip,f_a\n1,3\n"), "few", fitted="out", stack="x=f_*")
    with misused("no step of this job uses what out learnt"):
        shardtool.convert("new.csv", "other", fitted="out", steps=["shuffle"])


def test_what_is_learnt_twice_about_a_column_is_kept_apart():
    steps = ["categorify word", "derive word=word % 3", "categorify word", "standardize word"]
    shardtool.convert(mixed(200), "train", steps=steps)
    assert list(manifest("train")["fitted"]) == ["word", "word#2", "word#3"]
    shardtool.convert(mixed(200)[150:], "out", recipe="train", fitted="train")
    assert read("out") == read("train")[150:]


@each_format
def test_a_vocabulary_follows_its_column_and_goes_with_it(format):
    shardtool.convert(mixed(50), "first", categorify="word,n")
    known = shardtool.open("first").vocabulary("word")
    shardtool.convert("first/*.parquet", "out", format=format, rename="word=w", drop="n")
    shutil.rmtree("first")
    assert shardtool.open("out").vocabulary("w") == known
    assert sum(name.startswith(".vocabulary") for name in contents("out")) == 1


def test_ids_of_different_vocabularies_or_tokenizers_are_never_blended():
    for name, words in (("a", ["the"]), ("b", ["dog"])):
        tokenizer(words)
        table = {"c": [name], "text": ["the dog"], "n": [1]}
        shardtool.convert(table, name, categorify="c", tokenize="text=tokenizer.json")
    for inputs in (["a", "b"], ["a/*.parquet", "b/*.parquet"]):
        for dropped, blended in (("c", "text"), ("text", "c")):
            with refused(f"The ids in '{blended}' come from another vocabulary"):
                shardtool.convert(inputs, "out", drop=dropped)
    with refused("another vocabulary"):
        shardtool.open(["a", "b"])
    shardtool.convert("a", "growing", append=True)
    with refused("another vocabulary"):
        shardtool.convert("b", "growing", append=True)
    assert shardtool.convert(["a", "b"], "out", columns="n")["rows"] == 2
