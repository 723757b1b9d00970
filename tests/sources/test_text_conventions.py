"""Types come from all rows, whether those are past a limit or were added on other days."""

import json
import random
import shutil

import pytest
from helpers import FORMATS, columns, each_format, file, read, read_in_tiny_blocks, refused, run

import shardtool


def append(name, content, **options):
    shardtool.convert(file(f"in/{name}", content), "out", append=True, **options)
    return columns("out")


@each_format
def test_a_column_with_no_value_yet(format):
    append("1.csv", "k,x,y\n1,,\n", format=format)
    found = append("2.csv", "k,x,y\n2,1.5,red\n", format=format)
    assert found == {"k": [1, 2], "x": [None, 1.5], "y": [None, "red"]}


def test_the_decimal_mark_and_the_order_of_dates_are_remembered():
    append("1.csv", "x;day\n1.234,5;13/02/2024\n")
    found = append("2.csv", "x;day\n1.234;01/02/2024\n")
    assert found["x"] == [1234.5, 1234] and [day.month for day in found["day"]] == [2, 2]


def test_an_option_of_the_first_run_is_remembered():
    append("1.csv", "k;x\na;1.234\n", decimal=",")
    assert append("2.csv", "k;x\nb;2.500\n")["x"] == [1234, 2500]


def test_a_guess_that_turns_out_wrong_is_refused():
    append("1.csv", "k;x\na;1.234\n")
    with refused("'x' was read with --decimal \\. .*--decimal ,"):
        append("2.csv", "k;x\nb;1,5\n")
    assert append("2.csv", "k;x\nb;1,5\n", decimal=",")["x"] == [1.234, 1.5]


def test_text_that_turns_out_to_be_dates_is_asked_about_once():
    append("1.csv", "k,day\n1,01/02/2024\n")
    with refused("'day' is text.*--allow raw-values"):
        append("2.csv", "k,day\n2,13/02/2024\n")
    append("2.csv", "k,day\n2,13/02/2024\n", allow="raw-values")
    assert append("3.csv", "k,day\n3,14/02/2024\n")["day"][1:] == ["13/02/2024", "14/02/2024"]


def test_json_text_stays_json_text():
    append("1.jsonl", '{"a": {"b": 1}}\n{"a": {"b": "x"}}\n')
    assert append("2.jsonl", '{"a": {"b": "1"}}\n')["a"] == [{"b": t} for t in ("1", '"x"', '"1"')]


def test_strings_are_not_joined_by_json_text():
    append("1.jsonl", '{"a": "x"}\n')
    with refused("'a'.*JSON text"):
        append("2.jsonl", '{"a": "y"}\n{"a": 1}\n')


def test_new_rows_are_read_as_those_of_the_training():
    training = "x;day;word\n1.234,5;01/02/2024;a\n"
    shardtool.convert(file("a.csv", training), "trained", categorify="word")
    file("b.csv", "x;day;word\n1.234;13/02/2024;a\n")
    shardtool.convert("b.csv", "out", categorify="word", fitted="trained")
    assert (columns("out")["x"], columns("out")["day"]) == ([1234.0], ["13/02/2024"])


SEEDS = 40
CELLS = [
    ["", "7", "1.234", "0.5", "1,234.5"],
    ["", "7", "1.234", "0,5", "1.234,5", "1,234"],
    ["", "01/02/2024", "13/02/2024"],
    ["", "01/02/2024", "02/13/2024", "13/02/2024"],
    ["", "NA", "7", "red", "007"],
    ["", "2024-01-02", "2024-01-02 03:04"],
    ["12E3", "7", "0.5", "2,10", "2,1"],
]
VALUES = [[None, 1, 0.5], [1, "1", "x"], [None, [], [1], ["x"]], [None, {"p": 1}, {"q": "x"}, {}]]


def csv_days(chance):
    pools, delimiters = chance.choices(CELLS, k=2), chance.sample(";\t,", chance.choice([1, 1, 2]))
    for day in range(4):
        rows = [["id", "a", "b"]] + [[str(day), *map(chance.choice, pools)] for _ in range(2)]
        delimiter = chance.choice(delimiters)
        rows = [[f'"{cell}"' if delimiter in cell else cell for cell in row] for row in rows]
        yield f"{day}.csv", "".join(delimiter.join(row) + "\n" for row in rows)


def json_days(chance):
    pools = chance.choices(VALUES, k=2)
    for day in range(4):
        rows = [
            {"id": day, "a": chance.choice(pools[0]), "b": chance.choice(pools[1])} for _ in "12"
        ]
        yield f"{day}.jsonl", "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("days", [csv_days, json_days])
def test_day_by_day_equals_all_at_once_or_is_refused(days):
    appended = 0
    for seed in range(SEEDS):
        format = FORMATS[seed % 3]
        for number, (name, content) in enumerate(days(random.Random(seed))):
            try:
                append(name, content, format=format)
            except shardtool.ShardtoolError as error:
                assert number and "ake the dataset again" in str(error), (seed, error)
                break
            assert read("out") == read("in"), seed
            appended += bool(number)
        shutil.rmtree("in"), shutil.rmtree("out")
    assert appended > SEEDS


@pytest.mark.parametrize("block", [4, 10**6])
@pytest.mark.parametrize(
    ("name", "first", "late"),
    [
        ("a.csv", "n;x;day;\n" + "1;1.234;01/02/2024;\n" * 9, "0,5;1,5;13/02/2024;late\n"),
        ("a.jsonl", '{"n": 1, "t": "x"}\n' * 9, '{"n": 0.5, "t": 1, "late": [1]}\n'),
    ],
)
def test_a_limit_gives_the_types_of_all_rows(name, first, late, block, monkeypatch):
    read_in_tiny_blocks(monkeypatch, block)
    expected = read(file(name, first + late))[:2]
    file(name, first + '1;2;3;4;5;6;"\n' + late)
    shardtool.convert(name, "out", limit=2)
    assert read("out") == expected


def test_a_limit_gives_the_types_of_all_files():
    file("in/1.csv", "n,k\n1,a\n2,b\n"), file("in/2.csv", "n,k\n3,c\n0.5,d\n")
    shardtool.convert("in", "out", limit=1)
    assert read("out") == read("in")[:1]


def test_a_pipe_is_read_only_up_to_the_limit():
    run("convert", "-", "-o", "out", "--limit", 1, input=b"n,k\n1,a\n0.5,b\n")
    assert str(read("out").schema.field("n").type) == "int64"
