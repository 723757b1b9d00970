"""One type for each column, from the findings of all files, and of a dataset's earlier inputs."""

from collections import defaultdict
from functools import cache

import pyarrow as pa

from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.sharing import shared
from shardtool._options.reading import Reading
from shardtool._sources.chunked import cast_columns, give_types
from shardtool._sources.csv import conventions
from shardtool._sources.csv.column_types import Choice, Typing, choose, narrowed, sides_of
from shardtool._sources.csv.conventions import Conventions
from shardtool._sources.csv.evidence import TEXT, WORDS, Readings
from shardtool._sources.csv.findings import Summary, both, null_words_of
from shardtool._sources.csv.styles import KINDS
from shardtool._sources.reader import Request, Scanned

_RANKS = {kind: rank for rank, kind in enumerate([*KINDS.values(), pa.string()])}


def settle(scans: list[Scanned], request: Request) -> None:
    """Files share a column's kind. Those with one separator share its style, if they can."""
    reading, earlier = request.reading, request.earlier
    old_types = {field.name: field.type for field in earlier.schema} if earlier else {}
    old = Conventions.from_json(earlier.conventions.get(conventions.KEY, {}) if earlier else {})
    summaries: list[Summary] = list(dict.fromkeys(scanned.findings for scanned in scans))
    known = _gathered(old, summaries, reading)
    marks = defaultdict(set)
    for name, mark in known.marks:
        marks[name].add(mark)

    def choices_for(
        delimiter: bytes, readings: tuple[tuple[str, Readings | None], ...]
    ) -> tuple[dict[str, Choice], list[Notice]]:
        alike = known.readings[delimiter]
        columns = {
            name: alike[name] or (own and frozenset(r for r in own if r[1] in known.kinds[name]))
            for name, own in readings
        }
        return choose(columns, marks, reading, delimiter, (known.decimal, known.date_order))

    types: dict[str, pa.DataType] = {}
    settled: dict[Summary, tuple[Typing, list[Notice]]] = {}
    for summary in summaries:
        choices, remarks = choices_for(summary.delimiter, summary.readings)
        styles = known.styles[summary.delimiter]
        for name, found in summary.readings:
            if found is not None:
                choice = choices[name]
                kind = KINDS[choice[1]] if choice else pa.string()
                types[name] = (
                    max(types[name], kind, key=_RANKS.__getitem__) if name in types else kind
                )
                styles[name] = choice[0] if choice else None
        typing = shared(Typing(tuple(choices.items()), null_words_of(reading)))
        settled[summary] = typing, [*summary.notices, *remarks]

    stay_text = [name for name in types if old_types.get(name) == pa.string() != types[name]]
    if request.is_appending:
        for delimiter, readings in old.readings.items():
            choices = choices_for(delimiter, tuple(readings.items()))[0]
            _check_older_styles(old, delimiter, choices, request)
        _check_older_text([name for name in stay_text if _may_be_typed(old, name)], request)
    for name in stay_text:
        types[name], known.kinds[name] = pa.string(), frozenset()

    def type_of(name: str) -> pa.DataType:
        """Words such as NA are text until numbers come. A column of nothing has no type yet."""
        if name in types:
            return types[name]
        if (kind := old_types.get(name, pa.null())) != pa.null():
            return kind
        return pa.string() if WORDS in marks.get(name, ()) else kind

    @cache
    def schema_for(typing: Typing) -> pa.Schema:
        return pa.schema((name, type_of(name)) for name, _ in typing.choices)

    finishes = {
        key: (schema_for(typing), typing, notes) for key, (typing, notes) in settled.items()
    }
    for scanned in scans:
        schema, typing, notices = finishes[scanned.findings]
        scanned.notices += notices
        give_types(scanned, schema, typing)
    for columns in known.readings.values():
        columns.update({name: narrowed(found, reading) for name, found in columns.items()})
        columns.update({name: TEXT for name in stay_text if name in columns})
    scans[0].conventions = {conventions.KEY: known.to_json()}


def _gathered(old: Conventions, summaries: list[Summary], reading: Reading) -> Conventions:
    """What all files allow. An option that is given now overrules the earlier ones."""
    known = Conventions(marks=old.marks.union(*(s.marks for s in summaries)))
    known.decimal = reading.decimal or old.decimal
    known.date_order = reading.date_order or old.date_order
    for delimiter, columns in old.readings.items():
        known.readings[delimiter] = {name: narrowed(r, reading) for name, r in columns.items()}
        known.styles[delimiter] = dict(old.styles[delimiter])
    for summary in summaries:
        alike = known.readings.setdefault(summary.delimiter, {})
        known.styles.setdefault(summary.delimiter, {})
        for name, found in summary.readings:
            alike[name] = both(alike.get(name), found)
            if found is not None:
                own = _kinds_of(found)
                known.kinds[name] = known.kinds[name] & own if name in known.kinds else own
    # Whether older values fit a wider kind is checked on the values themselves.
    known.kinds = (
        old.kinds | known.kinds | {n: kinds for n, kinds in old.kinds.items() if not kinds}
    )
    return known


@cache
def _kinds_of(found: Readings) -> frozenset[str]:
    return frozenset(kind for _, kind in found)


def _may_be_typed(old: Conventions, name: str) -> bool:
    """Whether earlier inputs were kept as text only because they left the type open."""
    is_known = any(name in columns for columns in old.readings.values())
    return is_known and old.kinds.get(name) != frozenset()


def _check_older_styles(
    old: Conventions, delimiter: bytes, choices: dict[str, Choice], request: Request
) -> None:
    """New files may show that a guess at the earlier ones was wrong."""
    reading = request.reading
    for name, choice in choices.items():
        found, before = old.readings[delimiter][name], old.styles[delimiter][name]
        if not (found and before and choice) or {"point", "comma"} <= {s for s, _ in found}:
            continue
        for flag, given, was, now in zip(
            ("--decimal", "--date-order"),
            (reading.decimal, reading.date_order),
            sides_of(before),
            sides_of(choice[0]),
            strict=True,
        ):
            if was != now and not given:
                raise DataError(
                    f"Column {name!r} was read with {flag} {was} in {_dataset(request)}, but the "
                    f"new rows call for {flag} {now} and the older ones may be wrong. Make the "
                    f"dataset again from all inputs. If only the new ones differ, give {flag}."
                )


def _check_older_text(names: list[str], request: Request) -> None:
    """New files may tell the type of a column whose earlier cells left it open."""
    cast = cast_columns(request, names)
    for name in [name for name in names if name not in cast]:
        refuse_unless(
            request.reading.allow,
            "raw-values",
            f"Column {name!r} is text in {_dataset(request)}, as its first inputs did not tell how "
            "to read it. The new rows do, but would stay text too. Make the dataset again from "
            "all inputs.",
        )


def _dataset(request: Request) -> str:
    assert request.earlier
    return request.earlier.file.name
