"""Cutting by --shard-size: guess a shard's rows, and correct the guess when its bytes miss.

A shard's header holds its row count, so the count is fixed before the first byte. The guess stays
as long as shards come out near the target, which lets reading run ahead across their ends.
Nothing here depends on the budget, and a receipt carries the guess, so a resumed run cuts alike.
"""

from collections.abc import Iterator

from shardtool._core.arrow.blocks import CHUNK_BYTES, Cutter
from shardtool._core.classes import mutable
from shardtool._core.errors import BadValue
from shardtool._core.runtime.context import Context
from shardtool._core.words import MB
from shardtool._formats import FormatSpec
from shardtool._pipeline.shards.encode import check_row
from shardtool._rows.split_rows import SplitRows

TOLERANCE = 0.17  # The promise is 20%.
_SHARDS_IN_A_RUN = 16
_LEAST_RUN = 2000 * MB


class Miss(Exception):
    """A shard came out too far from the target. `sizes` pairs its rows so far with its bytes."""

    def __init__(self, start: int, stop: int, sizes: list[tuple[int, int]]) -> None:
        self.start, self.stop, self.sizes = start, stop, sizes


def guess_rows(task: tuple[SplitRows, FormatSpec, int], context: Context) -> int:
    """Rows for one shard, from the first of them."""
    split_rows, spec, target = task
    format = spec.build()
    usual, all_rows = format.usual_block, len(split_rows.rows)
    if (
        format.is_compact
        and 2 * max(split_rows.rows.size, all_rows * format.scale.constant) < target
    ):
        return all_rows  # One shard holds so few rows, and no sample is needed.

    def guess(weight: int) -> tuple[int, float]:
        block = Cutter(split_rows.rows.read(context), format.scale).block(format.block_rows, weight)
        check_row(block.weight * (block.rows == 1), split_rows.start, format, context)
        unencoded = block.rows * target // block.weight
        if format.is_compact and unencoded >= all_rows:  # One shard holds them all.
            return unencoded, 1
        writer = format.writer(lambda data: None, block.rows)
        empty = writer.size
        try:
            writer.add(format.encode(block, split_rows.start))
        except BadValue as bad:
            raise split_rows.rows.blame(bad, 0) from None
        size = writer.size - empty
        return max(1, block.rows * (target - empty) // size), size / block.weight

    rows, ratio = guess(min(CHUNK_BYTES, format.block_bytes))
    if rows < 1.5 * all_rows and ratio < 0.7 and usual > CHUNK_BYTES:
        # A whole row group compresses better than its start.
        rows, _ = guess(min(usual, max(CHUNK_BYTES, int(target / ratio))))
    return rows


def run_edges(split_rows: SplitRows, guess: int, target: int, context: Context) -> list[int]:
    """Runs of shards, each cut on its own, so that a large job can spread over processes."""
    length = guess * max(_SHARDS_IN_A_RUN, _LEAST_RUN // target)
    count = max(1, len(split_rows.rows) // length)
    return [*(run.start for run in split_rows.at_groups(count, context)), split_rows.stop]


@mutable
class Sizer:
    split_rows: SplitRows  # This is a run, or what is left of one.
    target: int
    guess: int
    # These two ends were tried for the shard in hand.
    _too_small: int = 0
    _too_large: int | None = None
    _in_hand: tuple[int, int] = (-1, -1)  # These are its start, and the end to try now.
    # If so, no end fits, as with one huge row or group, and this is the nearest.
    _is_best: bool = False

    def edges(self, start: int, context: Context) -> Iterator[int]:
        split_rows, guess = self.split_rows, self.guess
        yield start
        if start == self._in_hand[0]:
            yield (start := self._in_hand[1])
        while (left := split_rows.stop - start) > 0:
            even = left / max(1, round(left / guess))
            aim = start + (round(even) if abs(even / guess - 1) < 0.08 else guess)
            cut = aim < split_rows.stop and split_rows.nearest_cut(
                aim, start, split_rows.stop, context
            )
            yield (start := cut or split_rows.stop)

    def check(self, start: int, stop: int, sizes: list[tuple[int, int]]) -> None:
        """Raises Miss. Called after each block."""
        rows, size = sizes[-1]
        if (self._is_best and (start, stop) == self._in_hand) or not rows:
            return
        is_whole = start + rows == stop
        is_small = is_whole and stop < self.split_rows.stop and size < self.target * (1 - TOLERANCE)
        if is_small or size > self.target * (1 + TOLERANCE):
            raise Miss(start, stop, sizes)

    def correct(self, miss: Miss, context: Context) -> None:
        start, end = miss.start, self.split_rows.stop
        is_retry = start == self._in_hand[0]
        if not is_retry:
            self._too_small, self._too_large = start, None
        (rows_before, size_before), (rows, size) = miss.sizes[-2:]
        if size < self.target:
            self._too_small = start + rows
            rows_before, size_before = miss.sizes[0]
        else:
            self._too_large = start + rows
            below = next((i for i, (_, s) in enumerate(miss.sizes) if s >= self.target), 1) or 1
            (rows_before, size_before), (rows, size) = miss.sizes[below - 1 : below + 1]
        share = (self.target - size_before) / (size - size_before)
        aim = start + rows_before + round(share * (rows - rows_before))
        low, high = self._too_small, self._too_large
        if is_retry and high is not None:
            # Sizes jump somewhere in here, so we close in from both ends.
            aim = min(max(aim, low + (high - low) // 3), high - (high - low) // 3)
        cut = (
            None
            if high is None and aim >= end
            else self.split_rows.nearest_cut(aim, low, high or end, context)
        )
        self._is_best = cut is None and high is not None
        if self._is_best:
            cut = low if low > start else self.split_rows.nearest_cut(start, start, end, context)
        self._in_hand = start, cut or end
        self.guess = self._in_hand[1] - start
