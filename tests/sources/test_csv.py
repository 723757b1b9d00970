import bz2
import csv
import gzip
import io
import lzma
import random
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from helpers import columns, file, manifest, read, read_in_tiny_blocks, refused, run

import shardtool
from shardtool._core.runtime.context import Context
from shardtool._sources.text import decoding

PLAIN = 'id,name,price,day\n1,Zoë,1234.5,2024-03-25\n2,"a, b",-0.25,2024-01-02\n3,,3.0,2024-12-31\n'
EUROPEAN = (
    "id;name;price;day\r\n1;Zoë;1.234,5;25.03.2024\r\n"
    "2;a, b;-0,25;02.01.2024\r\n3;;3,0;31.12.2024\r\n"
)
TABLE = {
    "id": [1, 2, 3],
    "name": ["Zoë", "a, b", None],
    "price": [1234.5, -0.25, 3.0],
    "day": [date(2024, 3, 25), date(2024, 1, 2), date(2024, 12, 31)],
}


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../a.csv", data)
    return buffer.getvalue()


SAVED_AS = {
    "plain": (PLAIN, ""),
    "excel": (b"\xef\xbb\xbf" + PLAIN.replace("\n", "\r\n").encode(), ""),
    "old mac": (PLAIN.replace("\n", "\r"), ""),
    "no last newline": (PLAIN[:-1], ""),
    "blank lines": ("\n" + PLAIN.replace("\n2", "\n\n   \n2") + "\n\n", ""),
    "european": (EUROPEAN.encode("cp1252"), "decimal comma"),
    "sep line": ("sep=;\r\n" + EUROPEAN, "';'"),
    "utf-16": (EUROPEAN.replace(";", "\t").encode("utf-16"), "utf-16"),
    "utf-16 without a mark": (PLAIN.encode("utf-16-be"), "utf-16"),
    "title": ("Sales report\n\n" + PLAIN, "skipped 2 lines"),
    "padded title": ("Sales report,,,\nMade:,2024-05-01,,\n,,,\n" + PLAIN, "skipped 3 lines"),
    "comments": ("# made by a tool, with care\n#\n# " + PLAIN, "skipped 2 lines"),
    "spaces": (
        "id, name, price, day\n1, Zoë, 1234.5, 2024-03-25\n"
        '2,"a, b", -0.25, 2024-01-02\n3, , 3.0, 2024-12-31\n',
        "spaces",
    ),
    "spaces below quoted names": (
        '"id","name","price","day"\n1, "Zoë", 1234.5, 2024-03-25\n'
        '2,"a, b", -0.25, 2024-01-02\n3, , 3.0, 2024-12-31\n',
        "spaces",
    ),
    "rows end with a comma": (PLAIN.replace("\n", ",\n").replace("day,", "day"), "no name"),
    "american": (
        PLAIN.replace("1234.5", '"1,234.5"')
        .replace("2024-03-25", "3/25/2024")
        .replace("2024-01-02", "1/2/2024")
        .replace("2024-12-31", "12/31/2024"),
        "month first",
    ),
    "gzip": (gzip.compress(PLAIN[:30].encode()) + gzip.compress(PLAIN[30:].encode()), ""),
    "bzip2": (bz2.compress(PLAIN.encode()), ""),
    "xz": (lzma.compress(PLAIN.encode()), ""),
    "zstd": (pa.compress(PLAIN.encode(), "zstd", asbytes=True), ""),
    "zip": (zipped(PLAIN), ""),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_one_table_saved_in_many_ways(way, caplog):
    content, notice = SAVED_AS[way]
    assert columns(file("a.csv", content)) == TABLE
    assert notice in caplog.text and bool(caplog.text) == bool(notice)


@pytest.mark.parametrize(
    "cells, expected",
    [
        ("007|1", ["007", "1"]),
        ("0x1F|1", ["0x1F", "1"]),
        ("-01|1", ["-01", "1"]),
        ("01.5|1.5", ["01.5", "1.5"]),
        ("+4915112345678|1", ["+4915112345678", "1"]),
        ("+5| 6 |-0", [5, 6, 0]),
        ("9007199254740993||1", [2**53 + 1, None, 1]),
        ("18446744073709551615|0", [2**64 - 1, 0]),
        ("18446744073709551617|-1", [Decimal(2**64 + 1), Decimal(-1)]),
        (f"{10**40}|1", [str(10**40), "1"]),
        ("9007199254740993|0.5", ["9007199254740993", "0.5"]),
        ("1e999|1.5", ["1e999", "1.5"]),
        ("1e-999|1.5", ["1e-999", "1.5"]),
        ("1|.5|1e3|-inf|2.", [1.0, 0.5, 1000.0, float("-inf"), 2.0]),
        ("NA|1|null", [None, 1, None]),
        ("NA|DE|", ["NA", "DE", None]),
        ('""|x|', ["", "x", None]),
        ("TRUE|false|NA", [True, False, None]),
        ("10.100.200.250|192.168.100.200", ["10.100.200.250", "192.168.100.200"]),
        ('"1,234"|5', ["1,234", "5"]),
        ('"1,234"|"1,234,567"', [1234, 1234567]),
        ('"1,234"|"0,5"', [1.234, 0.5]),
        ("2024-02-30|2024-01-01", ["2024-02-30", "2024-01-01"]),
        ("01/02/2024|03/04/2024", ["01/02/2024", "03/04/2024"]),
        ("01/02/2024|13/04/2024", [date(2024, 2, 1), date(2024, 4, 13)]),
        ("31 Jan 2024|1-feb-2024", [date(2024, 1, 31), date(2024, 2, 1)]),
        (
            "1/13/2024 12:05 AM|1/2/2024 1:05:09.5 PM",
            [datetime(2024, 1, 13, 0, 5), datetime(2024, 1, 2, 13, 5, 9, 500000)],
        ),
        ("2024-01-02|2024-01-02T03:04:05", [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5)]),
        ("2024-01-02 03:00:00+01:00", [datetime(2024, 1, 2, 2, tzinfo=UTC)]),
        ("2024-01-02T03:00Z|2024-01-02T03:00", ["2024-01-02T03:00Z", "2024-01-02T03:00"]),
    ],
)
def test_types(cells, expected):
    found = columns(file("a.csv", "v,key\n" + "".join(f"{cell},k\n" for cell in cells.split("|"))))[
        "v"
    ]
    assert found == expected and list(map(type, found)) == list(map(type, expected))


def test_what_is_ambiguous_is_said_and_a_flag_settles_it(caplog):
    file("a.csv", 'n,day\n"1,234",01/02/2024\n')
    read("a.csv")
    assert "--decimal" in caplog.text and "--date-order" in caplog.text
    assert columns("a.csv", decimal=".", date_order="mdy") == {
        "n": [1234],
        "day": [date(2024, 1, 2)],
    }
    assert columns("a.csv", decimal=",", date_order="dmy") == {
        "n": [1.234],
        "day": [date(2024, 2, 1)],
    }


def test_reading_options():
    file("a.csv", "junk\n1:'a:b':-\n2:NA:3\n".encode("utf-16-le"))
    options = (
        "--skip-rows 1 --no-header --delimiter : --quote ' --null-values - --encoding utf-16-le"
    )
    assert (
        run("cat", "a.csv", "--to", "csv", *options.split()).stdout
        == "column_1,column_2,column_3\n1,a:b,\n2,NA,3\n"
    )


@pytest.mark.parametrize(
    "content, names, rows",
    [
        (",a,a,a_2\n1,2,3,4\n", ["column_1", "a", "a_3", "a_2"], 1),
        ("1,x,2.5\n2,y,3.5\n", ["column_1", "column_2", "column_3"], 2),
        ("country,2019,2020\nNO,1,2\n", ["country", "2019", "2020"], 1),
        ("0,1,2\n5,6,7\n", ["0", "1", "2"], 1),
        ("a,b\nx,y\nz,w\n", ["a", "b"], 2),
        ("#,name\n1,x\n", ["#", "name"], 1),
        ("a,b,c,d\nx,,,\np,q,r,s\n1,2,3,4\n", ["a", "b", "c", "d"], 3),
        ("text\none; two\nthree\nfour | five\n", ["text"], 3),
        ("n\n1\n\n3\n", ["n"], 3),
        ("genres\nAction|Comedy\nDrama|War\nHorror|Crime\n", ["genres"], 3),
        ("#tag,count\n#ai,5\n#ml,7\npython,3\njava,2\n", ["#tag", "count"], 4),
        ("name,\nAnn,Paris\nBob,Rome\nCy,Oslo\n", ["name", "column_2"], 3),
        (",0\na,1\nb,2\n", ["column_1", "0"], 2),
        ("0,1,cat\n1,0,dog\n", ["column_1", "column_2", "column_3"], 2),
        ("1990,2005\n1991,2003\n", ["column_1", "column_2"], 2),
        ("country,2022,2021\nFR,1.5,2\n", ["country", "2022", "2021"], 1),
        ("land,2020-01-01\nFR,1\nDE,2\n", ["land", "2020-01-01"], 2),
        ("Report,,\n,q1,q2\nAnn,3,4\nBob,4,5\n", ["column_1", "q1", "q2"], 2),
        ("a,b\n1,2\n\x1a", ["a", "b"], 1),
        ("1,NaN\n2,4.5\n3,2.5\n", ["column_1", "column_2"], 3),
        ("5,?\n5,10\n3,2\n", ["column_1", "column_2"], 3),
        ("3,z\n", ["column_1", "column_2"], 1),
        ("0,1,label\n0.1,0.2,a\n0.3,4.0,b\n", ["0", "1", "label"], 2),
        ("sample,400,402,404\na,0.1,0.2,0.3\n", ["sample", "400", "402", "404"], 1),
        ("area,0,1,2,3,4,5\nnorth,5,9,2,7,1,1\n", ["area", *"012345"], 1),
        ("Emma,1815\nHamlet,1603\nUlysses,1922\nUtopia,1516\n", ["column_1", "column_2"], 4),
        ("1,2,3\n1.5,2.5,3.5\n", ["column_1", "column_2", "column_3"], 2),
        ("a,b,c\nAnn,Rome\nBob,Oslo\nCy,Bern,NA\n" + "P,X,1\n" * 30, ["a", "b", "c"], 33),
        ("id\tdate of birth\n1\t12 Jan 1990\n2\t13 Feb 1991\n", ["id", "date of birth"], 2),
        ("date of birth\n12 Jan 1990\n13 Feb 1991\n", ["date of birth"], 2),
        ("0\t10 20 30\n1\t40 50 60\n", ["column_1", "column_2"], 2),
        ('"a"\t"b"\t"c"\n"1"\t"x"\t"if a:\n\t\tb"\n"2"\t"y"\t"z"\n', ["a", "b", "c"], 2),
        ("5,3,1\n5.1,3.5,1.4\n", ["column_1", "column_2", "column_3"], 2),
        ("land,2019,2020\nFR,1,1987\nDE,3,4\n", ["land", "2019", "2020"], 2),
        ("Heat, by year\nUnit: K\nGaps: -9\nYear,Value\n1850,1.5\n1851,2\n", ["Year", "Value"], 2),
        ("lat,lon,zone\n52.5,13.4,UTC\n\nhour,heat\n0,1.5\n1,2\n2,3\n", ["hour", "heat"], 3),
        ("place\n12 Main Street\n7 High Road\n", ["place"], 2),
        ("phone\n555 123 4567\n555 765 4321\n", ["phone"], 2),
        ("full name\ta\tb\nAnn Lee\t1\t2\nBo Li\t3\t4\n", ["full name", "a", "b"], 2),
        ("path\nstd::vector\nstd::map\n", ["path"], 2),
        pytest.param(
            "Report\nid;text\n1;" + "x" * 2_000_000 + "\n2;b\n", ["id", "text"], 2, id="long"
        ),
        ('a\tb\n"Hi," she said\t1\nit is 5" long\t2\n', ["a", "b"], 2),
    ],
)
def test_headers(content, names, rows):
    table = read(file("a.csv", content))
    assert (table.schema.names, len(table)) == (names, rows)


def test_quotes_as_other_tools_write_them():
    assert columns(file("a.csv", 'a,b\n5" nail,"x ""y"""\n'))["a"] == ['5" nail']
    assert columns(file("a.csv", 'a,b\n"say \\"hi\\", ok",1\n'))["a"] == ['say "hi", ok']


@pytest.mark.parametrize(
    "content, expected",
    [
        ("1.0e+00 2.5e+00\n3.0e+00 4.0e+00\n", [[1, 2.5], [3, 4]]),
        ("   x     y\r\n 0.5    18 \r\n12.25    7\r\n", [[0.5, 18], [12.25, 7]]),
        ('18.0   8\t"ford  pinto"\n9.5  12\t"vw"', [[18, 8, "ford  pinto"], [9.5, 12, "vw"]]),
        (
            '1::"Cats", Live (1998)::5\n2::Up: a film::3\n',
            [[1, '"Cats", Live (1998)', 5], [2, "Up: a film", 3]],
        ),
        ('"n" "t"\n"1" 5 "a b"\n"2" 6 "say \\"c d\\""\n', [[1, 5, "a b"], [2, 6, 'say "c d"']]),
        ("s1\ts2\nTP53\t1\t2\nEGFR\t3\t4\n", [["TP53", 1, 2], ["EGFR", 3, 4]]),
        ('a\tb\tc\n1\t"x\n\ty\tz\t"\t0\n', [[1, "x\n\ty\tz\t", 0]]),
    ],
)
@pytest.mark.parametrize("block", [3, 10**6])
def test_tables_as_numpy_r_and_old_archives_have_them(
    content, expected, block, monkeypatch, caplog
):
    monkeypatch.setattr(Context, "batch_bytes", block)
    monkeypatch.setattr(decoding, "_FIRST_READ", 16)
    assert [list(row.values()) for row in read(file("a.data", content)).to_pylist()] == expected
    assert "the separator is" in caplog.text


def test_a_long_separator_can_be_named():
    assert columns(file("a.csv", "a  b\nx   y\n"), delimiter="whitespace") == {
        "a": ["x"],
        "b": ["y"],
    }
    assert columns(file("a.csv", 'a||b\nx|z||"p||q"\n'), delimiter="||") == {
        "a": ["x|z"],
        "b": ["p||q"],
    }


def test_quoting_that_shows_only_after_the_first_rows():
    file("spark.csv", "n,t\n" + '1,"a, b"\n' * 500 + '2,"say \\"hi\\" ok"\n')
    for skip in (False, True):
        assert columns("spark.csv", skip_bad_rows=skip)["t"] == ["a, b"] * 500 + ['say "hi" ok']
    file("a.tsv", "n\tt\n" + "1\ta\n" * 500 + '2\t"So\n3\tit is."\n')
    with refused("line 502: quotes join 2 lines.*--quote none.*--allow broken-rows"):
        read("a.tsv")
    assert len(read("a.tsv", allow="broken-rows")) == len(read("a.tsv", quote='"')) == 501
    assert len(read("a.tsv", quote="none")) == 502


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_what_the_csv_module_writes_reads_back(seed):
    chance = random.Random(seed)
    parts = ["a", "b c", " 1 2", "::", ",", "\t", '"', "\\", '\\"', "\n"]
    rows = [["id", "first name", "text"]]
    for number in range(600):
        rare = parts if chance.random() < 0.02 else parts[:3]
        rows.append([number, *("x" + "".join(chance.choices(rare, k=4)) + "x" for _ in "ab")])
    with open("a.csv", "w", newline="") as text:
        csv.writer(text, delimiter=chance.choice(",;\t")).writerows(rows)
    assert [list(row.values()) for row in read("a.csv").to_pylist()] == rows[1:]


def test_a_column_of_lists_does_not_rescale_another():
    assert columns(file("a.csv", 'x,picks\n1.125,"1,2"\n2.250,"2,11"\n'))["x"] == ["1.125", "2.250"]
    found = columns(file("a.csv", 'x,picks\n0.5,"2,1"\n2.25,"2,10"\n'))
    assert found == {"x": [0.5, 2.25], "picks": ["2,1", "2,10"]}
    found = columns(file("a.csv", 'section,net,tax\n1.2,"7,5","1,25"\n'))
    assert found == {"section": [1.2], "net": [7.5], "tax": [1.25]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("k\tv\na\t2,10\nb\t2,1\nc\t27\n", ["2,10", "2,1", "27"]),
        ('k,v\na,"3,20"\nb,"4,7"\n', ["3,20", "4,7"]),
        ("k\tv\na\t2,10\nb\t2,15\n", [2.1, 2.15]),
        ("k\tv\na\t2,1\nb\t2,15\n", [2.1, 2.15]),
        ("k;v\na;2,10\nb;2,1\n", [2.1, 2.1]),
        ("k\tv\n0,5\t2,10\n1,5\t2,1\n", [2.1, 2.1]),
        ("k,python_version\na,3.10\nb,3.1\n", ["3.10", "3.1"]),
        ("k,price\na,3.10\nb,3.1\n", [3.1, 3.1]),
    ],
)
@pytest.mark.parametrize("block", [1, 10**6])
def test_two_spellings_do_not_become_one_number(content, expected, block, monkeypatch):
    read_in_tiny_blocks(monkeypatch, block)
    assert read(file("a.csv", content)).column(1).to_pylist() == expected


def test_types_come_from_all_rows(caplog):
    file("a.csv", "price,n,name\n" + "1.50,7,a\n" * 2_000_000 + "n/k,0.5,")
    with open("a.csv", "ab") as raw:
        raw.write("Zürich\n".encode("cp1252"))
    table = read("a.csv")
    assert table.take([0, 2_000_000]).to_pydict() == {
        "price": ["1.50", "n/k"],
        "n": [7.0, 0.5],
        "name": ["a", "Zürich"],
    }
    assert "'n/k' in row 2,000,001" in caplog.text and "not UTF-8" in caplog.text


@pytest.mark.slow
def test_types_come_from_all_files_and_from_standard_input():
    file("in/1.csv", "a,b,c,d\n1,1.50,,1.5\n")
    file("in/2.csv", "d;c;b;a\n2,5;7;x;0,5\n")
    assert columns("in") == {"a": [1.0, 0.5], "b": ["1.50", "x"], "c": [None, 7], "d": [1.5, 2.5]}
    run("convert", "-", "-o", "out", input=b"n\n" + b"1\n" * 3_000_000 + b"0.5\n")
    assert read("out")["n"][-2:].to_pylist() == [1.0, 0.5]


@pytest.mark.slow
def test_a_cell_of_20_megabytes():
    cell = 'a "long",\r\nline ' * 1_300_000
    file("a.csv", 'id,text\n1,"' + cell.replace('"', '""') + '"\n2,x\n')
    run("convert", "a.csv", "-o", "out", "--max-memory", "512MB")
    assert columns("out") == {"id": [1, 2], "text": [cell, "x"]}


@pytest.mark.parametrize(
    "content, message",
    [
        ('a,b\n1,2\n3,"open\n5,6\n', "line 3: a quote is never closed"),
        ('a,b\n1,"open\n5,"x"\n7,8\n', "line 2: a quote is never closed"),
        ('a,b\n"x\ny",2\n\n1,2,3\n', "line 5: 3 fields where the table has 2"),
        ("a,b\n1,2,3\n", "line 2: 3 fields"),
        ('a b c\n1 2 "x\ny  z"\n3 4 "p q"\n', "spans lines.*--delimiter ' '"),
        ('a,b\n1,2\n"x"y,2\n', "line 3: text follows a closing quote"),
        ("a,b,c\n1,2,3\n4,5", "line 3: .*cut short"),
        pytest.param(
            "1,é\n".encode() * 30_000 + b"2,\xe9\n", "line 30,001.*--encoding", id="mixed"
        ),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 10**5)[:-20], "cut short"),
    ],
)
def test_malformed_files(content, message):
    with refused(f"a.csv.*{message}"):
        read(file("a.csv", content))


def test_skipped_and_short_rows_are_counted():
    file("a.csv", 'a,b\n1,2\n1,2,3\n3\n4,"open\n5,6\n7,8\n9,0\n')
    message = run("convert", "a.csv", "-o", "out", "--skip-bad-rows").stderr
    assert "skipped 2 bad rows (line 3" in message and "1 row with too few fields" in message
    assert columns("out") == {"a": [1, 3, 5, 7, 9], "b": [2, None, 6, 8, 0]}
    assert manifest()["dropped"]["bad"] == 2


def test_an_unclosed_quote_does_not_fill_memory():
    file("a.csv", 'a,b\n1,2\n3,"open\n' + "5,6\n" * 10_000_000)
    with refused("line 3: a quote is never closed"):
        shardtool.convert("a.csv", "out", format="tfrecord", max_memory="200MB")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_any_text_survives_any_block_edge(seed, monkeypatch):
    chance = random.Random(seed)
    parts = ["a", "é", "🙂", '"', ",", ";", "\n", "\r\n", "\r", " ", "\ufeff", "1"]
    rows = [
        ["x" + "".join(chance.choices(parts, k=chance.randrange(6))) for _ in range(3)]
        for _ in range(60)
    ]
    text, delimiter, end = io.StringIO(), chance.choice(",;\t"), chance.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=csv.QUOTE_ALL)
    writer.writerows([["a", "b", "c"], *rows])
    file("a.csv", text.getvalue().encode(chance.choice(["utf-8", "utf-16"])))
    read_in_tiny_blocks(monkeypatch, chance.randrange(1, 60))
    assert [list(row.values()) for row in read("a.csv").to_pylist()] == rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_types_do_not_depend_on_block_edges(seed, monkeypatch):
    chance = random.Random(seed)
    pool = [
        "1",
        "-7",
        "0",
        "-0",
        "007",
        "1.50",
        "1.234",
        "1,5",
        "1,234",
        "NA",
        "",
        "nan",
        "1e3",
        "+5",
        " 2",
        "true",
        "x",
    ]
    pool += [
        "9007199254740993",
        str(2**64),
        "2024-01-02",
        "2024-01-02 03:04",
        "01/02/2024",
        "13/02/2024",
        "0.",
        "-.5",
        "+1.5",
        "+12345678",
        "1E+05",
        "Inf",
    ]
    choices = [chance.sample(pool, chance.randrange(1, 4)) for _ in range(8)]
    lines = ["\t".join(chance.choice(each) for each in choices) for _ in range(12)]
    file("a.csv", "\n".join(["\t".join("abcdefgh"), *lines, ""]))
    whole = read("a.csv", header=True, skip_rows=0)
    read_in_tiny_blocks(monkeypatch, 1)
    pieces = read("a.csv", header=True, skip_rows=0)
    assert whole.schema == pieces.schema and repr(whole.to_pydict()) == repr(pieces.to_pydict())
    for position, field in enumerate(whole.schema):
        if field.type == pa.string():
            assert whole[field.name].to_pylist() == [
                line.split("\t")[position] or None for line in lines
            ]


def test_one_files_decimal_comma_does_not_rescale_anothers():
    file("in/1.csv", "k,v\na,1.234\n")
    file("in/2.csv", "k;v\nb;1,5\n")
    assert columns("in")["v"] == [1.234, 1.5]
