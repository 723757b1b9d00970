"""Runs of rows as PyTorch's batches, or as single rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._loaders.leaves import MASK, Leaf, leaves_of
from shardtool._loaders.padding import padded

Batch = dict[str, Any]


@frozen
class Batcher:
    size: int | None
    nulls: frozenset[str]
    fixed: dict[str, int]  # lengths of lists

    def __call__(self, run: pa.RecordBatch) -> Iterator[Batch]:
        leaves, size = list(leaves_of(run, self.nulls)), self.size or 1
        has_lists = any(leaf.lengths for leaf in leaves)  # padded to the longest in each batch
        whole = {} if has_lists else self._values(leaves)
        for at in range(0, len(run), size):
            if has_lists:
                values = self._values(list(leaves_of(run.slice(at, size), self.nulls)))
            else:
                values = {name: each[at : at + size] for name, each in whole.items()}
            yield {
                n: _tensor(each) if self.size else _tensor(each)[0] for n, each in values.items()
            }

    def _values(self, leaves: list[Leaf]) -> Batch:
        values: Batch = {}
        for leaf in leaves:
            if leaf.is_text:
                values[leaf.name] = _nested_texts(leaf)
            else:
                values[leaf.name] = padded(leaf.numbers(), leaf, self.fixed)
            # One row's list has nothing to be padded to.
            is_padded = leaf.name in self.fixed or len(leaf.lengths) > (self.size is None)
            if leaf.is_masked or (is_padded and not leaf.is_text):
                values[leaf.name + MASK] = padded(leaf.mask(), leaf, self.fixed)
        return values


def _tensor(values: list | np.ndarray) -> Any:
    # A copy: Arrow's memory is read-only, and a view would send its whole run between processes.
    is_text = isinstance(values, list) or values.dtype == object
    return values if is_text else torch.from_numpy(values.copy())


def _nested_texts(leaf: Leaf) -> Any:
    """PyTorch has no tensors of text. DataLoader would walk a list, but passes a NumPy array on."""
    texts = leaf.texts().to_numpy(zero_copy_only=False).reshape(-1, *leaf.shape)
    values = texts.tolist() if leaf.lengths else texts
    for sizes in reversed(leaf.lengths):
        edges = arrays.edges_of(sizes).tolist()
        values = list(map(values.__getitem__, map(slice, edges, edges[1:])))
    return values
