"""The documents to pack: lists that go side by side, and the separator that ends each."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue
from shardtool._core.names import INTERNAL
from shardtool._core.runtime.context import Context
from shardtool._steps.shared.bad_rows import faults_in
from shardtool._steps.shared.tokenizer import LABELS

SIZE = pa.field(f"{INTERNAL}tokens", pa.int64())  # A document has so many, with its separator.


@frozen
class Documents:
    names: tuple[str, ...]
    tokens: str  # This one of the lists gets the separator.
    separator: int | None
    # A document needs no separator if one of `ends` is among its last `reach` tokens.
    ends: tuple[int, ...]
    reach: int
    padding: Mapping[str, int]

    def _lacks_separator(self, column: pa.Array) -> np.ndarray:
        if self.separator is None:
            return np.zeros(len(column), bool)
        lengths, items = arrays.list_parts(column)
        ids, stops = arrays.numbers(items), np.cumsum(lengths)
        lacks = arrays.numbers(column.is_valid()).copy()
        for back in range(1, self.reach + 1):
            rows = np.flatnonzero(lengths >= back)
            lacks[rows[np.isin(ids[stops[rows] - back], self.ends)]] = False
        return lacks

    def sizes(self, batch: pa.RecordBatch) -> np.ndarray:
        column = batch[self.tokens]
        return arrays.list_parts(column)[0].astype(np.int64) + self._lacks_separator(column)

    def joined(self, batch: pa.RecordBatch) -> list[np.ndarray]:
        """The items of each list, end to end, with a value for each separator."""
        lacks = self._lacks_separator(batch[self.tokens])
        lengths, items = arrays.list_parts(batch[self.tokens])
        places, is_empty = np.cumsum(lengths)[lacks], lengths[lacks] == 0

        def last_of(values: np.ndarray) -> np.ndarray:
            found = np.zeros(len(places), values.dtype)
            found[~is_empty] = values[places[~is_empty] - 1]
            return found

        def beside_separator(name: str, values: np.ndarray) -> np.ndarray | int | None:
            """A mask, or any other list with no padding of its own, goes on as it ended."""
            if name == self.tokens:
                return self.separator
            if name in self.padding:
                return self.padding[name]
            last = last_of(values)
            if name == LABELS:  # A model that learns a document's last token also learns to stop.
                last[last == last_of(arrays.numbers(items))] = self.separator
            return last

        found = []
        for name in self.names:
            values = arrays.numbers(arrays.list_parts(batch[name])[1])
            if len(places):
                values = np.insert(values, places, beside_separator(name, values))  # type: ignore[arg-type]
            found.append(values)
        return found

    def faults(self, batch: pa.RecordBatch) -> Iterator[BadValue]:
        wanted = arrays.list_parts(batch[self.tokens])[0]
        for name in self.names:
            lengths, items = arrays.list_parts(batch[name])
            if items.null_count:
                nulls = np.flatnonzero(arrays.numbers(items.is_null()))
                for row in dict.fromkeys(np.cumsum(lengths).searchsorted(nulls, "right").tolist()):
                    yield BadValue(row, name, "pack met a null among the tokens.")
            for row in np.flatnonzero(lengths != wanted).tolist():
                problem = f"it has {lengths[row]:,} items, and {self.tokens!r} has {wanted[row]:,}"
                yield BadValue(row, name, problem, "pack takes lists of equal length.")


@frozen
class Measuring:
    """Gives the size of each document and, where bad rows are skipped, its faults."""

    documents: Documents
    most: int | None
    skips_bad_rows: bool
    lists_bad_rows: bool

    def __call__(
        self, batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        sizes = self.documents.sizes(batch)
        bad = [*self.documents.faults(batch), *self._too_long(sizes)]
        found = pa.record_batch([sizes], [SIZE.name])
        if self.skips_bad_rows:
            yield faults_in(batch, bad, self.lists_bad_rows).append_column(SIZE, found[0])
        elif bad:
            raise min(bad, key=lambda each: each.row)
        else:
            yield found

    def _too_long(self, sizes: np.ndarray) -> Iterator[BadValue]:
        if self.most is None:
            return
        counting = "" if self.documents.separator is None else " with its end token"
        for row in np.flatnonzero(sizes > self.most).tolist():
            yield BadValue(
                row,
                self.documents.tokens,
                f"it has {sizes[row]:,} tokens{counting}, and a row holds {self.most:,}",
                "Raise length=, or drop such rows with --skip-bad-rows.",
            )
