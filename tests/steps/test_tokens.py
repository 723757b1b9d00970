"""--tokenize and --pack."""

import hashlib
import os
import re
import shutil
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from chats import saved_tokenizer
from helpers import (
    by_split,
    columns,
    converted,
    each_format,
    file,
    manifest,
    parquet,
    refused,
    run,
    tokenizer,
)

import shardtool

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


def test_appends_to_a_dataset_of_release_0_2_go_on_as_it_began():
    """That release wrote day 1 with these options. It read no config, and put no separator."""
    shutil.copytree(Path(__file__).parents[1] / "released" / "packed", "out")
    saved_tokenizer(split_special_tokens=True)
    options = {"tokenize": "text=model", "pack": 2, "append": True}
    file("days/1.txt", "the<eos>\n")
    for day, given in [(2, options), (3, options), (4, {"append": True})]:
        file(f"days/{day}.txt", "the<eos>\n" * day)
        shardtool.convert("days", "out", allow="copies", **given)
    first, *others = columns("out")["text"]
    assert first[1] == 0 and others == [first] * 9


def test_ids_of_one_vocabulary_are_read_together_whatever_its_config_says():
    saved_tokenizer("a"), saved_tokenizer("b", eos_token="<|end|>")
    for name in "ab":
        shardtool.convert({"text": ["the"]}, f"out-{name}", tokenize=f"text={name}")
    assert len(converted(["out-a", "out-b"])) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.txt", "in.parquet"])
def test_a_long_text_is_refused_once(name):
    tokenizer(), file("in.txt", text := "the lazy dog " * 800_000)
    parquet("in.parquet", {"text": [text]})
    command = ["convert", name, "-o", "out", "--tokenize", "text=tokenizer.json", "--max-memory"]
    (figure,) = re.findall(r"\d+MB", run(*command, "512MB", status=1).stderr)
    run(*command, figure)


QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
SPLIT = {"type": "Split", "pattern": {"Regex": QWEN}, "behavior": "Isolated", "invert": False}
MATCHING = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
EOS = {"id": 0, "content": "<eos>", "special": True} | MATCHING


@pytest.mark.parametrize(
    "settings",
    [
        {"added_tokens": [EOS | {"lstrip": True}]},
        {"added_tokens": [EOS | {"rstrip": True}]},
        {"added_tokens": [EOS], "pre_tokenizer": BYTES | {"add_prefix_space": True}},
        {"pre_tokenizer": BYTES | {"use_regex": False}},
        {"post_processor": {"type": "BertProcessing", "cls": ["!", 1], "sep": ["<eos>", 0]}},
        {
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {
                "type": "Sequence",
                "pretokenizers": [SPLIT, BYTES | {"use_regex": False}],
            },
        },
    ],
)
def test_words_that_are_tokenized_once_give_the_ids_of_the_whole_text(settings):
    from tokenizers import Tokenizer

    # These tokens would join white space to its neighbours, wherever the tokenizer lets them.
    tokenizer(["aĠ", "ĠĠĠ", "ĊĠ", "ĠĊ", "Ġa", "!Ġ", "!Ċ", "ÂłĠ", "ĢĠ", "'s"], **settings)
    pieces = [*"aaé日я1!'s\n\r\t\xa0\x85\u3000\u2003\u0301😀", *" " * 8, "<eos>"]
    random = np.random.default_rng(0)
    given = ["".join(random.choice(pieces, random.integers(0, 14))) for _ in range(3000)]
    loaded = Tokenizer.from_file("tokenizer.json")
    loaded = loaded.compile() if hasattr(loaded, "compile") else loaded
    found = converted({"text": given}, tokenize="text=tokenizer.json")["text"].to_pylist()
    assert found == [each.ids for each in loaded.encode_batch(given)]


@pytest.mark.slow
@pytest.mark.parametrize(("status", "exit_code"), [(404, 0), (403, 2)])
def test_a_file_that_the_hub_withholds_is_not_taken_for_absent(status, exit_code):
    class Hub(SimpleHTTPRequestHandler):
        def send_head(self):
            self.path = f"/model/{self.path.rpartition('/')[2]}"
            if Path(self.path[1:]).exists():
                return super().send_head()
            self.send_error(status)
            return None

        def end_headers(self):
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
            super().end_headers()

    saved_tokenizer(), file("in.txt", "the dog\n")
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        command = ["convert", "in.txt", "-o", "out", "--tokenize", "text=some/name", "--pack", "1"]
        try:
            run(*command, status=exit_code, env=os.environ | hub | {"HF_HUB_CACHE": "cache"})
        finally:
            server.shutdown()
    assert exit_code or columns("out")["text"][-1] == [0]
