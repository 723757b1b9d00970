"""The step `pack`: end tokens, several lists, and whole documents."""

import json
import shutil
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pytest
from chats import saved_tokenizer
from helpers import by_split, columns, file, manifest, misused, refused, shards, squeeze

import shardtool
from shardtool._steps.pack import whole

TOKENIZE, EOS = "tokenize text with=model", 0


def packed(table, *steps, **options):
    shardtool.convert(table, "out", steps=steps, overwrite=True, **options)
    return columns("out")


def documents_in(found, name="ids"):
    return [
        row[start:stop]
        for row, sizes in zip(found[name], found["seq_lengths"], strict=True)
        for start, stop in pairwise(accumulate(sizes, initial=0))
    ]


def test_each_document_gets_one_end_token_even_in_a_later_job():
    saved_tokenizer()
    table = {"text": ["the", "the<eos>", None, "", "<eos>the"]}
    (the,) = packed(table, TOKENIZE)["text"][0]
    expected = [[each] for each in (the, EOS, the, EOS, EOS, EOS, the, EOS)]
    shutil.copytree("out", "tokens")
    assert packed(table, TOKENIZE, "pack length=1")["text"] == expected
    shardtool.convert(table, "flags", tokenize="text=model", pack=1)
    shutil.rmtree("model")
    assert columns("flags")["text"] == expected
    assert packed("tokens", "rename text=ids", "pack length=1")["ids"] == expected


def test_where_the_end_token_is_found():
    def last_token():
        return packed({"text": ["the"]}, TOKENIZE, "pack length=2")["text"][0][-1]

    saved_tokenizer(eos_token={"content": "<|end|>"})
    assert last_token() == 3
    file("model/tokenizer_config.json", "{}"), file("model/config.json", '{"eos_token_id": 4}')
    assert last_token() == 4
    file("model/special_tokens_map.json", '{"eos_token": "<bos>"}')
    assert last_token() == 1


def test_the_job_asks_for_an_end_token_that_it_cannot_know():
    saved_tokenizer(eos_token=None)
    with misused("such as <eos>, with separator="):
        packed({"text": ["the"]}, TOKENIZE, "pack length=1")
    with misused("no tokenizer is known for 'ids'"):
        packed({"ids": [[1]]}, "pack length=1")
    for separator in ("<none>", "5000", "99999999999"):
        with misused("neither one of the tokenizer's tokens nor the id of one"):
            packed({"text": ["the"]}, TOKENIZE, f"pack length=1 separator={separator}")


def test_a_split_whose_tokens_fill_no_row_is_refused():
    table = {"ids": [[1] * 8, [2] * 3], "part": ["train", "val"]}
    with refused("The split val has 3 tokens, too few for a row of 4"):
        packed(table, "split-by part", "pack length=4 separator=none")
    packed(table, "split-by part", "pack length=8 separator=none whole=true")
    assert by_split("ids") == {"train": [[1] * 8], "val": [[2] * 3]}


def test_several_lists_go_side_by_side():
    table = {
        "weight": [[0.5, 2.0], [], [3.0]],
        "labels": [[-100, 2], [], [-100]],
        "input_ids": [[1, 2], [], [3]],
    }
    assert packed(table, "pack * length=6 separator=9") == {
        "weight": [[0.5, 2.0, 2.0, 0.0, 3.0, 3.0]],
        "labels": [[-100, 2, 9, 9, -100, -100]],
        "input_ids": [[1, 2, 9, 9, 3, 9]],
    }
    assert list(packed(table, "pack length=6 separator=9")) == ["labels", "input_ids"]
    table["labels"][2] = [1, 2]
    with refused("row 3, column 'labels': it has 2 items, and 'input_ids' has 1"):
        packed(table, "pack length=2 separator=9")
    found = packed(table, "pack length=2 separator=9", skip_bad_rows=True)
    assert found["input_ids"] == [[1, 2], [9, 9]]


def usual_documents(count, most):
    sizes = np.random.default_rng(0).lognormal(4, 0.9, count).astype(int).clip(0, most)
    return [[number + 1] * size for number, size in enumerate(sizes.tolist())]


def test_whole_documents_fill_their_rows():
    given = usual_documents(3000, 511)
    found = packed({"ids": [*given, None]}, "pack length=512 whole=true separator=0")
    assert sorted(documents_in(found)) == sorted([*each, 0] for each in given)
    sizes = list(map(len, found["ids"]))
    assert max(sizes) == 512 and sum(sizes) > 0.99 * 512 * len(sizes)
    # The rows are not in the order of their documents' lengths.
    longest = [max(each) for each in found["seq_lengths"]]
    assert abs(np.corrcoef(longest, np.arange(len(longest)))[0, 1]) < 0.2


def test_whole_rows_are_the_same_for_any_budget_and_from_any_start(monkeypatch):
    monkeypatch.setattr(whole, "_WINDOW", 700)
    given = usual_documents(1400, 100) + [[]] * 800 + [[7], []]
    table = {"ids": pa.array(given, pa.list_(pa.int32()))}
    step = "pack length=100 whole=true separator=none"
    in_one = packed(table, step)
    assert sorted(documents_in(in_one)) == sorted(filter(None, given))
    assert packed(table, step, num_shards=7) == in_one
    expected = [path.read_bytes() for path in shards()]
    squeeze(monkeypatch)
    packed(table, step, num_shards=7, workers=1)
    assert [path.read_bytes() for path in shards()] == expected


def test_a_document_that_is_too_long_is_a_bad_row():
    file("in.jsonl", "".join(json.dumps({"ids": [1] * size}) + "\n" for size in (3, 4, 2)))
    step = "pack length=4 whole=true separator=0"
    with refused("in.jsonl, row 2, column 'ids': it has 5 tokens with its end token"):
        packed("in.jsonl", step)
    assert packed("in.jsonl", step, skip_bad_rows=True)["seq_lengths"] == [[4], [3]]
    assert manifest()["dropped"] == {"bad": 1}


@pytest.mark.parametrize("lists", [[[]], [None]])
def test_documents_without_tokens_make_no_row(lists):
    table = {"ids": pa.array(lists, pa.list_(pa.int32()))}
    with refused("No rows are left"):
        packed(table, "pack length=4 whole=true separator=none")
