"""Which inputs a dataset holds, so that an append adds none of them twice.

The manifest has three hashes for each file: of its path, of its name, size and stamp, and of its
content. The last is a digest where one was taken, and else only a hint. A folder or pattern that
was named has the first alone.
"""

import base64
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from shardtool._core.arrow import arrays
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError, reading
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._dataset.digests import digest_of
from shardtool._rows.order.hashing import combine
from shardtool._rows.references import NO_STAMP, hashed_stamps
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.files import InputFile

MOST_UNASKED = 10_000  # files that are recorded without --append, at 32 bytes of manifest each
PATH, STAMP, CONTENT, HINT = range(4)
_DIGESTING_THREADS = 4


def _hashed(texts: list[str]) -> np.ndarray:
    return hashed_stamps([ascii(text) for text in texts])


def _marks(
    paths: np.ndarray, names: np.ndarray, sizes: np.ndarray, stamps: np.ndarray, place: Place
) -> np.ndarray:
    """A row for each file of one store."""
    sizes = sizes.astype(np.uint64)
    stamps = np.where(stamps == NO_STAMP, _hashed([uuid.uuid4().hex]), stamps)
    stamp = combine([names, sizes, stamps])
    hint = combine([names, sizes]) if place.is_local else stamp
    return np.stack([paths, stamp, hint, hint], axis=1)


def _of_media(file: InputFile) -> np.ndarray:
    assert file.listing
    table, root = file.listing.files, file.place.address
    paths = np.concatenate(
        [_hashed([f"{root}/{p}" for p in b["path"].to_pylist()]) for b in table.to_batches(10_000)]
    )
    names = hashed_stamps(table["path"].combine_chunks())
    return _marks(paths, names, table["size"].to_numpy(), table["stamp"].to_numpy(), file.place)


def _of_file(file: InputFile) -> list[str]:
    """Its path, name, size and stamp. A pipe has no path of its own, and a stream no stamp."""
    size, stamp = file.spool.drain() if file.spool else (file.stat.size, file.stat.stamp)
    path = stamp if file.spool and file.place.is_local else file.place.address
    return [path, repr((file.place.name, file.partition)), str(size), stamp]


def _content_of(file: InputFile) -> str | None:
    """A remote file is not downloaded for this, unless nothing else can tell it."""
    if file.spool:
        digest = file.spool.drain()[1]
    elif file.place.is_local or not file.stat.stamp:
        digest = digest_of(file.place, file.stat.size)
    elif file.place.backend.has_content_stamps:
        digest = file.stat.stamp
    else:
        return None
    return repr((digest, file.partition))


@mutable
class Found:
    """The files that a job's paths lead to now."""

    inputs: Inputs

    @cached_property
    def _edges(self) -> np.ndarray:
        counts = [len(f.listing.files) if f.listing else 1 for f in self.inputs.files]
        return arrays.edges_of(np.array(counts, np.int64))

    def __len__(self) -> int:
        return int(self._edges[-1])

    @cached_property
    def marks(self) -> np.ndarray:
        files, marks = self.inputs.files, np.zeros((len(self), 4), np.uint64)
        by_store: dict[bool, list[int]] = {}
        for number, file in enumerate(files):
            if file.listing:
                marks[self._edges[number] : self._edges[number + 1]] = _of_media(file)
            else:
                by_store.setdefault(file.place.is_local, []).append(number)
        for own in by_store.values():
            paths, names, sizes, stamps = map(
                list, zip(*(_of_file(files[n]) for n in own), strict=True)
            )
            marks[self._edges[own]] = _marks(
                _hashed(paths),
                _hashed(names),
                np.array(sizes, np.int64),
                hashed_stamps(stamps),
                files[own[0]].place,
            )
        return marks

    def look_inside(self, is_wanted: np.ndarray) -> None:
        """Put a digest in place of the hint, for these files."""
        wanted = [
            (at, file)
            for at, file in zip(self._edges, self.inputs.files, strict=False)
            if is_wanted[at] and not file.listing
        ]
        contents = ordered_map(_content_of, [file for _, file in wanted], _DIGESTING_THREADS)
        known = {at: each for (at, _), each in zip(wanted, contents, strict=True) if each}
        self.marks[list(known), CONTENT] = _hashed(list(known.values()))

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

    def only(self, is_new: np.ndarray) -> list[InputFile]:
        files = []
        for file, own in zip(self.inputs.files, np.split(is_new, self._edges[1:-1]), strict=False):
            if own.any():
                files.append(
                    replace(file, listing=file.listing and replace(file.listing, is_held=~own))
                )
        return files

    def roots(self, known: np.ndarray) -> np.ndarray:
        """Records for the folders and patterns that were named, and that `known` lacks."""
        named = set(_hashed([root.address for root in self.inputs.roots]).tolist())
        paths = np.array(sorted(named.difference(known[:, PATH].tolist())), np.uint64)
        return np.pad(paths[:, None], [(0, 0), (0, 2)])


def as_text(records: np.ndarray) -> str:
    return base64.b64encode(records[:, :HINT].astype("<u8").tobytes()).decode()


def first_record(inputs: Inputs, is_asked: bool) -> str | None:
    """For a job that makes a dataset."""
    found = Found(inputs)
    if not is_asked and len(found) > MOST_UNASKED:
        return None
    found.look_inside(np.full(len(found), is_asked))
    return as_text(np.concatenate([found.marks[:, :HINT], found.roots(found.marks)]))


def leave_out_held(inputs: Inputs, record: str, dataset: Place) -> tuple[str, list[str]]:
    """Leaves only new files in `inputs`. Returns the dataset's next record, and notices."""
    with reading(f"The manifest of {dataset}", "a list of inputs"):
        held = np.frombuffer(base64.b64decode(record), "<u8").reshape(-1, HINT)
    for place, error in inputs.absent.items():
        if _hashed([place.address])[0] not in held[:, PATH]:
            raise error
    found = Found(inputs)
    marks, is_new, is_left = found.marks, np.ones(len(found), bool), held[:, STAMP] != 0

    def pair(*columns: int) -> tuple[np.ndarray, np.ndarray]:
        """The files and the records that are still unpaired, and agree in these."""
        ours, theirs = (combine([table[:, c] for c in columns]) for table in (marks, held))
        files = is_new & np.isin(ours, theirs[is_left])
        records = is_left & np.isin(theirs, ours[files])
        is_new[files], is_left[records] = False, False
        return files, records

    is_same, is_kept = pair(PATH, STAMP)
    found.look_inside(is_new)
    is_exact = marks[:, CONTENT] != marks[:, HINT]
    marks[~is_exact, CONTENT] += np.uint64(1)  # so that a hint pairs with nothing
    pair(PATH, CONTENT)
    is_moved = pair(STAMP)[0] | pair(CONTENT)[0]
    marks[~is_exact, CONTENT] -= np.uint64(1)
    if (is_changed := is_new & np.isin(marks[:, PATH], held[is_left, PATH])).any():
        raise DataError(
            f"{found.names(is_changed)} changed after {dataset} took its rows, so nothing was "
            "added. Leave it out, or put only its new rows in a file of another name. To make "
            "the dataset again from all inputs, use --overwrite in place of --append."
        )
    if (is_doubtful := is_new & np.isin(marks[:, HINT], held[is_left, CONTENT])).any():
        raise DataError(
            f"{found.names(is_doubtful)} has the name and size of a file that {dataset} holds, so "
            "it may be a copy. Leave it out if it is, and else rename it."
        )
    remarks = {
        "Not added again, as the dataset holds the same under another path": is_moved,
        "Added, though with the same bytes as another input that the dataset holds": is_new
        & np.isin(marks[:, CONTENT], held[is_kept, CONTENT])
        & is_exact,
    }
    notices = [f"{text}: {found.names(own)}." for text, own in remarks.items() if own.any()]
    inputs.files = found.only(is_new)
    records = np.concatenate(
        [held[is_kept | is_left | (held[:, STAMP] == 0)], marks[~is_same, :HINT]]
    )
    return as_text(np.concatenate([records, found.roots(records)])), notices
