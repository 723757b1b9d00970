"""A folder of images, audio, video or other files: a row for each. Bytes are never decoded."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.meanings import ANY_FILE, CLASS, Meaning
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.names import match_any
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import as_rows
from shardtool._rows.references import PREFIX, REFERENCE
from shardtool._rows.rows import Rows
from shardtool._rows.staged import serialize, stage
from shardtool._rows.views import beside, masked
from shardtool._sources.discovery.listing import ANY_KIND, Listing
from shardtool._sources.files import InputFile
from shardtool._sources.media.classes import Layout, classes_of
from shardtool._sources.media.metadata import described
from shardtool._sources.media.piece import LABEL, PATH, Files, Labels
from shardtool._sources.reader import Request, Scanned

_OTHER_KINDS = "left out {files} of other kinds: {names}"
_UNDESCRIBED = (
    "the metadata does not name {files}, such as {examples}, so its columns are null there"
)
_AS_ONE = "the splits {names} are read as one. `convert --keep-splits` keeps them apart"
_UNLABELLED = "found {files} outside the class folders, whose label is null"


@frozen
class _Findings:
    layout: Layout
    labels: Labels  # that its pieces share, and that `settle` fills in
    counts: np.ndarray  # of the files in each folder


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    listing = file.listing
    assert listing is not None
    folders = listing.files["folder"].to_numpy()
    counts = np.bincount(folders, minlength=len(listing.folders))
    layout, labels = Layout.of(listing.folders, counts > 0), Labels()
    scanned = Scanned(file, pa.schema([]), [], findings=_Findings(layout, labels, counts))
    if listing.others:
        endings = tuple(f".{ending}" * bool(ending) for ending, _ in listing.others.most_common())
        scanned.notices.append(Notice(_OTHER_KINDS, endings, listing.others.total()))
    schema, sections = _own_columns(listing, request), []
    for picks, metadata in _with_the_rest(
        listing, described(scanned, schema.names, request, context), scanned
    ):
        if listing.is_held is not None:
            is_new = (picks < 0) | ~listing.is_held[picks]
            picks, metadata = picks[is_new], metadata and _only(metadata, is_new, context)
            if not len(picks):
                continue
        piece = Files.of(
            listing, picks.clip(0), labels, PREFIX + listing.kind in schema.names, context
        )
        rows = as_rows([piece], schema, file.name)
        if metadata:
            rows = beside(rows, metadata, rows.selection.changed(list(metadata.schema)))
        splits = np.array(layout.splits if request.keeps_splits else [""] * len(counts))[
            folders[picks]
        ]
        for split in dict.fromkeys(splits[picks >= 0].tolist()):
            own = _only(rows, (picks >= 0) & (splits == split), context)
            pieces = [part.piece for part in own.parts]
            sections.append(
                Scanned(file, rows.schema, pieces, split=split or None, has_sources=True)
            )
            sections[-1].findings = bool(metadata and LABEL in metadata.schema.names)
    scanned.sections = sections or [Scanned(file, schema, [], has_sources=True)]
    if len(found := sorted(set(filter(None, layout.splits)))) > 1 and not request.keeps_splits:
        scanned.notices.append(Notice(_AS_ONE, tuple(found)))
    scanned.details = (("holds", listing.kind), ("files", len(listing.files)))
    return scanned


def _own_columns(listing: Listing, request: Request) -> pa.Schema:
    """With `label`, which `settle` takes out again if there are no classes."""
    kind, how = listing.kind, request.columns
    fields = {kind: pa.binary(), PATH: pa.string(), LABEL: pa.int64()}
    if (source := request.reading.source_column) in fields:
        raise UsageError(f"--source-column: there is a column {source!r} already.")
    fields |= {source: pa.string()} if source else {}
    touching = [*request.keys, *request.uses, *request.made, *(p for p, _ in how.cast + how.rename)]
    is_untouched = how.pinned is None and not match_any(touching, [kind])
    if request.postpones_files and is_untouched and kind in request.chosen([kind]):
        fields[PREFIX + kind] = REFERENCE
    return pa.schema(fields)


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
    """All the folders share one list of classes, unless a metadata file has its own labels."""
    findings: list[_Findings] = [scanned.findings for scanned in scans]
    roots = ["" if scanned.file.split else scanned.file.place.name for scanned in scans]
    earlier = dict(request.earlier.meanings).get(LABEL) if request.earlier else None
    known = earlier.classes if earlier else ()
    classes, by_folder = classes_of([each.layout for each in findings], roots, known)
    if any(section.findings for scanned in scans for section in scanned.sections):
        classes = ()
    for scanned, found, labels in zip(scans, findings, by_folder, strict=True):
        found.labels.of_folder, scanned.findings = labels, None
        if classes and (count := int(found.counts[labels < 0].sum())):
            scanned.notices.append(Notice(_UNLABELLED, count=count))
        for section in scanned.sections:
            kind = section.schema.names[0]
            section.meanings = ((kind, Meaning(ANY_FILE if kind == ANY_KIND else kind)),)
            if classes:
                section.meanings += ((LABEL, Meaning(CLASS, classes)),)
            elif not section.findings:
                section.schema = section.schema.remove(section.schema.get_field_index(LABEL))
