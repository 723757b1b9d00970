"""A folder of images, audio, video or other files: a row for each stem. Media are not decoded."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.meanings import ANY_FILE, CLASS, Meaning
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.memory import MAX_ROW
from shardtool._core.names import distinct
from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.context import Context
from shardtool._core.words import MB, counted, format_size, listed
from shardtool._rows.materialise import as_rows
from shardtool._rows.references import PREFIX, REFERENCE
from shardtool._rows.rows import Rows
from shardtool._rows.staged import serialize, stage
from shardtool._rows.views import beside, masked
from shardtool._sources.discovery.listing import Column, Listing
from shardtool._sources.discovery.names import ARCHIVE_ENDING, MEDIA_KINDS
from shardtool._sources.discovery.partners import ARRAY
from shardtool._sources.files import InputFile
from shardtool._sources.media.classes import Layout, classes_of
from shardtool._sources.media.metadata import described
from shardtool._sources.media.piece import LABEL, PATH, Files, Labels
from shardtool._sources.media.values import type_of
from shardtool._sources.reader import Request, Scanned

_OTHER_KINDS = "left out {files} of other kinds: {names}"
_UNDESCRIBED = (
    "the metadata does not name {files}, such as {examples}, so its columns are null there"
)
_UNLABELLED = "found {files} outside the class folders, whose label is null"
_UNPAIRED = "files with one stem make one row. In {rows}, a file is missing, so {names} is null"
_RAW = "the arrays in {names} stay bytes, as some are not of numbers, or differ in shape or type"
_SAMPLES = "each .npy file is read as one sample. --input-format numpy reads them as a table"


@frozen
class _Findings:
    layout: Layout
    labels: Labels  # All pieces share these, and `settle` fills them in.
    counts: np.ndarray  # Each folder has so many rows.
    meanings: tuple[tuple[str, Meaning], ...]


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    listing = file.listing
    assert listing is not None
    folders, sizes = (listing.files[name].to_numpy() for name in ("folder", "size"))
    if sizes.max() > MAX_ROW and request.chosen([column.name for column in listing.columns]):
        heaviest = listing.root / listing.files[PATH][int(sizes.argmax())].as_py()
        context.check_row(int(sizes.max()), str(heaviest), 0)
    counts = np.bincount(folders, minlength=len(listing.folders))
    layout, labels = Layout.of(listing.folders, counts > 0, _known_classes(request)), Labels()
    scanned = Scanned(file, pa.schema([]), [], _left_out(listing, request))
    taken = [listing.columns[0].name, PATH, *filter(None, [request.reading.source_column])]
    named = described(scanned, taken, request, context)
    taken += {name: None for _, metadata in named for name in metadata.schema.names}
    columns = _named(listing, [*taken, LABEL] if any(layout.chains) else taken)
    schema, sections = _own_columns(listing, columns, request), []
    scanned.notices += _about_columns(columns, schema)
    splits = np.array(layout.splits if request.keeps_splits else [""] * len(counts))
    for picks, metadata in _with_the_rest(listing, named, scanned):
        if listing.is_held is not None:
            is_new = (picks < 0) | ~listing.is_held[picks]
            picks, metadata = picks[is_new], metadata and _only(metadata, is_new, context)
            if not len(picks):
                continue
        encoding = request.reading.encoding
        piece = Files.of(listing, columns, picks.clip(0), schema, labels, encoding, context)
        rows = as_rows([piece], schema, file.name)
        if metadata:
            rows = beside(rows, metadata, rows.selection.changed(list(metadata.schema)))
        names, numbers = np.unique(splits, return_inverse=True)
        numbers = np.where(picks >= 0, numbers[folders[picks]], -1)
        for number in dict.fromkeys(numbers[picks >= 0].tolist()):
            pieces = [part.piece for part in _only(rows, numbers == number, context).parts]
            split = str(names[number]) or None
            sections.append(Scanned(file, rows.schema, pieces, split=split, has_sources=True))
            has_label = LABEL in columns or bool(metadata and LABEL in metadata.schema.names)
            sections[-1].findings = has_label
    scanned.sections = sections or [Scanned(file, schema, [], has_sources=True)]
    meanings = tuple(
        (name, Meaning(column.kind if column.kind in MEDIA_KINDS.values() else ANY_FILE))
        for name, column in columns.items()
        if schema.field(name).type == pa.binary()
    )
    scanned.findings = _Findings(layout, labels, counts, meanings)
    scanned.details = (("holds", listing.kind), ("files", len(listing.files)))
    return scanned


def _known_classes(request: Request) -> tuple[str, ...]:
    earlier = dict(request.earlier.meanings).get(LABEL) if request.earlier else None
    return earlier.classes if earlier else ()


def _left_out(listing: Listing, request: Request) -> list[Notice]:
    """A cover among songs is no data, but many films among photos are."""
    media = {ending: count for ending, count in listing.others.items() if ending in MEDIA_KINDS}
    if (count := sum(media.values())) > max(1, len(listing.files) // 5):
        problem = (
            f"{listing.root} holds {counted(count, 'file')} of other media than {listing.kind}, "
            f"which would be left out: {listed(f'.{ending}' for ending in media)}. Pick one kind "
            f"with a glob, such as '{listing.root}/**/*.{next(iter(media))}'."
        )
        refuse_unless(request.reading.allow, "skipped-data", problem)
    if listing.table_bytes > max(MB, 2 * listing.stat.size):
        problem = (
            f"{listing.root} has more files of media than tables or archives, but those take "
            f"{format_size(listing.table_bytes)}, and would be left out. Name what is to be read."
        )
        refuse_unless(request.reading.allow, "skipped-data", problem)
    endings = tuple(f".{ending}" if ending else "" for ending, _ in listing.others.most_common())
    return [Notice(_OTHER_KINDS, endings, listing.others.total())] if endings else []


def _named(listing: Listing, taken: list[str]) -> dict[str, Column]:
    """A column of partners gives way to one of the same name, such as the metadata's."""
    first, *partners = listing.columns
    names = [f"{each.name}_file" if each.name in taken else each.name for each in partners]
    taken = list(dict.fromkeys(taken))
    names = distinct(taken + names)[len(taken) :]
    return {first.name: first, **dict(zip(names, partners, strict=True))}


def _own_columns(listing: Listing, columns: dict[str, Column], request: Request) -> pa.Schema:
    """With `label`, which `settle` takes out again if there are no classes."""
    fields = {name: type_of(column, listing.root) for name, column in columns.items()}
    fields = fields | {PATH: pa.string(), LABEL: fields.get(LABEL, pa.int64())}
    if (source := request.reading.source_column) in fields:
        raise UsageError(f"--source-column: there is a column {source!r} already.")
    fields |= {source: pa.string()} if source else {}
    chosen = request.chosen(list(columns))
    for name in columns:
        if request.postpones_files and name in chosen and fields[name] == pa.binary():
            fields[PREFIX + name] = REFERENCE
    return pa.schema(fields)


def _about_columns(columns: dict[str, Column], schema: pa.Schema) -> Iterator[Notice]:
    lacking = {
        name: column.files[PATH].is_null().to_numpy(False) for name, column in columns.items()
    }
    if names := tuple(name for name, own in lacking.items() if own.any()):
        yield Notice(_UNPAIRED, names, int(np.any(list(lacking.values()), axis=0).sum()))
    arrays = [name for name, column in columns.items() if column.kind == ARRAY]
    if raw := tuple(name for name in arrays if schema.field(name).type == pa.binary()):
        yield Notice(_RAW, raw)
    if schema.names[0] in arrays:
        yield Notice(_SAMPLES)


def _with_the_rest(
    listing: Listing, named: list[tuple[np.ndarray, Rows]], scanned: Scanned
) -> Iterator[tuple[np.ndarray, Rows | None]]:
    """The files that each metadata file names, in its order, and then all others."""
    is_left = np.ones(len(listing.files), bool)
    for picks, metadata in named:
        is_left[picks[picks >= 0]] = False
        yield picks, metadata
    if len(rest := np.flatnonzero(is_left)):
        if listing.metadata:
            example = repr(listing.files[PATH][int(rest[0])].as_py())
            scanned.notices.append(Notice(_UNDESCRIBED, count=len(rest), example=example))
        yield rest, None


def _only(rows: Rows, is_kept: np.ndarray, context: Context) -> Rows:
    if is_kept.all():
        return rows
    mask = pa.record_batch([is_kept], ["is_kept"])
    return masked(rows, as_rows([stage([serialize(mask)], context)], mask.schema, "a mask"))


def settle(scans: list[Scanned], request: Request) -> None:
    """All the folders share one list of classes, unless the files have labels of their own."""
    findings: list[_Findings] = [scanned.findings for scanned in scans]
    roots = [
        "" if scanned.file.split else ARCHIVE_ENDING.sub("", scanned.file.place.name)
        for scanned in scans
    ]
    classes = classes_of([each.layout for each in findings], roots, _known_classes(request))
    has_own = any(section.findings for scanned in scans for section in scanned.sections)
    names = () if has_own else classes.names
    if names and classes.doubt and request.chosen([LABEL]):
        problem = f"In {scans[0].file.name}, {classes.doubt}, or use --drop label."
        refuse_unless(request.reading.allow, "labels", problem)
    for scanned, found, labels in zip(scans, findings, classes.of_folders, strict=True):
        found.labels.of_folder, scanned.findings = labels, None
        if names and (count := int(found.counts[labels < 0].sum())):
            scanned.notices.append(Notice(_UNLABELLED, count=count))
        for section in scanned.sections:
            section.meanings = found.meanings
            if names:
                section.meanings += ((LABEL, Meaning(CLASS, names)),)
            elif not section.findings:
                section.schema = section.schema.remove(section.schema.get_field_index(LABEL))
