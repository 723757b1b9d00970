"""PyTorch: an IterableDataset that knows its place in the epoch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch
from torch.utils.data import get_worker_info

from shardtool._core.errors import UsageError
from shardtool._core.words import counted
from shardtool._loaders.counters import Counters
from shardtool._loaders.dealing import length_of
from shardtool._loaders.epochs import Pass, Position
from shardtool._loaders.feed import Feed
from shardtool._loaders.sampling import Sampling
from shardtool._loaders.state import from_state, settings_of, to_state
from shardtool._loaders.surroundings import Surroundings
from shardtool._loaders.torch_batches import Batcher
from shardtool._loaders.torch_transfer import Parcel
from shardtool._options.values import check_least

_USE_STATEFUL = (
    "Only the workers know how far they are. Use torchdata's StatefulDataLoader in place of "
    "DataLoader, and call its state_dict and load_state_dict."
)


class TorchLoader(torch.utils.data.IterableDataset):
    """Use it as it is, or in `DataLoader(loader, batch_size=None, num_workers=N)`."""

    def __init__(
        self, feed: Feed, sampling: Sampling, batcher: Batcher, transform: Callable | None
    ) -> None:
        self._feed, self._sampling = feed, sampling
        self._batcher, self._transform = batcher, transform
        self._settings, self._counters = settings_of(feed, sampling), Counters()
        self._position: Position | None = None  # This is where the pass that is under way stands.
        self._resumed: Position | None = None  # The next pass starts here.
        self._was_resumed_in_worker = False
        # These come from the process that spawned this worker.
        self._surroundings: Surroundings | None = None
        self._passes_as_worker = 0

    def __getstate__(self) -> dict[str, Any]:
        around = Surroundings.here()
        is_for_worker = get_spawning_popen() and around.batch_size
        return self.__dict__ | {
            "_sampling": self._sampling.with_process_group(),
            "_surroundings": around if is_for_worker else None,
        }

    def __len__(self) -> int:
        return length_of(self._feed.total, self._sampling)

    def set_epoch(self, epoch: int) -> None:
        """Deal the rows among the ranks anew. Call it on every rank, before the epoch."""
        check_least(epoch, 0, "epoch")
        Surroundings.here().check_dealt_once(self._sampling.rank_among_all()[1])
        self._counters.set_epoch(int(epoch))
        self._position = None
        if self._resumed and self._resumed.epoch < epoch:
            self._resumed = None

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON, from which `load_state_dict` goes on with the batch that would come next."""
        info = get_worker_info()
        if not (info or self._resumed) and self._counters.is_in_workers:
            raise UsageError(_USE_STATEFUL)
        upcoming = self._counters.next_pass(self._rank, info.id if info else 0)
        return to_state(self._resumed or self._position or Position(*upcoming), self._settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The state of any one rank serves all, and their number may have changed."""
        position, info = from_state(state, self._settings), get_worker_info()
        self._position, self._resumed = None, position if position.stages else None
        self._was_resumed_in_worker = bool(info)
        if not position.stages:  # The state was saved between two passes.
            for worker in [info.id] if info else range(Counters.WORKERS):
                self._counters.go_to(
                    position.epoch, position.passes, self._rank, worker, bool(info)
                )

    @property
    def _rank(self) -> int:
        return self._sampling.rank_among_all()[0]

    def __iter__(self) -> Iterator[Any]:
        # StatefulDataLoader makes iterators that it never uses, and those must not count. But all
        # workers must count each pass, even one that ends before they have read anything.
        self._position = None
        return self._batches(self._begin() if get_worker_info() else None)

    def _begin(self) -> Position:
        info, (rank, ranks) = get_worker_info(), self._sampling.rank_among_all()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        around = self._surroundings or Surroundings.here()
        around.check_dealt_once(ranks)
        epoch, passes = self._counters.next_pass(rank, worker)
        resumed, self._resumed = self._resumed, None
        rows, turn = int(self._sampling.batch_size or around.batch_size or 1), worker
        if around.lightning_epoch is not None and not self._counters.is_chosen:
            # It never calls set_epoch. A worker that lasts sees the epoch in which it started.
            epoch, passes = around.lightning_epoch + self._passes_as_worker, 0
            if resumed and resumed.epoch < epoch:
                # StatefulDataLoader goes on with the worker after the one that ended that epoch.
                batches = -(-len(self) // (1 if self._sampling.batch_size else rows))
                resumed, turn = None, (worker - batches) % workers
        self._passes_as_worker += bool(info)
        position = Position(epoch, passes, turn, workers, rows)
        if resumed:
            self._check_resumed(resumed, position)
        self._position = position = (resumed or position).on_ranks(ranks)
        self._counters.go_to(position.epoch, position.passes + 1, rank, worker, bool(info))
        return position

    def _check_resumed(self, saved: Position, own: Position) -> None:
        if get_worker_info() and not self._was_resumed_in_worker:
            raise UsageError(_USE_STATEFUL)
        if (saved.workers, saved.batch_rows) != (own.workers, own.batch_rows):
            raise UsageError(
                f"This state is of a DataLoader with {counted(saved.workers, 'worker')} and "
                f"batches of {counted(saved.batch_rows, 'row')}. Resume with the same."
            )

    def _batches(self, position: Position | None) -> Iterator[Any]:
        position = position or self._begin()
        context, size = self._feed.handles[0].context, self._sampling.batch_size or 1
        context = replace(context, threads=1) if position.workers > 1 else context
        left = Pass(self._feed, self._sampling, position, self._rank)
        done, is_sent = 0, get_worker_info() is not None
        for run in left.runs(lambda rows: rows.read(context)):
            for batch in self._batcher(run, context.threads):
                batch = self._transform(batch) if self._transform else batch
                # A short last batch counts as a whole one, as it may be longer on another rank.
                done += size
                rest = -(position.stages[-1][1] + done) % position.batch_rows * (done >= left.rows)
                self._position = position.after(done + rest)
                yield Parcel(batch) if is_sent and type(batch) is dict else batch
        # A worker's end is not the end of the pass.
        self._position = self._position if get_worker_info() else None
