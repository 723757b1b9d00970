"""Where shards begin and end."""

import heapq
from itertools import pairwise

from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import counted
from shardtool._dataset.receipt import Receipt
from shardtool._options.output import Sharding
from shardtool._pipeline.job import Job
from shardtool._rows.split_rows import SplitRows

_MAX_SHARDS = 10_000_000


def shard_count(rows: int, sharding: Sharding) -> int:
    """Roughly, and zero where sizes will decide. Refuses a count past the limit."""
    count = sharding.count or (-(-rows // sharding.rows) if sharding.rows else 0)
    if count > _MAX_SHARDS:
        raise UsageError(f"That would make more shards than the limit of {_MAX_SHARDS:,}.")
    return count


def check_count(rows: int, job: Job) -> None:
    """The rows of one append may well be few."""
    if (count := shard_count(rows, job.recipe.sharding)) > rows > 0 and not job.base:
        raise UsageError(
            f"--num-shards {count:,} is more shards than the input's {counted(rows, 'row')}."
        )


def _shard_counts(sizes: list[int], total: int) -> list[int]:
    """Share --num-shards among splits by their rows. One with any row gets a shard."""
    counts = [min(size, 1) for size in sizes]
    fullest = [(-float(size), split) for split, size in enumerate(sizes) if size > 1]
    heapq.heapify(fullest)
    for _ in range(total - sum(counts) if fullest else 0):
        split = heapq.heappop(fullest)[1]
        counts[split] += 1
        heapq.heappush(fullest, (-sizes[split] / counts[split], split))
    return counts


def fixed_edges(splits: list[SplitRows], sharding: Sharding, context: Context) -> list[list[int]]:
    """For --num-shards and --shard-rows: the rows at which each split's shards start and end."""
    sizes = [len(split_rows.rows) for split_rows in splits]
    if sharding.count:
        counts = _shard_counts(sizes, sharding.count)
        return [_by_count(s, count, context) for s, count in zip(splits, counts, strict=True)]
    return [_by_rows(split_rows, sharding.rows or 1, context) for split_rows in splits]


def _by_rows(split_rows: SplitRows, rows: int, context: Context) -> list[int]:
    edges = [split_rows.start]
    while edges[-1] < split_rows.stop:
        aim = edges[-1] + rows
        cut = aim < split_rows.stop and split_rows.nearest_cut(
            aim, edges[-1], split_rows.stop, context
        )
        edges.append(cut or split_rows.stop)
    return edges


def _by_count(split_rows: SplitRows, count: int, context: Context) -> list[int]:
    edges = [split_rows.start]
    for left in range(count, 1, -1):
        aim = edges[-1] + -(-(split_rows.stop - edges[-1]) // left)
        if (cut := split_rows.nearest_cut(aim, edges[-1], split_rows.stop, context)) is None:
            break
        edges.append(cut)
    edges += [split_rows.stop] if count else []
    # A huge group near the end can use up the rows early. Then halve the largest shards.
    largest = sorted((start - stop, start, stop) for start, stop in pairwise(edges))
    while len(edges) <= count and largest:
        _, start, stop = heapq.heappop(largest)
        if (cut := split_rows.nearest_cut((start + stop) // 2, start, stop, context)) is not None:
            edges.append(cut)
            heapq.heappush(largest, (start - cut, start, cut))
            heapq.heappush(largest, (cut - stop, cut, stop))
    return sorted(edges)


def sharding_notices(
    sharding: Sharding, receipts: list[list[Receipt]], is_partitioned: bool
) -> list[str]:
    """Where the shards could not be as asked."""
    count, inner = sum(map(len, receipts)), [r for own in receipts for r in own[:-1]]
    if sharding.count and count != sharding.count:
        few = "groups" if any(r.stop - r.start > 1 for own in receipts for r in own) else "rows"
        each = "each partition of a split" if is_partitioned else "each split"
        why = f"{each} needs one" if count > sharding.count else f"there are too few {few}"
        return [f"Wrote {counted(count, 'shard')}, not {sharding.count:,}: {why}."]
    if sharding.rows and any(r.stop - r.start != sharding.rows for r in inner):
        return ["Shards end where groups do, so their rows differ from --shard-rows."]
    if sharding.size and any(abs(r.bytes / sharding.size - 1) > 0.2 for r in inner):
        return ["Some shards are over 20% from --shard-size: a row or a group is too large for it."]
    return []
