"""What makes a job the same job."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from shardtool._options.declare import Option, fields_of
from shardtool._options.spec import Spec

# Release 0.1.0 hashed these even at their defaults. No other option may join them.
_ALWAYS_HASHED = {
    "skip_bad_rows", "hdf5_unpack", "columns", "shuffle", "seed", "format", "lossless", "stats"
}  # fmt: skip


def job_identity(spec: Spec, fingerprints: Iterable[list[Any]]) -> str:
    """A hash of the Spec and the inputs' fingerprints. Folders can move without changing it."""
    digest = hashlib.sha256(json.dumps(_given(spec), default=int).encode())
    for fingerprint in fingerprints:
        digest.update(json.dumps(fingerprint).encode())
    return digest.hexdigest()


def option_marks(spec: Spec, fingerprints: Mapping[str, Any]) -> dict[str, str]:
    """A short hash of each option that an append must repeat, by flag.

    `fingerprints` are those of the files that options name.
    """
    values = {**dict(_values(spec)), **fingerprints}
    values |= {"--split-input": True} if spec.order.split_input else {}
    return {
        flag: hashlib.sha256(json.dumps(value, default=int).encode()).hexdigest()[:8]
        for flag, value in values.items()
    }


def _values(options: Any) -> Iterator[tuple[str, Any]]:
    group: type = type(options)
    for name, declared in fields_of(group).items():
        value = getattr(options, name)
        if not isinstance(declared, Option):
            yield from _values(value)
        elif declared.is_hashed and not declared.may_vary and value not in (declared.default, ()):
            yield declared.flag, [name, value]


def _given(options: Any) -> dict[str, Any]:
    """Without defaults, so that a release that adds an option still knows its old datasets."""
    given = {}
    for each in fields(options):
        value = getattr(options, each.name)
        if is_dataclass(value):
            if (inner := _given(value)) or each.name in _ALWAYS_HASHED:
                given[each.name] = inner
        elif not each.metadata[Option].is_hashed:
            continue
        elif value not in (each.default, ()) or each.name in _ALWAYS_HASHED:
            given[each.name] = value
    return given
