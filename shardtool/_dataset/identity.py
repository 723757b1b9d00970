"""What makes a job the same job, and the checks that its inputs and output stay apart."""

import hashlib
import json
import re
import uuid
from dataclasses import fields, is_dataclass
from fnmatch import fnmatchcase
from typing import Any

from shardtool._core.errors import DataError, UsageError
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import REQUESTS_AT_ONCE, Place
from shardtool._options.spec import Spec
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.files import InputFile

# Release 0.1.0 hashed these even at their defaults. No other option may join them.
_ALWAYS_HASHED = {
    "skip_bad_rows", "hdf5_unpack", "columns", "shuffle", "seed", "format", "lossless", "stats"
}  # fmt: skip


def job_identity(spec: Spec, files: list[InputFile]) -> str:
    """A hash of the Spec and the inputs' fingerprints. Folders can move without changing it."""
    digest = hashlib.sha256(json.dumps(_given(spec), default=int).encode())
    for file in files:
        if file.spool is None:
            fingerprint = [file.place.name, file.stat.size, file.stat.stamp, file.partition]
        elif spec.limit is None:
            fingerprint = [*file.spool.drain()]
        else:  # a stream may have no end, so this job can be like no other
            fingerprint = [uuid.uuid4().hex]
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
        elif value not in (each.default, ()) or each.name in _ALWAYS_HASHED:
            given[each.name] = value
    return given


def check_unchanged(files: list[InputFile]) -> None:
    files = [file for file in files if file.spool is None and not file.is_copy]
    threads = 1 if all(file.place.is_local for file in files) else REQUESTS_AT_ONCE
    for file, now in zip(files, ordered_map(lambda f: f.place.stat(), files, threads), strict=True):
        if now is None or (now.size, now.stamp) != (file.stat.size, file.stat.stamp):
            raise DataError(
                f"{file.name} changed while it was being read, so nothing was published. "
                "Run the command again once it is complete."
            )


def check_apart(inputs: Inputs, output: Place, extension: str) -> None:
    """An output among its inputs would be read by the next run, or replace what it is made of."""
    target = output.resolved()
    shard = (output / f"part-00000-of-00001{extension}").path.split("/")
    files = [file for file in inputs.files + inputs.companions if file.spool is None]
    for place in (*inputs.roots, *(file.place for file in files)):
        found = place.resolved()
        is_pattern = re.search(r"[*?\[]", place.path) and place.is_local == output.is_local
        if (
            target.holds(found)
            or found.holds(target)
            or (is_pattern and _could_reach(place.path.split("/"), shard))
        ):
            raise UsageError(
                f"The output {output} overlaps the input {place}. Choose a separate folder for -o."
            )


def _could_reach(pattern: list[str], path: list[str]) -> bool:
    """Whether the pattern matches the path, or a folder above it."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return _could_reach(pattern[1:], path) or _could_reach(pattern, path[1:])
    return fnmatchcase(path[0], pattern[0]) and _could_reach(pattern[1:], path[1:])
