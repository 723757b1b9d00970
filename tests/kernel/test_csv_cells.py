import csv
import io
import random

import pyarrow as pa
import pytest

from shardtool._kernel import native
from shardtool._sources.csv import evidence
from shardtool._sources.csv.cells import EXAMINE, KEEP, SKIP, Seen, Splitter
from shardtool._sources.csv.cutting import LINE_END
from shardtool._sources.csv.dialect import Dialect
from shardtool._sources.csv.styles import NULL_WORDS

DIALECT, WORDS = Dialect(), tuple(NULL_WORDS)
split = Splitter(DIALECT, (), WORDS)


def noise(chance):
    return "".join(chance.choices('a1,"\n\r', [9, 9, 6, 3, 3, 1], k=chance.randrange(140))).encode()


@pytest.mark.parametrize("seed", range(40))
def test_what_the_csv_module_writes(seed, instructions):
    chance = random.Random(seed)
    width, text = chance.choice([2, 3, 40]), io.StringIO()
    words = ["", "1", "-20", 'a "b"', '"', "é,\r\n", "x" * 70]
    pools = [chance.sample(words, chance.randint(1, 3)) for _ in range(width)]
    rows = [list(map(chance.choice, pools)) for _ in range(chance.randrange(1, 90))]
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, quoting=quoting, lineterminator=chance.choice(["\n", "\r\n"])).writerows(rows)
    plan = bytes([KEEP, *chance.choices([SKIP, KEEP, EXAMINE], k=width - 1)])
    limit = chance.choice([None, None, 5])
    cells = split(text.getvalue().encode(), width, plan, limit)
    empty = "" if quoting == csv.QUOTE_ALL else None
    expected = [[row[at] or empty for row in rows[:limit]] for at in range(width) if plan[at]]
    assert [column.cast("string").to_pylist() for column in cells.columns] == expected


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_any_text_splits_as_the_patterns_say(seed, instructions):
    chance = random.Random(seed)
    for _ in range(1500):
        data, width = noise(chance)[: chance.choice([8, 20, 140])], chance.randint(1, 3)
        cells = split(data, width, bytes([EXAMINE] * 3), None)
        records = DIALECT.record.findall(data) if DIALECT.records.fullmatch(data) else None
        rows = [DIALECT.cells(record) for record in records or () if record or width == 1]
        if records is None or any(len(row) != width for row in rows):
            assert cells is None, data
            continue
        for column in cells.columns:
            column.validate(full=True)
        texts = [column.cast("string").fill_null("").to_pylist() for column in cells.columns]
        assert list(map(list, zip(*texts, strict=True))) == [r + [""] * (3 - width) for r in rows]


@pytest.mark.parametrize("seed", range(10))
def test_records_end_where_the_patterns_say(seed, instructions):
    chance = random.Random(seed)
    for _ in range(1000):
        data, at = noise(chance), 0
        while True:
            at = DIALECT.records.match(data, at).end()
            if not (line_end := LINE_END.search(data, at)) or DIALECT.unfinished.match(data, at):
                break
            at = line_end.end()
        assert native.csv_last_record_end(data, *DIALECT.codes, len(data)) == at, data


def test_counting(instructions):
    data = random.Random(0).randbytes(3000) + b"\n" * 1000
    for size in range(0, len(data), 13):
        assert native.count_bytes(data[-size:], 10) == data[-size:].count(10)


def number(chance):
    def digits(*sizes):
        return "".join(chance.choices("0123456789", k=chance.choice(sizes)))

    edges = [2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64, 0]
    whole = chance.choice(
        [digits(0, 1, 2, 3, 8, 9, 16, 19), digits(1, 3), str(chance.choice(edges))]
    )
    fraction = chance.choice(["", "", f".{digits(3)}", f".{digits(0, 1, 9, 10, 120)}"])
    exponent = chance.choice([""] * 9 + [f"e{digits(0, 1, 3)}", f"E-{digits(2, 3)}"])
    text = chance.choice(["", "", "", "-"]) + whole + fraction + exponent
    odd = ["NA", "nan", "-Inf", "+1", f" {text}\t", text + "x", "1/2", "1:", "é", " "]
    return chance.choice(odd) if chance.random() < 0.15 else text


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_numbers_are_judged_as_the_patterns_judge_them(seed):
    chance, judged = random.Random(seed), 0
    for _ in range(600):
        texts = [number(chance) for _ in range(chance.randint(1, 3))]
        cells = split("\n".join([*texts, ""]).encode(), 1, bytes([EXAMINE]), None)
        (column,), (seen,) = cells.columns, cells.seen
        plain = pa.array([text or None for text in texts], pa.string())
        assert column.cast("string") == plain
        if not seen:
            assert all(text.strip() in WORDS for text in texts)
        elif not seen & Seen.OTHER:
            judged += 1
            expected = evidence.examine(plain, Seen.OTHER, None, WORDS)
            assert evidence.examine(column, seen, None, WORDS) == expected, texts
    assert judged > 100


def test_searching():
    chance = random.Random(0)
    for _ in range(3000):
        data, word = (bytes(chance.choices(b"ab", k=chance.randrange(most))) for most in (300, 12))
        assert native.contains(data, word) == (word in data)
