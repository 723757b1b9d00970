"""Values that have no rows, such as a version or an episode's label.

One that differs between the inputs tells their rows apart, so it is repeated in each row. Any other
is taken for a setting, and is no column.
"""

import hashlib
from collections.abc import Mapping, Sequence

import pyarrow as pa

from shardtool._core.names import separated
from shardtool._core.notices import Notice
from shardtool._sources.reader import Request, Scanned

_NOTICE = (
    "what has no rows and never differs is taken for a setting: {names}. --columns '*,NAME' "
    "repeats one in every row"
)


def digest_of(value: pa.Array) -> str:
    return hashlib.sha256(pa.record_batch([value], [""]).serialize()).hexdigest()[:16]


def is_asked_for(name: str, request: Request) -> bool:
    """By its own name. A pattern is taken to mean the columns that have rows."""
    columns = request.columns
    named = [*columns.keep, *(old for old, _ in (*columns.rename, *columns.cast))]
    return name in map(str.strip, separated(named, [name]))


def settings_in(
    scans: Sequence[Scanned], digests: Sequence[Mapping[str, str | None]], request: Request
) -> set[str]:
    """`digests` has those of each file's values, or None where the file's own groups differ.

    The dataset records the digests of its settings, so that an append is compared with them too.
    """
    earlier = request.earlier
    known: dict[str, str | None] = {}
    others = set(earlier.schema.names if earlier else ())
    for name, digest in (pair for own in digests for pair in own.items()):
        recorded = earlier.conventions.get(_key(name), digest) if earlier else digest
        if digest is None or known.setdefault(name, recorded) != digest:
            others.add(name)
    settings = {name for name in known.keys() - others if not is_asked_for(name, request)}
    for scanned, own in zip(scans, digests, strict=True):
        if names := tuple(name for name in own if name in settings):
            scanned.notices.append(Notice(_NOTICE, names))
            scanned.conventions |= {_key(name): own[name] for name in names}
    return settings


def _key(name: str) -> str:
    return f"the setting {name}"
