"""metadata.csv and its kin, whose column `file_name` says which file each row is about."""

import posixpath
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief, listed
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._sources.files import InputFile, identified
from shardtool._sources.media.piece import PATH
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.scan import scan_file, settle, source_of
from shardtool._sources.text.bad_rows import BadRows

_KEY = "file_name"
_REPEATS = "the metadata names {files} more than once, such as {examples}. Each mention is a row"
_RENAMED = "the metadata's columns became {names}, as their names are taken"


def described(
    folder: Scanned, taken: list[str], request: Request, context: Context
) -> list[tuple[np.ndarray, Rows]]:
    """For each metadata file: the listed file of each row or -1, and the other columns.

    Notices and bad rows are added to `folder`.
    """
    listing = folder.file.listing
    assert listing is not None
    how = replace(request.reading, input_format=None, source_column=None, zip=False)
    own = Request(how, lists_rejects=request.lists_rejects)
    places = [(listing.root / path, stat) for path, stat in listing.metadata]
    files = [identified(InputFile(str(place), place, stat), None) for place, stat in places]
    scans = [
        scan_file(file, replace(context, advance=lambda rows, size: None), own) for file in files
    ]
    settle(scans, own)
    found = []
    for (path, _), scanned in zip(listing.metadata, scans, strict=True):
        if scanned.too_heavy:
            folder.too_heavy = scanned.too_heavy
            continue
        rows, bad = (
            source_of([scanned], own).rows,
            BadRows(scanned.file.name, request, context, "row"),
        )
        key = next((name for name in rows.schema.names if name.strip().lower() == _KEY), None)
        if key is None:
            raise DataError(
                f"{scanned.file.name} needs a column {_KEY!r} with each file's path, and has "
                f"{listed(rows.schema.names) or 'none'}."
            )
        picks = _picks(rows.only([key]), posixpath.dirname(path), listing.files[PATH], bad, context)
        folder.notices += [*scanned.notices, *bad.notices]
        folder.skipped_rows += scanned.skipped_rows + bad.count
        folder.rejects = [*folder.rejects, *scanned.rejects, *bad.rejects]
        if len(rows):
            found.append((picks, _other_columns(rows, key, taken, folder)))
    counts = np.bincount(np.concatenate([np.zeros(0, int), *(p[p >= 0] for p, _ in found)]))
    if len(repeats := np.flatnonzero(counts > 1)):
        example = repr(listing.files[PATH][int(repeats[0])].as_py())
        folder.notices.append(Notice(_REPEATS, count=len(repeats), example=example))
    return found


def _picks(
    keys: Rows, folder: str, paths: pa.ChunkedArray, bad: BadRows, context: Context
) -> np.ndarray:
    found, first = [np.zeros(0, np.int32)], 1
    for block in blocks(keys.read(context), Scale(keys.selection.plain), context.batch_bytes):
        given = block.batch.column(0).cast(pa.string()).to_pylist()
        picks = pc.index_in(_from_root(given, folder), paths)
        if picks.null_count:  # The paths may be spelled as on Windows, or have spaces around them.
            mended = [name and name.strip().replace("\\", "/") for name in given]
            picks = pc.coalesce(picks, pc.index_in(_from_root(mended, folder), paths))
        found.append(arrays.numbers(picks.fill_null(-1)))
        for row in np.flatnonzero(found[-1] < 0).tolist():
            problem = f"{_KEY} is {brief(given[row], 200)}, which is not among the folder's files"
            bad.found(first + row, problem, {_KEY: given[row]})
        first += len(given)
    return np.concatenate(found)


def _from_root(given: list[str | None], folder: str) -> pa.Array:
    return pa.array(
        [name and posixpath.normpath(posixpath.join(folder, name)) for name in given], pa.string()
    )


def _other_columns(rows: Rows, key: str, taken: list[str], folder: Scanned) -> Rows:
    others = rows.only([name for name in rows.schema.names if name != key])
    mended = names.distinct(taken + others.schema.names)[len(taken) :]
    if renamed := tuple(name for name in mended if name not in others.schema.names):
        folder.notices.append(Notice(_RENAMED, renamed))
    schema = pa.schema(
        field.with_name(name) for field, name in zip(others.schema, mended, strict=True)
    )
    return Rows(others.parts, Selection(schema, others.selection.sources))
