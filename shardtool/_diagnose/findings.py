"""Why some files will hurt. The codes are stable: Makefiles and CI jobs depend on them."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Any

from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.words import MB, counted, format_size, listed
from shardtool._diagnose.fixes import Family, Limits, argument, mending_command

_MANY_GROUPS = 8
_MANY_FILES = 20
_TINY_FILE = MB
_HEAVY_BAND = 16 * MB


@frozen
class Finding:
    code: str
    reason: str
    command: list[str] | None

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "reason": self.reason,
            "fix": self.command and shlex.join(self.command),
        }


def findings_of(family: Family, limits: Limits) -> Iterator[Finding]:
    if family.files[0].schema is not None:
        yield from _of_a_table(family, limits)
    # It is not one table, so the fix takes the dataset that is at fault.
    elif reason := _chunks(family, limits):
        described, dataset = _worst_chunks(family, limits)
        alone = replace(
            family,
            files=[replace(described, rows=dataset["shape"][0], unreadable=[])],
            inputs=[argument(described.file.place)],
        )
        yield Finding(
            "hdf5-chunks",
            reason,
            mending_command(alone, limits, ["--hdf5-group", "/" + dataset["path"]]),
        )


def _of_a_table(family: Family, limits: Limits) -> Iterator[Finding]:
    """Splits differ in size on purpose, so the files of each are judged apart."""
    splits = family.by_split()
    # --num-shards is shared out among splits by their rows, so each needs a count of its own.
    is_mended_apart = bool(limits.readers) and len(splits) > 1
    for mended, judged in [(s, [s]) for s in splits] if is_mended_apart else [(family, splits)]:
        reasons = {
            code: next(filter(None, (check(split, limits) for split in judged)), "")
            for code, check in _CHECKS.items()
        }
        reasons["schema-mismatch"] = _schema_mismatch(mended, limits)
        if any(reasons.values()):
            command = mending_command(mended, limits)
            scope = (
                f" This is the split {mended.files[0].split!r} alone." if is_mended_apart else ""
            )
            yield from (Finding(code, r + scope, command) for code, r in reasons.items() if r)


def _large_row_group(family: Family, limits: Limits) -> str:
    large = [
        (group["decoded_bytes"], group["rows"], each)
        for each in family.files
        for group in each.details.get("row_groups", ())
        if group["decoded_bytes"] > limits.largest_group and group["rows"] > 1
    ]
    if not large:
        return ""
    size, rows, each = max(large, key=lambda found: found[0])
    about = "an estimated " if each.details["decoded_estimated"] else ""
    others = f" {len(large) - 1:,} more are too large." if len(large) > 1 else ""
    return (
        f"{each.file.name} has a row group of {counted(rows, 'row')} that decodes to {about}"
        f"{format_size(size)}. Most readers load a group whole, a few at a time, so one should "
        f"stay under {format_size(limits.largest_group)}, a quarter of --max-memory.{others}"
    )


def _tiny_row_groups(family: Family, limits: Limits) -> str:
    for each in family.files:
        sizes = [group["decoded_bytes"] for group in each.details.get("row_groups", ())]
        if len(sizes) >= _MANY_GROUPS and (mean := sum(sizes) / len(sizes)) < limits.smallest_group:
            return (
                f"{each.file.name} has {len(sizes):,} row groups of about {format_size(mean)}. "
                "Each costs a seek and a footer entry for every column, and compresses badly."
            )
    return ""


def _many_tiny_files(family: Family, limits: Limits) -> str:
    sizes = [each.file.stat.size for each in family.files]
    if len(sizes) < max(_MANY_FILES, 2 * (limits.readers or 0)) or median(sizes) >= _TINY_FILE:
        return ""
    return (
        f"{len(sizes):,} files have a median size of {format_size(median(sizes))}. "
        "Opening them takes longer than reading them, above all on S3."
    )


def _uneven_shards(family: Family, limits: Limits) -> str:
    files = family.files
    if len(files) > 1 and (files[-1].rows or 0) < (files[-2].rows or 0):
        files = files[:-1]  # The last one may be what was left over.
    least, most = (pick(files, key=lambda each: each.rows or 0) for pick in (min, max))
    if (most.rows or 0) <= 2 * (
        least.rows or 0
    ) or most.file.stat.size <= 1.5 * least.file.stat.size:
        return ""
    return (
        f"{most.file.name} has {counted(most.rows or 0, 'row')} and {least.file.name} has "
        f"{least.rows:,}. Readers that share out files will wait for the one with the largest."
    )


def _too_few_shards(family: Family, limits: Limits) -> str:
    if not limits.readers or not len(family.files) < limits.readers <= family.rows:
        return ""
    return (
        f"{counted(len(family.files), 'file')} cannot feed {limits.readers:,} readers: "
        f"where readers share out files, {limits.readers - len(family.files):,} get nothing."
    )


def _schema_mismatch(family: Family, limits: Limits) -> str:
    def types(each: Any) -> dict[str, str]:
        return {field.name: format_type(field.type) for field in each.schema or ()}

    first = family.files[0]
    for other in family.files[1:]:
        if other.schema is None or other.schema.equals(first.schema):
            continue
        one, two = types(first), types(other)
        if differing := [name for name in one | two if one.get(name) != two.get(name)]:
            name = differing[0]
            return (
                f"{name!r} is {one.get(name, 'absent')} in {first.file.name} and "
                f"{two.get(name, 'absent')} in {other.file.name}"
                + (f"; also different: {listed(differing[1:], 4)}" if differing[1:] else "")
                + ". Many readers take the first file's schema for all."
            )
    return ""


def _worst_chunks(family: Family, limits: Limits) -> Any:
    heavy = [
        (each, dataset)
        for each in family.files
        for dataset in each.details.get("datasets", ())
        if _fights_rows(dataset, min(_HEAVY_BAND, limits.largest_group))
    ]
    return max(heavy, key=lambda found: found[1]["bytes_to_read_a_row"], default=None)


def _fights_rows(dataset: dict[str, Any], heavy: int) -> bool:
    """A row costs far more than its size: by the weight of its chunks, or by their number."""
    band, shape, chunks = dataset["bytes_to_read_a_row"], dataset["shape"], dataset["chunks"]
    if not band or band < 32 * dataset["row_bytes"]:
        return False
    is_by_column = len(shape) > 1 and shape[0] <= chunks[0] and shape[1:] != chunks[1:]
    return band > heavy or (is_by_column and band > MB)


def _chunks(family: Family, limits: Limits) -> str:
    if not (worst := _worst_chunks(family, limits)):
        return ""
    each, dataset = worst
    return (
        f"{dataset['path']!r} in {each.file.name} has chunks of {tuple(dataset['chunks'])}, so "
        f"reading one row of {format_size(dataset['row_bytes'])} goes through "
        f"{format_size(dataset['bytes_to_read_a_row'])} of them."
    )


_CHECKS = {
    "large-row-group": _large_row_group,
    "tiny-row-groups": _tiny_row_groups,
    "many-tiny-files": _many_tiny_files,
    "uneven-shards": _uneven_shards,
    "too-few-shards": _too_few_shards,
    "schema-mismatch": _schema_mismatch,
    "hdf5-chunks": _chunks,
}
