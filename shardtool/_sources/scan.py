"""Scanning files, each with its reader."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, reading
from shardtool._core.memory import PARSING_COPIES
from shardtool._core.notices import Located, Notice, summarised
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.sharing import shared
from shardtool._core.storage import Place
from shardtool._options.reading import Reading
from shardtool._options.splits import split_name_fault
from shardtool._rows.rows import Rows
from shardtool._sources.discovery.copies import check_other_formats
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.discovery.listing import Listing
from shardtool._sources.files import InputFile, identified
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.registry import INPUT_FORMATS, format_by_name
from shardtool._sources.shards import ShardPiece, embedded_header
from shardtool._sources.splits import in_usual_order, tell_splits
from shardtool._sources.uniting import unite
from shardtool._sources.upstream import Upstream, upstream_of
from shardtool._sources.zipping import zipped

Map = Callable[[Callable[..., Any], list[Any]], Iterable[Any]]


@frozen
class Source:
    rows: Rows
    notices: list[str]
    skipped_rows: int
    is_sample: bool = False
    # This is the size of the heaviest row that is left out, and its place.
    too_heavy: tuple[int, str] | None = None
    splits: Sequence[str] = ()  # The inputs have these splits, where they are asked for.
    rejects: Sequence[Place] = ()
    listings: Sequence[Listing] = ()  # Each folder of media has one.
    conventions: dict[str, Any] = field(default_factory=dict)
    unparsed: frozenset[str] = frozenset()  # No step needs these columns, so they have no type.
    upstream: Upstream = field(default_factory=Upstream)


def is_read_in_place(file: InputFile) -> bool:
    return file.kind.in_place or (file.kind.seeks and file.is_plain) or file.header is not None


def companions(files: list[InputFile], how: Reading) -> list[InputFile]:
    """The other files that these refer to, and that reading them may open."""
    paths: list[str] = []
    for file in files:
        named = INPUT_FORMATS.get(how.input_format or format_by_name(file.place.name) or "")
        if (named is None or named.refers) and file.place.is_local and file.spool is None:
            # The scan will say why it cannot be read.
            with suppress(DataError), reading(file.name, "an input"):
                kind = identified(file, how.input_format).kind
                paths += kind.reader.other_files(file, how) if kind.refers else []
    places = map(Place, dict.fromkeys(paths))
    return [InputFile(str(place), place, stat) for place in places if (stat := place.stat())]


def scan_file(file: InputFile, context: Context, request: Request) -> Scanned:
    with reading(file.name, file.kind.label):
        if file.listing:
            return file.kind.reader.scan(file, request, context)
        if not file.stat.size and file.spool is None and file.kind.in_place:
            raise DataError(f"{file.name} is empty (0 bytes), so it is not {file.kind.label}.")
        if file.format != "parquet" and (header := file.header or embedded_header(file)):
            return Scanned(file, header.schema, [ShardPiece(file, header)])
        too_heavy: dict[str, int] = {}
        scanned = file.kind.reader.scan(file, request, replace(context, too_heavy=too_heavy))
    scanned.too_heavy = max(((size, where) for where, size in too_heavy.items()), default=None)
    scanned.schema = shared(
        file.header.schema if file.header and file.in_folders else scanned.schema
    )
    return scanned


def _scan_alone(file: InputFile, context: Context, request: Request) -> Scanned:
    return scan_file(file, replace(context, memory=context.whole_memory), request)


def settle(scans: list[Scanned], request: Request) -> None:
    by_format = defaultdict(list)
    for scanned in scans:
        if scanned.findings is not None:
            by_format[scanned.file.format].append(scanned)
    for format, group in by_format.items():
        INPUT_FORMATS[format].reader.settle(group, request)
    for scanned in scans:
        if not (scanned.too_heavy or scanned.rows or scanned.flat[0].schema.names):
            scanned.notices.append(Notice("the file is empty"))


def scan(
    inputs: Inputs, request: Request, context: Context, map_tasks: Map | None = None
) -> Source:
    """`map_tasks` spreads the files over workers. Without it, or with a limit, they go in turn."""
    request = replace(request, sample=None) if request.reading.zip else request
    scans: list[Scanned] = []
    seen: list[int] = []

    def advance(rows: int, size: int) -> None:
        seen.append(size)
        context.advance(rows, size)

    def is_sample() -> bool:
        return bool(request.sample and sum(seen) >= request.sample)

    if map_tasks and request.limit is None:
        for scanned in map_tasks(partial(scan_file, request=request), inputs.files):
            # We would otherwise keep both it and a worker's copy.
            inputs.files[len(scans)] = scanned.file
            scans.append(scanned)
        for number, scanned in enumerate(scans):
            # Beside other tasks, it had only a part of the memory.
            if scanned.too_heavy and scanned.too_heavy[0] * PARSING_COPIES <= context.whole_memory:
                (scans[number],) = map_tasks(partial(_scan_alone, request=request), [scanned.file])
    else:
        left = request.limit
        for file in inputs.files:
            # Even for no rows, one is read to find the columns.
            own = replace(request, limit=1 if left == 0 else left)
            try:
                scans.append(scan_file(file, replace(context, advance=advance), own))
            except DataError:
                if left != 0 or not any(scanned.rows for scanned in scans):
                    raise
                continue  # A file past the limit is read only for its types, and gives no row.
            if request.reading.zip:
                continue
            left = None if left is None else max(0, left - scans[-1].rows)
            if is_sample() or (left == 0 and scans[-1].rows and not request.types_from_all_rows):
                break
    too_heavy = max(filter(None, (scanned.too_heavy for scanned in scans)), default=None)
    if too_heavy and not request.may_lack_rows:
        context.check_row(*too_heavy, too_heavy[0] * PARSING_COPIES)
    settle(scans, request)
    if not request.reading.zip:
        check_other_formats(scans, request)
    # A split may have no shard, or only such as are older than a column.
    stated = [
        Scanned.of_dataset(folder, manifest.schema)
        for folder, manifest in inputs.datasets.items()
        if manifest.has_older_schemas or not scans
    ]
    meanings = {folder: tuple(m.meanings.items()) for folder, m in inputs.datasets.items()}
    for scanned in scans if any(meanings.values()) else ():
        scanned.meanings = meanings.get(scanned.file.dataset, scanned.meanings)
    source = source_of(scans, request, stated if scans else stated[:1], inputs.notices)
    if request.keeps_splits:  # An empty split has no shard.
        recorded = [name for manifest in inputs.datasets.values() for name in manifest.splits]
        source = replace(source, splits=list(dict.fromkeys([*recorded, *source.splits])))
        if fault := split_name_fault(source.splits):
            raise DataError(f"The input's splits cannot be kept: {fault}")
    chosen = set(source.rows.schema.names) - source.unparsed
    upstream = upstream_of(inputs.files, inputs.datasets, chosen)
    return replace(source, is_sample=is_sample(), too_heavy=too_heavy, upstream=upstream)


def source_of(
    scans: list[Scanned],
    request: Request,
    stated: Sequence[Scanned] = (),
    earlier: Sequence[Located] = (),
) -> Source:
    is_zipped = request.reading.zip and scans and not any(each.too_heavy for each in scans)
    sections = (
        [zipped(scans, request.limit)] if is_zipped else [s for each in scans for s in each.flat]
    )
    _set_splits(sections, request)
    rows, lacking = unite(sections, list(stated), request)
    visible = rows.selection.output.names
    if request.needed is None and request.columns.pinned is None:  # A cast may settle a clash.
        rows.selection.checked()
    notices = [*earlier, *(each for one in scans for each in one.located_notices), *lacking]
    return Source(
        rows if request.limit is None else rows.between(0, request.limit),
        summarised(notices),
        sum(scanned.skipped_rows for scanned in scans),
        splits=in_usual_order({each.split for each in sections if each.split}),
        rejects=[place for scanned in scans for place in scanned.rejects],
        listings=[scanned.file.listing for scanned in scans if scanned.file.listing],
        unparsed=frozenset(visible) - request.chosen(visible),
        conventions={
            key: value
            for each in filter(None, [request.earlier, *scans])
            for key, value in each.conventions.items()
        },
    )


def _set_splits(sections: Sequence[Scanned], request: Request) -> None:
    if request.keeps_splits:
        tell_splits(sections, request.requires_splits)
        return
    for each in sections:
        each.split = each.file.split
    if request.notes_splits:
        with suppress(DataError):
            tell_splits(sections, False)
