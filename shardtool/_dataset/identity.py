"""What makes a job the same job."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

from shardtool._options.declare import Option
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
