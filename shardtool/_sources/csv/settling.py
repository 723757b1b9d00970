"""One type for each column, from the findings of all files."""

from collections import defaultdict
from functools import cache

import pyarrow as pa

from shardtool._core.notices import Notice
from shardtool._core.runtime.sharing import shared
from shardtool._sources.chunked import give_types
from shardtool._sources.csv.column_types import Typing, choose
from shardtool._sources.csv.evidence import CODE, MEASURE, Readings
from shardtool._sources.csv.findings import Summary, both, null_words_of
from shardtool._sources.csv.styles import KINDS
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.text.numbers import ROUNDED, ROUNDED_NOTICE

_CODES = (
    "{names} kept as text, as cells such as 12E3 may be codes (--cast NAME=float64 reads numbers)"
)


def settle(scans: list[Scanned], request: Request) -> None:
    """Files share a column's kind. Those with one separator share its style, if they can."""
    reading = request.reading
    known = {field.name: field.type for field in request.earlier.schema} if request.earlier else {}
    summaries: list[Summary] = list(dict.fromkeys(scanned.findings for scanned in scans))
    by_delimiter: dict[bytes, dict[str, Readings | None]] = defaultdict(dict)
    kinds: dict[str, set[str]] = {}
    for summary in summaries:
        alike = by_delimiter[summary.delimiter]
        for name, found in summary.readings:
            alike[name] = both(alike.get(name), found)
            if found is not None:
                kinds.setdefault(name, set(KINDS)).intersection_update(kind for _, kind in found)

    marks = frozenset().union(*(summary.marks for summary in summaries))
    codes = {name for name, mark in marks if mark == CODE and (name, MEASURE) not in marks}
    types = {name: kind for name, kind in known.items() if kind == pa.string()}
    settled: dict[Summary, tuple[Typing, list[Notice]]] = {}
    for summary in summaries:
        alike = by_delimiter[summary.delimiter]
        columns = {
            name: alike[name] or (own and frozenset(r for r in own if r[1] in kinds[name]))
            for name, own in summary.readings
        }
        choices, remarks = choose(columns, reading, summary.delimiter)
        if own_codes := [name for name in choices if name in codes and choices[name]]:
            choices |= dict.fromkeys(own_codes)
            remarks.append(Notice(_CODES, tuple(own_codes)))
        if rounded := [n for n in choices if choices[n] and (n, ROUNDED) in summary.marks]:
            remarks.append(Notice(ROUNDED_NOTICE, tuple(rounded)))
        for name, found in summary.readings:
            if found is not None:
                kind = KINDS[choice[1]] if (choice := choices[name]) else pa.string()
                types[name] = _wider(types.get(name, kind), kind)
        typing = shared(Typing(tuple(choices.items()), null_words_of(reading)))
        settled[summary] = typing, [*summary.notices, *remarks]

    @cache
    def schema_for(typing: Typing) -> pa.Schema:
        """A column with no values takes the type that earlier files gave it, or else is text."""
        return pa.schema(
            (name, types.get(name, known.get(name, pa.string()))) for name, _ in typing.choices
        )

    for scanned in scans:
        typing, notices = settled[scanned.findings]
        scanned.notices += notices
        give_types(scanned, schema_for(typing), typing)


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if pa.string() in (one, other):
        return pa.string()
    return max(one, other, key=list(KINDS.values()).index)
