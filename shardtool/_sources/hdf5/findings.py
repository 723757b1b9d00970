"""What can be decided only once all groups and files have been seen."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import field
from functools import reduce

import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow.ragged import merged
from shardtool._core.arrow.schema import is_tensor
from shardtool._core.classes import mutable
from shardtool._core.risks import refuse_unless
from shardtool._sources.hdf5.piece import shape_of
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.settings import settings_in


@mutable
class Findings:
    # These are all the attributes that were seen.
    attributes: dict[str, None] = field(default_factory=dict)
    lengths: dict[str, int | None] = field(default_factory=dict)  # None where they differ
    # A digest of each dataset that has no rows, or None where groups differ in it.
    constants: dict[str, str | None] = field(default_factory=dict)

    def add(self, other: "Findings") -> None:
        self.attributes |= other.attributes
        self.lengths = _agreed(self.lengths, other.lengths)
        self.constants = _agreed(self.constants, other.constants)


def _agreed(known: dict, new: dict) -> dict:
    for name, value in new.items():
        known[name] = value if known.get(name, value) == value else None
    return known


def settle(scans: list[Scanned], request: Request) -> None:
    """An array is a tensor if it has one shape in all groups and files, and else a list."""
    _check_units(scans, request)
    found, kinds = Findings(), defaultdict[str, dict[pa.DataType, None]](dict)
    for scanned in scans:
        found.add(scanned.findings)
    names.match(request.reading.hdf5_attrs, list(found.attributes), "--hdf5-attrs", "attribute")
    settings = settings_in(scans, [scanned.findings.constants for scanned in scans], request)
    for scanned in scans:
        scanned.findings = None
    sections = [section for scanned in scans for section in scanned.flat]
    schemas = dict.fromkeys(section.schema for section in sections)
    for each in (each for schema in schemas for each in schema):
        kinds[each.name][each.type] = None
    settled = {}
    for name, types in kinds.items():
        if request.reading.hdf5_rows == "group" or name in found.attributes:
            with suppress(ValueError):  # Uniting the files will fail too, and will name both types.
                settled[name] = _as_tensor(reduce(merged, types), found.lengths.get(name))
    new = {
        schema: pa.schema(
            (each.name, settled.get(each.name, each.type))
            for each in schema
            if each.name not in settings
        )
        for schema in schemas
    }
    for section in sections:
        section.schema = new[section.schema]


def _as_tensor(kind: pa.DataType, length: int | None) -> pa.DataType:
    if not length or not (shape := shape_of(step := kind.value_type, length)):
        return kind
    return pa.fixed_shape_tensor(step.value_type if is_tensor(step) else step, shape)


def units_key(column: str) -> str:
    """Among a dataset's conventions, so that files which are appended are compared too."""
    return f"the units of {column}"


def _check_units(scans: list[Scanned], request: Request) -> None:
    first: dict[str, tuple[str, str]] = {}
    for scanned in filter(None, [request.earlier, *scans]):
        for name in scanned.flat[0].schema.names if scanned.conventions else ():
            if (own := scanned.conventions.get(units_key(name))) is None:
                continue
            known, where = first.setdefault(name, (own, scanned.file.name))
            if known != own:
                problem = (
                    f"The column {name!r} has the units {known!r} in {where}, and {own!r} in "
                    f"{scanned.file.name}. Its numbers would be mixed as they are stored."
                )
                refuse_unless(request.reading.allow, "raw-values", problem)
