"""Which inputs a dataset holds, so that an append adds none of them twice.

The manifest has three hashes for each file: of its path, of its name, size and stamp, and of its
content. The last is a digest where one was taken, and else only a hint. A folder or pattern that
was named has the first alone. After a colon come the extents, by which a grown file is known.
"""

import base64
import uuid
from collections.abc import Callable, Iterator
from dataclasses import field, replace
from functools import cached_property, partial

import numpy as np

from shardtool._core.arrow import arrays
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError, reading
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._rows.order.hashing import combine
from shardtool._rows.references import NO_STAMP, hashed_stamps
from shardtool._sources.contents import (
    DIGEST,
    LENGTH,
    MAY_GROW,
    Content,
    content_of,
    digests_of_media,
    hashed,
    rows_within,
)
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.discovery.names import without_compression
from shardtool._sources.files import InputFile
from shardtool._sources.registry import format_by_name

# Without --append, at most so many files are recorded, at 32 bytes of manifest each.
MOST_UNASKED = 10_000
# The first three are recorded. The others are compared with the content of older records.
PATH, STAMP, CONTENT, HINT, STORED = range(5)
_NO_EXTENTS = np.zeros((0, 3), np.uint64)
_DIGESTING_THREADS = 4


def _marks(
    paths: np.ndarray, names: np.ndarray, sizes: np.ndarray, stamps: np.ndarray
) -> np.ndarray:
    """A row for each file."""
    sizes = sizes.astype(np.uint64)
    stamps = np.where(stamps == NO_STAMP, hashed([uuid.uuid4().hex]), stamps)
    stamp, hint = combine([names, sizes, stamps]), combine([names, sizes])
    return np.stack([paths, stamp, hint, hint, stamp], axis=1)


def _of_media(file: InputFile) -> np.ndarray:
    assert file.listing
    table, root = file.listing.files, file.place.address
    paths = np.concatenate(
        [hashed([f"{root}/{p}" for p in b["path"].to_pylist()]) for b in table.to_batches(10_000)]
    )
    names = hashed_stamps(table["path"].combine_chunks())
    return _marks(paths, names, table["size"].to_numpy(), table["stamp"].to_numpy())


def _of_file(file: InputFile) -> list[str]:
    """Its path, name, size and stamp. A pipe has no path of its own, and a stream no stamp."""
    size, stamp = file.spool.drain() if file.spool else (file.stat.size, file.stat.stamp)
    path = stamp if file.spool and file.place.is_local else file.place.address
    return [path, repr((file.place.name, file.partition)), str(size), stamp]


def _is_local_log(file: InputFile) -> bool:
    is_plain_file = file.place.is_local and not (file.spool or file.listing)
    return is_plain_file and format_by_name(file.place.name) in MAY_GROW


@mutable
class Found:
    """The files that a job's paths lead to now."""

    inputs: Inputs
    # These are of the tables that were read.
    contents: dict[int, Content] = field(default_factory=dict)

    @cached_property
    def _edges(self) -> np.ndarray:
        counts = [len(f.listing.files) if f.listing else 1 for f in self.inputs.files]
        return arrays.edges_of(np.array(counts, np.int64))

    def __len__(self) -> int:
        return int(self._edges[-1])

    @cached_property
    def marks(self) -> np.ndarray:
        marks, is_table = (
            np.zeros((len(self), 5), np.uint64),
            self.where(lambda file: not file.listing),
        )
        for at, file in zip(self._edges, self.inputs.files, strict=False):
            if file.listing:
                marks[at : at + len(file.listing.files)] = _of_media(file)
        if tables := [_of_file(file) for file in self.inputs.files if not file.listing]:
            paths, names, sizes, stamps = map(list, zip(*tables, strict=True))
            marks[is_table] = _marks(
                hashed(paths), hashed(names), np.array(sizes, np.int64), hashed_stamps(stamps)
            )
        return marks

    def where(self, test: Callable[[InputFile], object]) -> np.ndarray:
        """The answer for a folder of media holds for each of its files."""
        answers = np.array([bool(test(file)) for file in self.inputs.files], bool)
        return np.repeat(answers, np.diff(self._edges))

    def look_inside(self, is_wanted: np.ndarray, extents: np.ndarray) -> None:
        """Put a digest in place of the hint, for these files."""
        wanted = {}
        for at, file in zip(self._edges.tolist(), self.inputs.files, strict=False):
            if file.listing:
                rows = np.flatnonzero(is_wanted[at : at + len(file.listing.files)])
                self.marks[at + rows, CONTENT] = digests_of_media(file.listing, rows)
            elif is_wanted[at]:
                wanted[at] = file
        read = partial(content_of, extents=extents, forced=self.inputs.how.input_format)
        contents = ordered_map(read, wanted.values(), min(len(wanted), _DIGESTING_THREADS))
        for at, content in zip(wanted, contents, strict=True):
            self.contents[at], file = content, content.file
            self.marks[at, [CONTENT, STORED]] = content.digest, content.stored_digest
            if file.compression:  # It has the hint that it had before it was compressed.
                name = hashed([repr((without_compression(file.place.name), file.partition))])
                self.marks[at, HINT] = combine([name, np.array([content.length], np.uint64)])[0]

    def extents(self, known: np.ndarray) -> np.ndarray:
        """Those that are known, and those of the files that were read, by length."""
        own = [(c.digest, c.length, c.last_byte) for c in self.contents.values() if c.may_grow]
        every = np.concatenate([known, np.array(own, np.uint64).reshape(-1, 3)])
        every = every[np.unique(every[:, DIGEST], return_index=True)[1]]
        return every[np.argsort(every[:, LENGTH], kind="stable")]

    def names(self, is_named: np.ndarray) -> str:
        def all_names() -> Iterator[str]:
            for at in np.flatnonzero(is_named):
                number = int(self._edges.searchsorted(at, "right")) - 1
                file = self.inputs.files[number]
                inner = int(at - self._edges[number])
                yield (
                    f"{file.name}/{file.listing.files['path'][inner]}"
                    if file.listing
                    else file.name
                )

        return listed(all_names(), 3)

    def only(self, is_new: np.ndarray, held_spans: dict[int, tuple[int, int]]) -> list[InputFile]:
        files = []
        for at, file in zip(self._edges.tolist(), self.inputs.files, strict=False):
            if not file.listing:
                files += [replace(file, held_span=held_spans.get(at))] if is_new[at] else []
            elif (own := is_new[at : at + len(file.listing.files)]).any():
                files.append(replace(file, listing=replace(file.listing, is_held=~own)))
        return files

    def roots(self, known: np.ndarray) -> np.ndarray:
        """Records for the folders and patterns that were named, and that `known` lacks."""
        named = set(hashed([root.address for root in self.inputs.roots]).tolist())
        paths = np.array(sorted(named.difference(known[:, PATH].tolist())), np.uint64)
        return np.pad(paths[:, None], [(0, 0), (0, 2)])


def _as_text(records: np.ndarray, extents: np.ndarray) -> str:
    tables = (records, extents) if len(extents) else (records,)
    return ":".join(base64.b64encode(each.astype("<u8").tobytes()).decode() for each in tables)


def _parsed(record: str, dataset: Place) -> list[np.ndarray]:
    with reading(f"The manifest of {dataset}", "a list of inputs"):
        parts = map(base64.b64decode, record.partition(":")[::2])
        return [np.frombuffer(part, "<u8").reshape(-1, 3).copy() for part in parts]


def first_record(inputs: Inputs, is_asked: bool) -> str | None:
    """For a job that makes a dataset."""
    found = Found(inputs)
    if not is_asked and len(found) > MOST_UNASKED:
        return None
    if is_asked:
        found.look_inside(np.full(len(found), True), _NO_EXTENTS)
    records = np.concatenate([found.marks[:, :HINT], found.roots(found.marks)])
    return _as_text(records, found.extents(_NO_EXTENTS))


class _Comparison:
    """Pairs the files that were found with the records of those that a dataset holds."""

    def __init__(self, found: Found, held: np.ndarray, extents: np.ndarray) -> None:
        self._found, self._held, self._extents = found, held, extents
        self.is_new = np.ones(len(found), bool)  # Each file has a flag.
        # A record is left while no file has been paired with it.
        self.is_left = held[:, STAMP] != 0
        self.is_grown = np.zeros(len(found), bool)
        self.is_repeat = np.zeros(len(found), bool)  # It has rows of a file that is accounted for.
        self.held_spans: dict[int, tuple[int, int]] = {}

    def pair(self, ours: list[int], theirs: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The files and the records that are still unpaired, and agree in these columns."""
        own = combine([self._found.marks[:, column] for column in ours])
        other = combine([self._held[:, column] for column in theirs])
        files = self.is_new & np.isin(own, other[self.is_left])
        records = self.is_left & np.isin(other, own[files])
        self.is_new[files], self.is_left[records] = False, False
        return files, records

    def find_growth(self) -> None:
        """Among the new tables, those that start with all that an earlier one had."""
        found, held, how = self._found, self._held, self._found.inputs.how
        every = np.concatenate([held[:, CONTENT], self._extents[:, DIGEST]])
        is_known = np.isin(found.marks[:, CONTENT], every)
        # A file that has kept its path has the first claim.
        has_moved = ~np.isin(found.marks[:, PATH], held[self.is_left, PATH])
        for at in sorted(found.contents, key=lambda at: has_moved[at]):
            content = found.contents[at]
            start = (content.digest, content.length) if is_known[at] else content.start
            if not (self.is_new[at] and start) or content.file.spool:
                continue
            span = rows_within(content.file, start[1], how)
            is_its_path = held[:, PATH] == found.marks[at, PATH]
            records = (self.is_left | is_its_path) & (held[:, CONTENT] == start[0])
            if span == (0, 0):  # Any file may start with a header alone.
                self.is_left[records & is_its_path] = False
            elif span and records.any():
                self.is_left[records], self.is_grown[at], self.held_spans[at] = False, True, span
            else:
                self.is_repeat[at] = True


def leave_out_held(
    inputs: Inputs, record: str, dataset: Place, drops_repeats: bool = False
) -> tuple[str, list[str]]:
    """Leaves only what is new in `inputs`. Returns the dataset's next record, and notices.

    A job that `drops_repeats` among its rows may be given copies.
    """
    held, extents = _parsed(record, dataset)
    for place, error in inputs.absent.items():
        if hashed([place.address])[0] not in held[:, PATH]:
            raise error
    found = Found(inputs)
    marks, compared = found.marks, _Comparison(found, held, extents)
    is_new, is_left = compared.is_new, compared.is_left
    is_same, is_kept = compared.pair([PATH, STAMP], [PATH, STAMP])
    found.look_inside(is_new, extents)
    for column in (CONTENT, STORED):
        compared.pair([PATH, column], [PATH, CONTENT])
    is_moved = compared.pair([STAMP], [STAMP])[0]
    for column in (CONTENT, STORED):
        is_moved |= compared.pair([column], [CONTENT])[0]
    compared.find_growth()
    is_whole = is_new & ~compared.is_grown
    if (is_changed := is_whole & np.isin(marks[:, PATH], held[is_left, PATH])).any():
        raise DataError(
            f"{found.names(is_changed)} changed after {dataset} took its rows, so nothing was "
            "added. Leave it out, or put only its new rows in a file of another name. To make "
            "the dataset again from all inputs, use --overwrite in place of --append."
        )
    is_doubtful = is_whole & np.isin(marks[:, HINT], held[is_left, CONTENT])
    doubts = {
        f"has the name and size of a file that {dataset} holds, so it may be a copy": is_doubtful,
        f"is, or starts with, a copy of a file that {dataset} holds": compared.is_repeat,
    }
    for doubt, own in doubts.items():
        if own.any() and not drops_repeats:
            problem = f"{found.names(own)} {doubt}. Leave it out, or its rows may come twice."
            refuse_unless(inputs.how.allow, "copies", problem)
    remarks = {
        "Not added again, as the dataset holds the same under another path": is_moved,
        "Only the rows at the end are added, as the dataset holds the others": compared.is_grown,
    }
    notices = [f"{text}: {found.names(own)}." for text, own in remarks.items() if own.any()]
    if is_new.any():
        # Older records get their extents now, so that those files may grow later.
        is_older = is_kept & ~np.isin(held[:, CONTENT], extents[:, DIGEST])
        is_renewed = (
            is_same & found.where(_is_local_log) & np.isin(marks[:, PATH], held[is_older, PATH])
        )
        found.look_inside(is_renewed, _NO_EXTENTS)
        is_same &= ~is_renewed
        is_kept &= ~np.isin(held[:, PATH], marks[is_renewed, PATH])
    inputs.files = found.only(is_new, compared.held_spans)
    records = np.concatenate(
        [held[is_kept | is_left | (held[:, STAMP] == 0)], marks[~is_same, :HINT]]
    )
    records = np.concatenate([records, found.roots(records)])
    return _as_text(records, found.extents(extents)), notices
