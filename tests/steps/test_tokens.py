"""--tokenize and --pack."""

import sys

import numpy as np
import pyarrow as pa
import pytest
from helpers import by_split, converted, each_format, file, manifest, refused, run, tokenizer

WORDS = ["the", "quick", "dog", "naïve", "日本", "\n", "fox!"]


def texts(count):
    random = np.random.default_rng(0)
    found = [" ".join(random.choice(WORDS, random.integers(0, 30))) for _ in range(count)]
    return [*found, None, "a lazy dog " * 9000]


@pytest.mark.slow
@each_format
def test_tokens_agree_with_the_library(either_way, format):
    encode, given = tokenizer(), texts(300)
    found = converted({"text": given}, tokenize="text=tokenizer.json", format=format)["text"]
    assert found.type == pa.list_(pa.int32())
    assert found.to_pylist() == [None if text is None else encode(text) for text in given]


def test_a_file_that_asks_for_cutting_or_padding_loses_nothing():
    cutting = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_token": "<eos>"}
    encode = tokenizer(truncation=cutting, padding=padding | {"pad_id": 0, "pad_type_id": 0})
    expected = list(map(encode, WORDS))
    assert converted({"text": WORDS}, tokenize="text=.")["text"].to_pylist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("shards", [{"num_shards": 7}, {"shard_size": "4kB"}])
def test_packing_loses_only_the_end_of_each_split(either_way, shards, caplog):
    encode, given = tokenizer(), texts(400)
    options = {"tokenize": "text=tokenizer.json", "pack": 64, "pack_separator": "<eos>"}
    table = {"id": np.arange(len(given)), "text": given}
    found = converted(table, split_by="if(id % 2, 'odd', 'even')", **options, **shards)
    assert found.schema.names == ["text"] and found["text"].type.shape == [64]
    lost = 0
    for start, name in enumerate(["even", "odd"]):
        own = [text for text in given[start::2] if text is not None]
        tokens = [n for text in own for n in [*encode(text), 0]]
        lost += len(tokens) % 64
        assert np.ravel(by_split("text")[name]).tolist() == tokens[: len(tokens) // 64 * 64]
    assert manifest()["dropped"] == {"pack_tokens": lost} and f"{lost} tokens" in caplog.text


def test_packing_ids_that_are_there_already():
    table = {"ids": pa.array([[1, 2, 3], [], [4]], pa.list_(pa.uint16())), "name": list("abc")}
    assert converted(table, pack=2, pack_separator="none")["ids"].to_pylist() == [[1, 2], [3, 4]]
    assert converted(table, pack=3, pack_separator=9)["ids"].to_pylist() == [[1, 2, 3], [9, 9, 4]]
    with refused("No rows are left"):
        converted(table, pack=5, pack_separator="none")
    with refused("does not fit in uint16"):
        converted(table, pack=2, pack_separator=70_000)
    with refused("row 2.*a null among the tokens"):
        converted({"ids": [[1], [2, None]]}, pack=1, pack_separator=0)


@pytest.mark.slow
def test_the_tokenizers_content_is_a_part_of_the_job():
    tokenizer()
    command = [
        "convert",
        file("in.txt", "a dog\n"),
        "-o",
        "out",
        "--tokenize",
        "text=tokenizer.json",
    ]
    run(*command)
    assert "up to date" in run(*command).stderr
    tokenizer(["other"])
    assert "--overwrite" in run(*command, status=2).stderr


def test_what_cannot_be_tokenized(monkeypatch):
    tokenizer(), file("broken.json", "{}")
    for options, message in [
        ({"tokenize": "text=none.json"}, "Found no tokenizer.json"),
        ({"tokenize": "text=broken.json"}, "Cannot load the tokenizer"),
        ({"tokenize": "id=tokenizer.json"}, "needs text"),
        ({"tokenize": "text=.", "pack": 2, "pack_separator": "<end>"}, "neither one of the"),
        ({"pack": 2}, "one column of tokens"),
    ]:
        with refused(message):
            converted({"id": [1], "text": ["a"]}, **options)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with refused(r"shardtool\[text\]"):
        converted({"text": ["a"]}, tokenize="text=tokenizer.json")
