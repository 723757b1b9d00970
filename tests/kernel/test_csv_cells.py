import csv
import io
import random
from collections import Counter
from datetime import date, timedelta

import pyarrow as pa
import pytest

from shardtool._kernel import native
from shardtool._sources.csv import evidence
from shardtool._sources.csv.cells import (
    EXAMINE,
    KEEP,
    SKIP,
    TO_DATES,
    TO_FLOATS,
    TO_INTEGERS,
    Seen,
    Splitter,
)
from shardtool._sources.csv.cutting import LINE_END
from shardtool._sources.csv.dialect import Dialect
from shardtool._sources.csv.styles import NULL_WORDS

DIALECT, WORDS = Dialect(), tuple(NULL_WORDS)


def split(data, fields, plan, limit):
    names = tuple(f"c{at}" for at, step in enumerate(plan) if step != SKIP)
    return Splitter(DIALECT, (), WORDS)(data, fields, plan, names, limit)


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
    assert [column.cast("string").to_pylist() for column in cells.batch.columns] == expected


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
        for column in cells.batch.columns:
            column.validate(full=True)
        texts = [column.cast("string").fill_null("").to_pylist() for column in cells.batch.columns]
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
        (column,), (seen,) = cells.batch.columns, cells.seen
        plain = pa.array([text or None for text in texts], pa.string())
        assert column.cast("string") == plain
        if not seen:
            assert all(text.strip() in WORDS for text in texts)
        elif not seen & Seen.OTHER:
            judged += 1
            expected = evidence.examine(plain, Seen.OTHER, None, WORDS)
            assert evidence.examine(column, seen, None, WORDS) == expected, texts
    assert judged > 100


def moment(chance):
    def pick(*texts):
        return chance.choices(texts, [6] + [1] * (len(texts) - 1))[0]

    day = "-".join(
        [
            pick("2024", "1900", "2000", "1678", "1677", "2261", "2262"),
            pick("02", "00", "12", "13", "04"),
            pick("28", "29", "30", "31", "00", "1"),
        ]
    )
    clock = (
        f"{pick(' ', 'T', 't')}{pick('00', '23', '24')}:{pick('59', '60')}:{pick('59', '60', '')}"
    )
    ending = pick("", ".5", ".123456", ".1234567", ".") + chance.choice(["", "Z", pick("", "+01")])
    return pick(
        chance.choice([day, day + clock + ending]),
        pick("NA", f" {day}", "word", "True", "Inf", "May 1 2024"),
    )


def test_times_and_words_are_judged_as_the_patterns_judge_them():
    chance, judged = random.Random(0), Counter()
    for _ in range(1500):
        texts = [moment(chance) for _ in range(chance.randint(1, 2))]
        cells = split("\n".join([*texts, ""]).encode(), 1, bytes([EXAMINE]), None)
        (seen,) = cells.seen
        if seen & Seen.PROSE:
            assert evidence.is_prose(cells.batch[0], WORDS), texts
        elif seen and not seen & Seen.OTHER:
            assert evidence.of_plain_cells(seen) == evidence.examine(
                cells.batch[0], Seen.OTHER, None, WORDS
            ), texts
        judged[seen] += 1
    assert (
        min(judged[seen] for seen in (Seen.DATES, Seen.TIMES, Seen.ZONED, Seen.OTHER | Seen.PROSE))
        > 3
    )


def test_floats_and_dates_are_those_that_python_reads():
    chance = random.Random(0)
    floats = [
        f"{chance.uniform(-1, 1) * 10 ** chance.randrange(8):.{chance.randrange(8)}f}"
        for _ in range(5000)
    ]
    floats += ["-0", ".5", "5.", "999999999999999", "0.00000000000001", ""]
    days = [date(1678, 1, 1) + timedelta(chance.randrange(213_000)) for _ in floats]
    data = "".join(f"{text},{day}\n" for text, day in zip(floats, days, strict=True)).encode()
    batch = split(data, 2, bytes([TO_FLOATS, TO_DATES]), None).batch
    assert repr(batch[0].to_pylist()) == repr([float(text) if text else None for text in floats])
    assert batch[1].to_pylist() == days


@pytest.mark.parametrize("step", [TO_INTEGERS, TO_FLOATS, TO_DATES])
@pytest.mark.parametrize(
    "cell", ['""', "-", ".", "1.2.3", "1e3", "0.1234567890123456", "2023-02-29"]
)
def test_other_spellings_stay_text(cell, step):
    batch = split(f"{cell}\n".encode(), 1, bytes([step]), None).batch
    assert batch[0].to_pylist() == [cell.strip('"')]


def test_searching():
    chance = random.Random(0)
    for _ in range(3000):
        data, word = (bytes(chance.choices(b"ab", k=chance.randrange(most))) for most in (300, 12))
        assert native.contains(data, word) == (word in data)
