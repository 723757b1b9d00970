"""Titles, headers, and what spreadsheets and `cat` leave in a file."""

import csv
import io
import random

import pytest
from helpers import columns, file, read, read_in_tiny_blocks, refused

import shardtool
from shardtool._core.runtime.context import Context
from shardtool._sources.text import decoding


def lines(pattern, numbers):
    return "".join(pattern.format(n=n) + "\n" for n in numbers)


@pytest.mark.parametrize("null", ["\\N", "NA", "null", "?"])
def test_a_null_above_numbers_is_data(null, caplog):
    table = read(file("a.csv", f"ann,Rome,{null}\n" + lines("p{n},Bern,{n}", range(50))))
    assert len(table) == 51 and "looks like data" in caplog.text


@pytest.mark.parametrize(
    ("content", "is_doubtful"),
    [
        ("ann,Rome\nbob,Oslo\n", True),
        ("barcode\nAACGTTAC-1\nAAGGCTTC-1\nCCTATTAC-1\n", False),
        ("First Name,homeCity\nann,Rome\n", False),
        ("who,kg\nann,60\n", False),
    ],
)
def test_a_header_that_may_be_data_gets_a_notice(content, is_doubtful, caplog):
    read(file("a.csv", content), header=True)
    assert not caplog.text
    read("a.csv")
    assert ("taken as names" in caplog.text) == is_doubtful


@pytest.mark.parametrize(
    "content",
    [
        "AACGTTAC-1\nAAGGCTTC-1\nCCTATTAC-1\n",
        "img/image_1.png,cat\nimg/image_2.png,dog\nimg/image_3.png,eel\n",
        "ann,Rome\nbob,Oslo\ncy,Rome\n",
    ],
)
def test_a_first_row_with_one_sign_of_data_is_asked_about(content):
    with refused("--no-header.*--allow skipped-data"):
        read(file("a.csv", content))
    assert len(read("a.csv", header=False)) == 3 and len(read("a.csv", header=True)) == 2


def test_a_first_row_with_two_signs_of_data_is_data():
    file("a.csv", "What is your name,neutral\nI love it,good\nIt is blue,neutral\n")
    assert columns("a.csv")["column_2"] == ["neutral", "good", "neutral"]


@pytest.mark.parametrize("row", ["{n},Private,low", "p{n};7;0,5"])
def test_remarks_above_a_table_with_no_header(row):
    table = lines(row, range(20, 30))
    assert read(file("a.csv", "Made by hand\n1x3 cross check\n" + table)) == read(
        file("b.csv", table)
    )


@pytest.mark.parametrize("short", [1, 3])
def test_details_above_a_table_with_short_rows(short):
    table = "day,note,used,left\n" + ("2024-03-01,read,4.5,1\n" + ",by radio\n" * short) * 8
    assert read(file("a.csv", "Meter,Shed\nTariff,Night\n\n" + table)) == read(file("b.csv", table))


@pytest.mark.parametrize("block", [1, 10**6])
@pytest.mark.parametrize(
    ("header", "row", "broken"),
    [
        ("id,text,label", "{n},good,1", "7,first half\nsecond half,0"),
        ("id,text,label", "{n},good,1", "7,one\n\ntwo\nthree,0"),
        ("id,label,text", "{n},1,good", "7,0,first half\nsecond half"),
        ("name,text,label", "p{n},good,yes", "ann,first half\nsecond half,yes"),
    ],
)
def test_a_row_that_a_line_end_broke_is_refused(header, row, broken, block, monkeypatch):
    monkeypatch.setattr(Context, "batch_bytes", block)
    monkeypatch.setattr(decoding, "_FIRST_READ", 16)
    file("a.csv", f"{header}\n{lines(row, range(9))}{broken}\n{lines(row, range(9))}")
    with refused("lines 11 to 1[24]: .*one row.*--allow broken-rows"):
        read("a.csv")
    assert len(read("a.csv", allow="broken-rows")) == 18 + len(
        broken.replace("\n\n", "\n").splitlines()
    )


def test_rows_that_only_lack_their_last_cells_are_filled():
    chance = random.Random(0)
    rows = [[n, chance.choice(WORDS[:7]), n % 7, "x", n + 0.5] for n in range(300)]
    rows = [row[: chance.randrange(1, 6) if n > 3 else 5] for n, row in enumerate(rows)]
    file("a.csv", "id,name,n,tag,kg\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    found = [list(row.values()) for row in read("a.csv").to_pylist()]
    assert found == [row + [None] * (5 - len(row)) for row in rows]


@pytest.mark.parametrize("block", [1, 10**6])
def test_a_header_that_comes_again_in_another_order(block, monkeypatch):
    read_in_tiny_blocks(monkeypatch, block)
    parts = ["name,age,city\nann,5,Rome\n", 'city,name,age\n"Os,\nlo",bob,6\nBern,cy\n']
    file("a.csv", "".join([*parts, parts[0]]))
    assert columns("a.csv") == {
        "name": ["ann", "bob", "cy", "ann"],
        "age": [5, 6, None, 5],
        "city": ["Rome", "Os,\nlo", "Bern", "Rome"],
    }


def test_a_header_that_comes_again_with_fewer_names():
    first, second = "name,age,city\n" + "ann,5,Rome\n" * 5, "name,age\nbob,6\n"
    with refused("line 7: the header comes again with fewer names"):
        read(file("a.csv", first + second))
    with refused("6 lines above the table seem to be another table.*--allow skipped-data"):
        read(file("a.csv", first + second + "cy,7\n" * 20))


@pytest.mark.parametrize(
    ("above", "line"),
    [("name,city\nann,Rome\n", 3), ("name,city\n", 2), ("Notes\n\nwho,where\nann,Rome\n", 5)],
)
def test_rows_that_widen_are_no_titles(above, line):
    with refused(f"line {line}: 3 fields"):
        read(file("a.csv", above + "bob,Oslo,NO\n" + lines("p{n},Bern,{n}", range(60))))


def test_titles_above_uneven_rows():
    logger = "Logger\nchannel : 3\n\nt\tv\ti\t\n" + lines("{n}\t0.{n}\t1.{n}", range(13, 45))
    assert read(file("a.tsv", logger)).to_pylist()[::31] == [
        {"t": 13, "v": 0.13, "i": 1.13},
        {"t": 44, "v": 0.44, "i": 1.44},
    ]
    rows = lines('"11/{n}/2020","Buy","$2.{n}",', range(13, 25))
    found = columns(file("b.csv", f'"Account"\n"Date","Action","Sum",\n{rows}Total,"",$0.00\n'))
    assert list(found) == ["Date", "Action", "Sum"] and found["Sum"][11:] == ["$2.24", "$0.00"]


def test_a_title_above_numbers_with_no_header():
    found = columns(file("a.tsv", "Run 7\n\n1\t2.5\n2\t3.5\n"))
    assert found == {"column_1": [1, 2], "column_2": [2.5, 3.5]}


@pytest.mark.parametrize("block", [1, 7, 10**6])
def test_what_a_spreadsheet_leaves(block, monkeypatch, caplog):
    read_in_tiny_blocks(monkeypatch, block)
    file("a.csv", "id,name,,\n1,ann,,\n,,,\n,\n2,,,\n,,,\n\n,,,,,\n")
    assert columns("a.csv") == {"id": [1, None, None, 2], "name": ["ann", None, None, None]}
    assert "left out 2 rows of empty cells" in caplog.text and "no name and no value" in caplog.text
    assert columns("a.csv", columns="name") == {"name": ["ann", None, None, None]}
    assert list(columns("a.csv", columns="id,column_3")) == ["id", "column_3"]


def test_a_late_value_keeps_its_unnamed_column():
    found = columns(file("a.csv", "id,name,\n" + "1,ann\n" * 500 + "2,bob,late\n"))
    assert found["column_3"][-2:] == [None, "late"]


@pytest.mark.parametrize("block", [1, 10**6])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("header", ["name,age", "\ufeffname,age", '"name","age"'])
def test_a_header_that_comes_again(header, end, block, monkeypatch, caplog):
    read_in_tiny_blocks(monkeypatch, block)
    quoted = f"x{end}name,age{end}y"
    file("a.csv", end.join([header, "ann,5", header, header, f'"{quoted}",6', header, ""]))
    assert columns("a.csv") == {"name": ["ann", quoted], "age": [5, 6]}
    assert "left out 3 lines where the header comes again (line 3" in caplog.text
    shardtool.convert("a.csv", "out", limit=2)
    assert columns("out")["age"] == [5, 6]


@pytest.mark.parametrize(
    ("content", "rows", "notice"),
    [
        ("word\nthe\nword\n", 2, "may be the header again"),
        ("yes,no\nup,down\nyes,no\n", 2, "may be the header again"),
        ("0,1\n5,6\n0,1\n", 2, "numbers are taken as names"),
    ],
)
def test_a_row_that_only_may_be_the_header_is_kept(content, rows, notice, caplog):
    assert len(read(file("a.csv", content))) == rows and notice in caplog.text


WORDS = ["ann", "Rome", "blue sky", "x-1", "Oslo", "B7", "fig", "one, two"]
NAMES = ["id", "name", "kg", "Wert", "t", "unit price", "foo", "Land", "q1"]
TITLES = [["Sales report"], ["Account 0012"], ["Printed:", "2024-01-02"], ["Site", "North"], []]


def random_table(chance):
    makers = [
        lambda: chance.randrange(2, 900),
        lambda: chance.randrange(900) + 0.5,
        lambda: chance.choice(WORDS),
    ]
    names = chance.sample(NAMES, chance.randrange(2, 7))
    kinds = [chance.choice(makers) for _ in names]
    return names, [[make() for make in kinds] for _ in range(chance.choice([2, 5, 12, 60]))]


def saved_untidily(chance, names, rows):
    """Titles, separators at the ends of lines, and empty rows."""
    spare = chance.choice([0, 0, 1, 3])
    width = len(names) + spare
    titles = chance.choices(TITLES, k=chance.randrange(4))
    if chance.random() < 0.3:
        titles = [(title + [None] * width)[:width] for title in titles]
    table = [names + [None] * chance.choice([spare, spare, 0, 1])] * bool(chance.randrange(6))
    has_header = bool(table)
    for row in rows:
        table += [row + [None] * spare] + [[]] * (chance.random() < 0.05)
    table += [[None] * width] * chance.choice([0, 0, 1, 4])
    text = io.StringIO()
    csv.writer(text, delimiter=chance.choice(",;\t")).writerows(titles + table)
    return text.getvalue(), has_header


@pytest.mark.slow
def test_an_untidy_table_reads_as_the_clean_one_or_gets_a_message(caplog):
    clean = headed = 0
    for seed in range(400):
        chance = random.Random(seed)
        names, rows = random_table(chance)
        text, has_header = saved_untidily(chance, names, rows)
        headed += has_header
        caplog.clear()
        try:
            table = read(file(f"{seed}.csv", text))
        except shardtool.ShardtoolError as error:
            assert "--skip-rows" in str(error), text
            continue
        is_same = [list(row.values()) for row in table.to_pylist()] == rows
        if is_same and (table.schema.names == names or not has_header):
            clean += has_header
        else:
            causes = (
                "taken as names",
                "looks like data",
                "above the table",
                "became",
                "one column",
            )
            assert any(cause in caplog.text for cause in causes), (text, caplog.text)
    assert clean > 0.85 * headed
