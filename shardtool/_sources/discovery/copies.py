"""Inputs whose names suggest that they hold the rows of another input."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from shardtool._core.errors import UsageError, reading
from shardtool._core.notices import Located, Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.storage import Place
from shardtool._core.storage.inside import Inside, host_of
from shardtool._core.words import MB, listed
from shardtool._sources import compression
from shardtool._sources.discovery.names import LEFT_OVER, without_compression
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.registry import HEAD, format_by_name

# What browsers, Windows and macOS add to the name of a second copy.
_COPY_MARK = re.compile(r"( ?\(\d+\)| - Copy( \(\d+\))?| copy( \d+)?)(?=\.[^.]*$|$)", re.IGNORECASE)
_READ_ONCE = (
    "Read once, as they are links to another input, or the same in another compression: {names}"
)
_BESIDE_TARS = "Passed over, as they only describe the tars beside them: {names}"
_WAY_OUT = "Remove one of them, or name the others."


def without_repeats(files: list[InputFile], notices: list[Located]) -> list[InputFile]:
    """A file that was named twice is read once."""
    first: dict[tuple[Place, str], InputFile] = {}
    repeats = []
    for file in files:
        # Two patterns may pick different media in one folder.
        earlier = first.setdefault((file.place, file.stat.stamp if file.listing else ""), file)
        if earlier.split != file.split:
            both = listed([str(earlier.split), str(file.split)])
            raise UsageError(f"--split-input puts {file.name} in two splits, {both}.")
        if earlier is not file:
            repeats.append(file.name)
    if repeats:
        notices.append(("", Notice("Named more than once, and read once: {names}", tuple(repeats))))
    return list(first.values())


def without_copies(
    files: list[InputFile], refuse: Callable[[str, str], None], notices: list[Located]
) -> list[InputFile]:
    """`refuse` gets the risk and the problem of each copy that is not surely one."""
    loose = [file for file in files if not (file.spool or file.listing or file.shard)]
    tars = {file.place.path for file in loose if file.place.path.endswith(".tar")}
    # img2dataset lists the samples of 00000.tar in 00000.parquet.
    described = [
        file
        for file in loose
        if tars and file.place.path.endswith(".parquet") and f"{file.place.path[:-8]}.tar" in tars
    ]
    repeats = []
    for first, *others in _alike(loose, lambda file: without_compression(file.place.path)):
        for other in others:
            if _have_one_content(first, other):
                repeats.append(other)
            else:
                refuse("copies", f"{other.name} may be an older copy of {first.name}. {_WAY_OUT}")
    # The stamp of a local file has its inode, so only these may be links to one another.
    for own in _alike([f for f in loose if f.is_local], lambda f: (f.stat.stamp, f.partition)):
        for same in _alike(own, lambda file: file.place.resolved()):
            repeats += sorted(same, key=lambda file: file.place != file.place.resolved())[1:]
    gone = {id(file) for file in described + repeats}
    for first, other in _likely_copies([file for file in loose if id(file) not in gone]):
        refuse("copies", f"{other.name} seems to be a copy of {first.name}. {_WAY_OUT}")
    listings = [file for file in files if file.listing and file.stat.stamp]
    for first, other, *_ in _alike(listings, lambda file: file.stat.stamp):
        refuse("copies", f"{other.name} holds the same files as {first.name}. {_WAY_OUT}")
    for text, own in ((_BESIDE_TARS, described), (_READ_ONCE, repeats)):
        if own:
            notices.append(("", Notice(text, tuple(file.name for file in own))))
    return [file for file in files if id(file) not in gone]


def _alike(files: Sequence[InputFile], key: Callable[[InputFile], object]) -> list[list[InputFile]]:
    """Groups of several files of one split. The shortest name leads each."""
    groups = defaultdict(list)
    for file in files:
        groups[file.split, key(file)].append(file)
    return [sorted(own, key=lambda f: len(f.name)) for own in groups.values() if len(own) > 1]


def _likely_copies(files: Sequence[InputFile]) -> Iterator[tuple[InputFile, InputFile]]:
    def original(file: InputFile) -> str:
        backup = LEFT_OVER.fullmatch(file.place.path)
        return backup[1] if backup and format_by_name(backup[1]) else file.place.path

    for first, other, *_ in _alike(files, original):
        if original(other) != other.place.path:
            yield first, other
    for first, other, *_ in _alike(
        files, lambda f: (_COPY_MARK.sub("", f.place.path), f.stat.size)
    ):
        if _have_one_content(first, other):
            yield first, other
    if any(isinstance(file.place, Inside) for file in files):  # It may have been unpacked too.
        for own in _alike(files, lambda file: (file.place.name, file.stat.size, file.partition)):
            packed = next((file for file in own if isinstance(file.place, Inside)), None)
            plain = next((file for file in own if host_of(file.place) is file.place), None)
            if packed and plain and _have_one_content(packed, plain):
                yield packed, plain


def _have_one_content(*files: InputFile) -> bool:
    with ExitStack() as stack, reading(f"{files[0].name} or {files[1].name}", "an input"):
        streams = []
        for file in files:
            raw = stack.enter_context(file.open(in_order=True))
            codec = compression.detect(raw.read(HEAD), raw)
            raw.seek(0)
            streams.append(compression.inflated(raw, codec))
        while (data := streams[0].read(MB)) == streams[1].read(MB):
            if not data:
                return True
    return False


def check_other_formats(scans: Sequence[Scanned], request: Request) -> None:
    """a.csv beside a.parquet is most likely one table, if they have the same columns and length."""
    first: dict[tuple[object, ...], InputFile] = {}
    for scanned in scans if len({each.file.format for each in scans}) > 1 else ():
        file = scanned.file
        if file.listing or file.spool or not scanned.rows:
            continue
        stem = without_compression(file.place.path).rpartition(".")[0]
        other = first.setdefault((stem, file.split, scanned.rows, *scanned.schema.names), file)
        if stem and other.format != file.format:
            problem = (
                f"{file.name} has the columns and the number of rows of {other.name}, so it seems "
                f"to be a copy. {_WAY_OUT}"
            )
            refuse_unless(request.reading.allow, "copies", problem)
