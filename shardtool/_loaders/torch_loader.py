"""PyTorch: an IterableDataset of whole batches."""

import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import torch

from shardtool._core.arrow import arrays
from shardtool._loaders.epochs import Sampling, one_pass
from shardtool._loaders.handle import Handle
from shardtool._loaders.leaves import MASK, Leaf, empty_leaves, leaves_of
from shardtool._options.values import check_least

_SLOTS = 1024  # the epoch, and then a count of passes for each worker


class TorchLoader(torch.utils.data.IterableDataset):
    """Use it as it is, or in `DataLoader(loader, batch_size=None, num_workers=N)`."""

    def __init__(self, handle: Handle, sampling: Sampling) -> None:
        self._handle, self._sampling = handle, sampling
        empty_leaves(handle.rows.selection.plain, handle.nulls)
        # Workers get a copy of the loader each epoch, so only shared memory can count the passes.
        self._counters = multiprocessing.RawArray("q", _SLOTS)

    def set_epoch(self, epoch: int) -> None:
        """Deal the rows among the ranks anew. Call it on every rank, before the epoch."""
        check_least(epoch, 0, "epoch")
        self._counters[:] = [epoch] + [0] * (_SLOTS - 1)

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"_sampling": self._sampling.with_process_group()}
        return state if get_spawning_popen() else state | {"_counters": self._counters[:2]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        if isinstance(self._counters, list):
            epoch, passes = self._counters
            self._counters = multiprocessing.RawArray("q", [epoch] + [passes] * (_SLOTS - 1))

    def __len__(self) -> int:
        return self._sampling.settled().batch_count(len(self._handle.rows))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        info = torch.utils.data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        slot = 1 + worker % (_SLOTS - 1)
        epoch, passes = self._counters[0], self._counters[slot]
        self._counters[slot] += 1
        return self._batches(epoch, passes, worker, workers)

    def _batches(
        self, epoch: int, passes: int, worker: int, workers: int
    ) -> Iterator[dict[str, Any]]:
        handle, sampling = self._handle, self._sampling.settled()
        context = replace(handle.context, threads=1) if workers > 1 else handle.context
        size = sampling.batch_size
        for run in one_pass(
            handle.rows, lambda rows: rows.read(context), sampling, epoch, passes, worker, workers
        ):
            leaves = list(leaves_of(run, handle.nulls))
            if any(leaf.lengths for leaf in leaves):  # padding is to the longest in each batch
                for at in range(0, len(run), size):
                    yield _tensors(_values(list(leaves_of(run.slice(at, size), handle.nulls))))
            else:
                values = _values(leaves)
                for at in range(0, len(run), size):
                    yield _tensors({name: each[at : at + size] for name, each in values.items()})


def _tensors(values: dict[str, Any]) -> dict[str, Any]:
    # Copies: Arrow's memory is read-only, and a view would send its whole run between processes.
    return {
        name: each
        if isinstance(each, list) or each.dtype == object
        else torch.from_numpy(each.copy())
        for name, each in values.items()
    }


def _values(leaves: list[Leaf]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for leaf in leaves:
        if leaf.is_text:
            values[leaf.name] = _nested_texts(leaf)
        else:
            values[leaf.name] = _padded(leaf.numbers(), leaf.lengths)
        if leaf.is_masked or (leaf.lengths and not leaf.is_text):
            values[leaf.name + MASK] = _padded(leaf.mask(), leaf.lengths)
    return values


def _nested_texts(leaf: Leaf) -> Any:
    """PyTorch has no tensors of text. DataLoader would walk a list, but passes a NumPy array on."""
    texts = leaf.texts().to_numpy(zero_copy_only=False).reshape(-1, *leaf.shape)
    values = texts.tolist() if leaf.lengths else texts
    for sizes in reversed(leaf.lengths):
        edges = arrays.edges_of(sizes).tolist()
        values = list(map(values.__getitem__, map(slice, edges, edges[1:])))
    return values


def _padded(values: np.ndarray, lengths: tuple[np.ndarray, ...]) -> np.ndarray:
    for sizes in reversed(lengths):
        longest = int(sizes.max(initial=0))
        padded = np.zeros((len(sizes), longest, *values.shape[1:]), values.dtype)
        padded[np.arange(longest) < sizes[:, None]] = values
        values = padded
    return values
