"""What a training framework does with a loader. None of them says so, but the call stack shows it.

A forked worker has its parent's stack. For a spawned one, the loader looks as it is pickled.
"""

import sys
import threading
from collections.abc import Iterator
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError

_ACCELERATE = "accelerate, which Trainer also uses,", "Call to_torch(..., world_size=1)"
_KERAS = "keras.distribution", "Make the distribution with auto_shard_dataset=False"
_LIGHTNING_LOOPS = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")


def _callers(frame: Any, modules: str | tuple[str, ...]) -> Iterator[Any]:
    """From the innermost, the objects of these modules whose methods are running."""
    while frame:
        if frame.f_globals.get("__name__", "").startswith(modules) and "self" in frame.f_locals:
            yield frame.f_locals["self"]
        frame = frame.f_back


@frozen
class Surroundings:
    # This library shares the rows among the ranks. The second text says how to mend that.
    dealer: tuple[str, str] | None
    lightning_epoch: int | None
    batch_size: int | None  # The DataLoader around it has this size, or 1 if it makes no batches.

    @classmethod
    def here(cls) -> "Surroundings":
        frame = sys._getframe()
        iterators = _callers(frame, ("torch.utils.data.dataloader", "torchdata."))
        sampler = next((i._index_sampler for i in iterators if hasattr(i, "_index_sampler")), None)
        dealers = list(_callers(frame, "accelerate.data_loader"))
        # Without dispatch_batches, each worker's rows are padded to a batch for every rank.
        ranks = max((getattr(each.dataset, "num_processes", 1) for each in dealers), default=1)
        size = None if sampler is None else getattr(sampler, "batch_size", 1) * ranks
        return cls(_ACCELERATE if dealers else _keras_dealer(), _lightning_epoch(frame), size)

    def check_dealt_once(self, ranks: int) -> None:
        if self.dealer and ranks > 1:
            raise UsageError(
                f"{self.dealer[0]} shares the rows among the ranks. This loader would do so too, "
                f"and most rows would never be seen. {self.dealer[1]}."
            )


def _keras_dealer() -> tuple[str, str] | None:
    library = sys.modules.get("keras.src.distribution.distribution_lib")
    active = library and library.distribution()
    is_dealing = (
        getattr(active, "auto_shard_dataset", 0) and getattr(active, "num_data_shards", 1) > 1
    )
    return _KERAS if is_dealing else None


def _lightning_epoch(frame: Any) -> int | None:
    for loop in _callers(frame, _LIGHTNING_LOOPS):
        if "Evaluation" in type(loop).__name__:
            return None
        if hasattr(loop, "epoch_progress"):
            count = loop.epoch_progress.current
            # A checkpoint from an epoch's last step resumes with the next epoch.
            is_over = loop.restarting and loop.epoch_loop.batch_progress.is_last_batch
            return count.started if is_over else count.processed
    return None


def is_in_keras() -> bool:
    """TensorFlow reads in a thread of its own, while the caller's waits."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return any(True for _ in _callers(frame, "keras.src.backend.tensorflow.trainer"))
