"""Simple expressions, evaluated by Arrow's kernels to the very types and values that DuckDB gives.

Where that is in doubt, as between signed and unsigned integers, NotSimple is raised.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa

from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_number
from shardtool._steps.expression import simple
from shardtool._steps.expression.simple import NotSimple, Term

types = pa.types
_BOOL, _FLOAT, _DOUBLE, _TEXT = pa.bool_(), pa.float32(), pa.float64(), pa.string()
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?")


class Kernel(NamedTuple):
    type: pa.DataType
    run: Callable[[Sequence[pa.Array]], Any]  # It takes the columns.
    literal: Any = None  # A literal takes the type of the values beside it.


@lru_cache(maxsize=1024)
def kernel_for(text: str, columns: pa.Schema) -> Kernel | None:
    parsed = simple.parse(text)
    try:
        kernel = _compiled(parsed.term, columns) if parsed else None
    except (NotSimple, RecursionError):
        return None
    return kernel if kernel and kernel.literal is None else None


def knows_all_of(term: Term) -> bool:
    """Whether it calls no function but those here, which all see one row and are stable."""
    is_known = term.name in ("column", "literal", *_OPERATIONS)
    return is_known and all(map(knows_all_of, term.operands))


def _compiled(term: Term, columns: pa.Schema) -> Kernel:
    if term.name == "column":
        position = columns.get_field_index(simple.folded(str(term.value)))
        kind = columns.field(position).type
        is_time = types.is_timestamp(kind) or types.is_date32(kind)
        _require(is_number(kind) or kind in (_BOOL, _TEXT) or is_time)
        _require(getattr(kind, "tz", None) in (None, "UTC"))
        return Kernel(kind, itemgetter(position))
    if term.name == "literal":
        return _literal(term.value, _own_type(term.value))
    operands = [_compiled(each, columns) for each in term.operands]
    _require(term.name in _OPERATIONS and any(each.literal is None for each in operands))
    count, operation = _OPERATIONS[term.name]
    _require(count in (None, len(operands)))
    kernel = operation(*operands)
    _require(not types.is_temporal(kernel.type))
    return kernel


def _require(condition: object) -> None:
    if not condition:
        raise NotSimple


def _own_type(value: Any) -> pa.DataType:
    if type(value) is int:
        _require(abs(value) < 2**63)
        return pa.int32() if abs(value) < 2**31 else pa.int64()
    _require(not isinstance(value, float) or abs(value) < 1e38)
    return {bool: _BOOL, float: _DOUBLE, str: _TEXT}[type(value)]


def _literal(value: Any, kind: pa.DataType) -> Kernel:
    try:
        if types.is_temporal(kind):
            _require(_DATE_OR_TIME.fullmatch(value))
            naive = pa.timestamp(kind.unit) if types.is_timestamp(kind) else kind
            scalar = pa.scalar(value).cast(naive).cast(kind)
        else:
            scalar = pa.scalar(float(value) if types.is_floating(kind) else value, kind)
    except (ValueError, OverflowError):
        raise NotSimple from None
    return Kernel(kind, lambda columns: scalar, value)


def _call(function: str, kind: pa.DataType, *operands: Kernel, options: Any = None) -> Kernel:
    call, runs = pc.get_function(function).call, [each.run for each in operands]
    return Kernel(kind, lambda columns: call([run(columns) for run in runs], options))


def _as(kind: pa.DataType, kernel: Kernel) -> Kernel:
    if kernel.type == kind:
        return kernel
    if kernel.literal is not None:
        return _literal(kernel.literal, kind)
    # A large integer rounds as it becomes a float, but none may overflow.
    options = pc.CastOptions(kind, allow_float_truncate=True)
    return Kernel(kind, lambda columns: pc.cast(kernel.run(columns), options=options))


def _common_type(operands: Sequence[Kernel]) -> pa.DataType:
    literals = {each.type for each in operands if each.literal is not None}
    kinds = {each.type for each in operands if each.literal is None} or literals
    if not all(map(is_number, kinds | literals)):
        kind = next(iter(kinds))
        _require(len(kinds) == 1 and literals <= {_TEXT if types.is_temporal(kind) else kind})
        return kind
    if floats := kinds & {_FLOAT, _DOUBLE}:
        return _DOUBLE if _DOUBLE in floats else _FLOAT
    if _DOUBLE in literals:
        return _DOUBLE
    _require(len({types.is_signed_integer(kind) for kind in kinds}) == 1)
    return max(kinds, key=lambda kind: kind.bit_width)


def _united(*operands: Kernel) -> list[Kernel]:
    kind = _common_type(operands)
    return [_as(kind, each) for each in operands]


def _arithmetic(function: str, *operands: Kernel) -> Kernel:
    united = _united(*operands)
    _require(is_number(kind := united[0].type))
    return _call(f"{function}_checked" if types.is_integer(kind) else function, kind, *united)


def _negate(operand: Kernel) -> Kernel:
    _require(not types.is_unsigned_integer(operand.type))
    return _arithmetic("negate", operand)


def _divide(a: Kernel, b: Kernel) -> Kernel:
    _require(is_number(kind := _common_type([a, b])))
    kind = kind if types.is_floating(kind) else _DOUBLE
    return _call("divide", kind, _as(kind, a), _as(kind, b))


def _quotient(a: Kernel, b: Kernel) -> Kernel:
    _require(types.is_integer(_common_type([a, b])))
    return _arithmetic("divide", a, b)


def _remainder(a: Kernel, b: Kernel) -> Kernel:
    a, b = _united(a, b)
    _require(types.is_integer(a.type))

    def run(columns: Sequence[pa.Array]) -> pa.Array:
        dividend, divisor = a.run(columns), b.run(columns)
        return pc.subtract(dividend, pc.multiply(pc.divide_checked(dividend, divisor), divisor))

    return Kernel(a.type, run)


def _of_doubles(function: str, *operands: Kernel) -> Kernel:
    _require(all(is_number(each.type) for each in operands))
    return _call(function, _DOUBLE, *(_as(_DOUBLE, each) for each in operands))


def _of_a_float(function: str, result: pa.DataType | None, operand: Kernel) -> Kernel:
    _require(types.is_floating(operand.type))
    return _call(function, result or operand.type, operand)


def _compare(function: str, a: Kernel, b: Kernel) -> Kernel:
    return _call(function, _BOOL, *_united(a, b))


def _logic(function: str, *operands: Kernel) -> Kernel:
    _require(all(each.type == _BOOL for each in operands))
    return _call(function, _BOOL, *operands)


def _between(*operands: Kernel) -> Kernel:
    _require(operands[0].literal is None and all(e.literal is not None for e in operands[1:]))
    value, lower, upper = _united(*operands)
    above, below = _compare("greater_equal", value, lower), _compare("less_equal", value, upper)
    return _logic("and_kleene", above, below)


def _is_in(*operands: Kernel) -> Kernel:
    _require(operands[0].literal is None and all(e.literal is not None for e in operands[1:]))
    value, *choices = _united(*operands)
    if types.is_floating(value.type):  # A hash table would tell -0.0 from 0.0.
        _require(len(choices) < 50)
        tests = [_compare("equal", value, choice) for choice in choices]
        return reduce(partial(_logic, "or_kleene"), tests)
    options = pc.SetLookupOptions(pa.array([choice.run(()) for choice in choices], value.type))
    unknown = pa.scalar(None, _BOOL)

    def run(columns: Sequence[pa.Array]) -> pa.Array:
        values = value.run(columns)
        found = pc.is_in(values, options=options)
        return pc.if_else(values.is_valid(), found, unknown) if values.null_count else found

    return Kernel(_BOOL, run)


def _alike(*operands: Kernel) -> list[Kernel]:
    """DuckDB unites more than two values in turn, so there the order of literals would count."""
    numbers = [each for each in operands if is_number(each.type)]
    if len(numbers) > 2 and sum(each.literal is not None for each in numbers) > 1:
        kind = _common_type(operands)
        _require(not types.is_integer(kind) or kind in (pa.int32(), pa.int64()))
    return _united(*operands)


def _case(*operands: Kernel) -> Kernel:
    tests = operands[0 : len(operands) - 1 : 2]
    has_else = len(operands) % 2 == 1
    results = _alike(*operands[1::2], *(operands[-1:] if has_else else ()))
    _require(all(each.type == _BOOL and each.literal is None for each in tests))
    conditions = _call("make_struct", pa.null(), *tests)
    return _call("case_when", results[0].type, conditions, *results)


def _coalesce(*operands: Kernel) -> Kernel:
    united = _alike(*operands)
    return _call("coalesce", united[0].type, *united)


def _extreme(function: str, a: Kernel, b: Kernel) -> Kernel:
    """`least` or `greatest`. They pass over a null, and pass on a NaN."""
    a, b = _united(a, b)
    _require(is_number(a.type))
    zero = pa.scalar(0, a.type)

    def run(columns: Sequence[pa.Array]) -> pa.Array:
        first, second = a.run(columns), b.run(columns)
        takes_second = pc.or_kleene(pc.call_function(function, [second, first]), pc.is_nan(second))
        found = pc.coalesce(pc.if_else(takes_second, second, first), first, second)
        return pc.add(found, zero)  # DuckDB's result is never -0.0.

    return Kernel(a.type, run)


def _cast(kind: pa.DataType, operand: Kernel) -> Kernel:
    is_exact = operand.type == _BOOL or types.is_integer(operand.type)
    _require(is_exact or (kind == _DOUBLE and is_number(operand.type)))
    return _as(kind, operand)


def _length(operand: Kernel) -> Kernel:
    _require(operand.type == _TEXT)
    return _as(pa.int64(), _call("utf8_length", pa.int32(), operand))


def _part_of_time(function: str, operand: Kernel) -> Kernel:
    _require(types.is_timestamp(operand.type) and operand.type.unit != "ns")
    # Without its zone, which is UTC, Arrow needs no file of time zones.
    naive = Kernel(operand.type, lambda c: operand.run(c).view(pa.timestamp(operand.type.unit)))
    return _call(function, pa.int64(), naive)


# By name: how many operands it takes, if that is fixed, and what makes its kernel from theirs.
_OPERATIONS: dict[str, tuple[int | None, Callable[..., Kernel]]] = {
    "+": (2, partial(_arithmetic, "add")),
    "-": (2, partial(_arithmetic, "subtract")),
    "*": (2, partial(_arithmetic, "multiply")),
    "/": (2, _divide),
    "//": (2, _quotient),
    "%": (2, _remainder),
    "negate": (1, _negate),
    "=": (2, partial(_compare, "equal")),
    "<>": (2, partial(_compare, "not_equal")),
    "<": (2, partial(_compare, "less")),
    "<=": (2, partial(_compare, "less_equal")),
    ">": (2, partial(_compare, "greater")),
    ">=": (2, partial(_compare, "greater_equal")),
    "and": (2, partial(_logic, "and_kleene")),
    "or": (2, partial(_logic, "or_kleene")),
    "not": (1, partial(_logic, "invert")),
    "is null": (1, partial(_call, "is_null", _BOOL)),
    "between": (3, _between),
    "in": (None, _is_in),
    "case": (None, _case),
    "if()": (3, _case),
    "coalesce()": (None, _coalesce),
    "least()": (2, partial(_extreme, "less")),
    "greatest()": (2, partial(_extreme, "greater")),
    "::double": (1, partial(_cast, _DOUBLE)),
    "::int": (1, partial(_cast, pa.int32())),
    "::integer": (1, partial(_cast, pa.int32())),
    "::bigint": (1, partial(_cast, pa.int64())),
    "abs()": (1, partial(_arithmetic, "abs")),
    "floor()": (1, partial(_of_a_float, "floor", None)),
    "ceil()": (1, partial(_of_a_float, "ceil", None)),
    "isnan()": (1, partial(_of_a_float, "is_nan", _BOOL)),
    "isfinite()": (1, partial(_of_a_float, "is_finite", _BOOL)),
    "pow()": (2, partial(_of_doubles, "power")),
    "log()": (1, partial(_of_doubles, "log10")),
    "len()": (1, _length),
    "length()": (1, _length),
    **{f"{n}()": (1, partial(_of_doubles, n)) for n in ("ln", "log2", "log10", "sqrt", "exp")},
    **{
        f"{n}()": (1, partial(_part_of_time, n)) for n in ("year", "month", "day", "hour", "minute")
    },
}
