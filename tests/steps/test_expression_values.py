"""What an expression gives: NaN, literals, time zones, exact results and bounded slices."""

import pickle
import random
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from helpers import converted, misused, parquet, refused, spelled

from shardtool._core.errors import BadValue, UsageError
from shardtool._core.memory import Budget
from shardtool._core.runtime.context import Context
from shardtool._core.storage.scratch import Scratch
from shardtool._rows.selection import Selection
from shardtool._steps.expression import Expression

NAN, INF = float("nan"), float("inf")
CONTEXT = Context.of(Budget(512 * 10**6, 1), Scratch())


def slices(text, **columns):
    batch = pa.record_batch(columns)
    bound = pickle.loads(
        pickle.dumps(Expression(text, "derive").bind(Selection.whole(batch.schema)))
    )
    for values in bound.values(batch, CONTEXT):
        assert values.type == bound.type
        yield values


def result(text, **columns):
    return pa.concat_arrays(list(slices(text, **columns)))


def by_duckdb(text):
    """The same expression. A comment is enough to keep it from Arrow's kernels."""
    return f"{text} /**/"


either_engine = pytest.mark.parametrize("spell", [str, by_duckdb])


@either_engine
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_compares_as_in_numpy(spell, dtype):
    values = np.array([NAN, 0.1, 0.9, INF, -INF], dtype)
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    expected = {
        "x > 0.5": x > 0.5,
        "0.5 <= x": x >= 0.5,
        "x = 0.1": x == 0.1,
        "x < y": x < y,
        "x >= y": x >= y,
        "x = y": x == y,
        "x <> y": x != y,
        "not x > 0.5": ~(x > 0.5),
        "not (x <= y)": ~(x <= y),
        "x between 0.1 and y": (x >= 0.1) & (x <= y),
        "x not between 0 and 1": ~((x >= 0) & (x <= 1)),
        "x in (0.1, y)": (x == 0.1) | (x == y),
        "x not in (0.1, y)": (x != 0.1) & (x != y),
        "x in [y]": x == y,
        "case when x > 0.5 then true else false end": x > 0.5,
        "case x when y then true else false end": x == y,
        "{'big': x > 0.5}.big": x > 0.5,
        "(x - x) / 0 > 1": np.zeros(len(x), bool),
        "isnan(least(greatest(x, 0), 1))": np.isnan(np.clip(x, 0, 1)),
        "isnan(list_min([x, y]))": np.isnan(np.minimum(x, y)),
    }
    for text, wanted in expected.items():
        assert result(spell(text), x=x, y=y).to_pylist() == wanted.tolist(), text


def test_nan_in_lambdas_and_fields():
    given = {"l": [[NAN, 0.2, 0.7]], "s": [{"x": NAN}], "v": ["hidden by the parameter"]}
    for text, wanted in {
        "list_filter(l, lambda v: v > 0.5)": [0.7],
        "l.list_filter(lambda v, i: v > 0.5 and i > 0)": [0.7],
        "[v for v in l if v >= 0.2]": [0.2, 0.7],
        "[[w > v for w in l] for v in l][2]": [False, False, True],
        "list_reduce(l, lambda top, v: if(v > top, v, top), 0.0)": 0.7,
        "s.x > 1 or l[1] > 1": False,
    }.items():
        assert result(text, **given).to_pylist() == [wanted], text


@either_engine
def test_a_null_still_compares_as_null(spell):
    for text in ("x > y", "y < x", "x = y", "x <> y", "y in (1, 2)"):
        assert result(spell(text), x=[NAN], y=pa.nulls(1, "float64")).to_pylist() == [None]


@either_engine
@pytest.mark.parametrize(
    "text, kind, value",
    [
        ("n * 0.5", pa.float64(), 1.5),
        ("0.1 + 0.2", pa.float64(), 0.1 + 0.2),
        ("[n * 0.1]", pa.list_(pa.float64()), [3 * 0.1]),
        ("[0.5 for v in [n]]", pa.list_(pa.float64()), [0.5]),
        pytest.param(" + ".join(["round(n) * 0.5"] * 120), pa.float64(), 180, id="a long sum"),
        ("single * 0.5", pa.float32(), 0.25),
        ("single + n * 0.1", pa.float64(), 0.5 + 3 * 0.1),
        ("case when price > 1.2 then 0.5 else 1.5 end", pa.float64(), 0.5),
        ("price * (1 + 0.1)", None, Decimal("1.375")),
        ("price + n * 0.1", None, Decimal("1.55")),
        ("n::decimal(5, 1) * 0.1", None, Decimal("0.3")),
        ("0.10000000000000000001::decimal(30, 20)", None, Decimal("0.10000000000000000001")),
        ("list_sum([n, n])", pa.int64(), 6),
        ("n + 12345678901234567890123", None, Decimal(12345678901234567890126)),
        ("n < 12345678901234567890123", pa.bool_(), True),
    ],
)
def test_the_type_of_a_number(spell, text, kind, value):
    found = result(spell(text), n=[3], single=np.float32([0.5]), price=[Decimal("1.25")])
    assert found.to_pylist() == [value]
    assert found.type == kind if kind else pa.types.is_decimal(found.type)


def instants(zone, *utc, unit="us"):
    return pa.array([datetime(*each, tzinfo=UTC) for each in utc], pa.timestamp(unit, zone))


@pytest.mark.parametrize("unit", ["s", "ns"])
@pytest.mark.parametrize(
    "zone, hour, day",
    [("America/New_York", 22, 31), ("+05:30", 8, 1), ("-03:00", 23, 31), ("UTC", 2, 1)],
)
def test_a_time_is_in_its_columns_zone(zone, hour, day, unit):
    t = instants(zone, (2024, 6, 1, 2, 30), unit=unit)
    assert result("[hour(t), day(t::date)]", t=t).to_pylist() == [[hour, day]]
    assert result("t >= '2024-06-01'", t=t).to_pylist() == [day == 1]
    assert result("hour(s.t)", s=pa.StructArray.from_arrays([t], ["t"])).to_pylist() == [hour]
    midnight = result("date_trunc('day', t)", t=t)
    assert midnight.type.tz == zone and (midnight[0].as_py().day, midnight[0].as_py().hour) == (
        day,
        0,
    )


def test_a_difference_is_the_time_that_passed():
    a, b = (instants("America/New_York", each) for each in [(2024, 3, 10, 16), (2024, 3, 9, 17)])
    assert result("epoch(a - b) / 3600", a=a, b=b).to_pylist() == [23]


def test_two_columns_in_different_zones():
    both = {
        "a": instants("America/New_York", (2024, 6, 1, 2)),
        "b": instants("Asia/Tokyo", (2024, 6, 1, 5)),
    }
    for text, wanted in {
        "[hour(a), hour(b)]": [22, 14],
        "[a::date, b::date]": [date(2024, 5, 31), date(2024, 6, 1)],
        "a < b and a < '2024-06-01' and b > '2024-06-01 13:00'": True,
        "epoch(b - a)": 3 * 3600,
        "date_diff('hour', a, b)": 3,
        "greatest(a, b)": datetime(2024, 6, 1, 5, tzinfo=UTC),
        "hour(coalesce(a, b) at time zone 'Asia/Tokyo')": 11,
    }.items():
        assert result(text, **both).to_pylist() == [wanted], text
    for text in ("hour(coalesce(a, b))", "date_diff('day', a, b)", "[hour(v) for v in [a, b]]"):
        with misused("time zones 'America/New_York', 'Asia/Tokyo'"):
            result(text, **both)


@pytest.mark.parametrize(
    "text, message",
    [
        ("md5_number(s)", "row 2.*38 digits"),
        ("{'h': [md5_number(s)]}", "row 2.*38 digits"),
        ("-(len(s)::hugeint << 126) - 20000000000000000000000000000000000000", "38 digits"),
        ("1" + "0" * 45, "more than 38 digits"),
        ("'101'::bit", "string of bits"),
        ("'12:00:00+02'::timetz", "time of day with a zone"),
        ("['infinity'::date]", "infinite time"),
        ("'-infinity'::timestamp", "infinite time"),
        ("'24:00:00'::time", "row 1.*range"),
    ],
)
def test_a_result_that_arrow_cannot_hold(text, message):
    with refused(message):
        converted(parquet("in.parquet", {"s": ["c", "b"]}), derive={"v": text})


@pytest.mark.parametrize("name", ["user", "current_user", "current_schema", '"the batch"'])
def test_a_missing_column_is_never_a_function(name):
    for text in (f"{name} <> 'bot'", f"upper({name}) <> 'BOT'"):
        with misused("no column matches"):
            result(text, user_name=["bot"])
    assert result("upper(user)", user=["bot"]).to_pylist() == ["BOT"]


@pytest.mark.parametrize("text", ["s = 'caf\udce9'", "caf\udce9 > 1", "true\0 and false"])
def test_an_expression_that_is_not_utf8(text):
    with misused("UTF-8"):
        converted({"s": ["a"]}, where=text)


@pytest.mark.parametrize(
    "text",
    [
        "range(n)",
        "generate_series(0, 2 * n, 2)",
        "repeat('abcdefgh', n)",
        "lpad('', (8 * n)::int, 'x')",
        "list_resize([1::bigint], n)",
        "[range(v) for v in range(n // 30)]",
        "range(timestamp '2024-01-01', timestamp '2024-01-01' + to_seconds(n), interval 1 second)",
    ],
)
def test_rows_that_inflate_late_come_in_small_slices(text):
    n = np.where(np.arange(2000) < 1000, 3, 3000)
    sizes = [(len(each), each.nbytes) for each in slices(text, n=n)]
    assert sum(rows for rows, _ in sizes) == 2000
    assert max(size for _, size in sizes) < 1.5 * CONTEXT.batch_bytes < sum(s for _, s in sizes) / 2


def test_a_row_that_inflates_past_the_budget_is_refused_unless_it_is_not_computed():
    for text in ("range(n)", "list_sum(range(n))", "len([repeat('x', v) for v in range(n)])"):
        with refused("a row takes 8.0 TB"):
            result(text, n=[1, 10**12])
    for text in ("case when n < 9 then range(n) end", "if(n < 9, range(n), null)"):
        assert result(text, n=[1, 10**12]).to_pylist() == [[0], None]


def test_an_overflow_fails_unless_its_branch_is_not_taken():
    n = np.int8([1, 100])
    with pytest.raises(BadValue, match="Overflow") as failure:
        result("n + n", n=n)
    assert failure.value.row == 1
    assert result("case when n < 50 then n + n else 0 end", n=n).to_pylist() == [2, 0]


def test_common_expressions_do_not_start_duckdb():
    program = """
import sys, shardtool
shardtool.convert({"price": [5.0, 20.0]}, "out", where="price > 10", derive="y=ln(price + 1)")
assert len(shardtool.open("out")) == 1 and "duckdb" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


NUMBERS = {
    "i8": pa.array([0, -3, 7, None, 5, 1], "int8"),
    "i32": pa.array([2, 0, -7, 4, None, 2**24 + 1], "int32"),
    "i64": pa.array([None, 5, -1, 2**53 + 1, 3, 0], "int64"),
    "u8": pa.array([1, 2, 9, 0, None, 3], "uint8"),
    "f32": pa.array([0.1, NAN, -0.0, None, 2.5, -INF], "float32"),
    "f64": pa.array([NAN, 0.1, None, -2.5, 1e300, 0.0], "float64"),
}
OTHERS = {
    "s": pa.array(["a", "é", None, "", "it's", "B"]),
    "t": pa.array([0, 1717209000, None, -5, 86400, 1717200000], pa.timestamp("s", "UTC")),
}


def random_number(draw, depth):
    if depth == 0:
        return draw.choice([*NUMBERS, *NUMBERS, "0", "2", "-3", "300", "0.1", "-2.5", "1e3"])
    a, b, c = (random_number(draw, draw.randrange(depth)) for _ in range(3))
    test = random_test(draw, depth - 1)
    one = draw.choice(["ln", "log", "log2", "sqrt", "exp", "abs", "floor", "ceil", "-"])
    two = draw.choice(["least", "greatest", "coalesce", "pow"])
    sign = draw.choice(["+", "-", "*", "/", "//", "%"])
    choices = [f"{a} {sign} {b}", f"({a} {sign} {b})", f"{one}({a})", f"{two}({a}, {b})"] * 2
    choices += [f"if({test}, {a}, {b})", f"case when {test} then {a} end", f"({a})::double"]
    choices += [f"case when {test} then {a} when i8 > 0 then {b} else {c} end", f"({test})::int"]
    return draw.choice([*choices, f"coalesce({a}, {b}, {c})", "len(s)", "hour(t)", "year(t)"])


def random_test(draw, depth):
    a, b = random_number(draw, depth), random_number(draw, depth)
    sign = draw.choice(["=", "<>", "<", "<=", ">", ">="])
    choices = [f"{a} {sign} {b}"] * 4 + [f"{a} is not null", f"isnan({a})", f"s {sign} 'it''s'"]
    choices += [f"{a} not between 0.1 and 3", f"{a} in (0, 2.5)", f"{a} not in (1, 5)"]
    choices += ["s in ('a', '')", f"t {sign} '2024-06-01'"]
    if depth:
        p, q = random_test(draw, depth - 1), random_test(draw, depth - 1)
        choices += [f"not {p} and {q}", f"{p} or {q} and i8 > 0"] * 2
    return draw.choice(choices)


def outcome(text):
    try:
        found = result(text, **NUMBERS, **OTHERS)
    except (BadValue, UsageError) as error:
        return type(error)
    return found.type, spelled(found)


@pytest.mark.parametrize("seed", range(2))
def test_arrows_kernels_agree_with_duckdb(seed):
    draw = random.Random(seed)
    for _ in range(40):
        text = draw.choice([random_number, random_test])(draw, draw.choice([1, 1, 2]))
        assert outcome(text) == outcome(by_duckdb(text)), text
