"""A loader's settings, and how many rows they give to each rank and worker."""

import sys
from dataclasses import replace

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.words import MB, parse_size
from shardtool._options.values import check_least

_LARGEST_BUFFER = 1000 * MB  # Arrow's offsets have 32 bits


@frozen
class Sampling:
    batch_size: int | None
    shuffle: bool
    seed: int
    rank: int | None
    world_size: int | None
    drop_last: bool
    shuffle_buffer: int | str
    every_row: bool
    bucket_by: str | None

    def __post_init__(self) -> None:
        check_least(self.batch_size, 1, "batch_size")
        check_least(self.seed, 0, "seed")
        parse_size(self.shuffle_buffer, "shuffle_buffer")
        if self.drop_last and self.every_row:
            raise UsageError("drop_last leaves rows out, and every_row keeps them. Give one.")
        if self.drop_last and self.batch_size is None:
            raise UsageError("Single rows make no short batch. Give drop_last to the DataLoader.")

    @property
    def keeps_order(self) -> bool:
        return not self.shuffle and self.bucket_by is None

    @property
    def buffer(self) -> int:
        return min(parse_size(self.shuffle_buffer, "shuffle_buffer"), _LARGEST_BUFFER)

    def with_process_group(self) -> "Sampling":
        distributed = sys.modules.get("torch.distributed")
        if not (distributed and distributed.is_available() and distributed.is_initialized()):
            return self
        world_size = self.world_size or distributed.get_world_size()
        rank = distributed.get_rank() if self.rank is None and world_size > 1 else self.rank
        return replace(self, rank=rank, world_size=world_size)

    def rank_among_all(self) -> tuple[int, int]:
        found = self.with_process_group()
        rank, world_size = found.rank, 1 if found.world_size is None else found.world_size
        if rank is None and world_size > 1:
            raise UsageError(f"world_size={world_size} needs a rank too.")
        if not 0 <= (rank or 0) < world_size:
            raise UsageError(f"rank={rank} is not among the ranks of world_size={world_size}.")
        return int(rank or 0), int(world_size)
