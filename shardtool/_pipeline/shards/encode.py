"""Writing consecutive shards: one thread reads at a time, all encode, and the caller's writes."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import field
from itertools import pairwise

from shardtool._core.arrow.blocks import CHUNK_BYTES, Block, Cutter
from shardtool._core.arrow.windows import columns_with_nulls
from shardtool._core.classes import mutable
from shardtool._core.errors import BadValue, DataError
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import MB, format_size
from shardtool._dataset.digests import Digesting
from shardtool._dataset.receipt import Receipt
from shardtool._formats.base import Encoded, Format, Write
from shardtool._rows.split_rows import SplitRows


@mutable
class Part:
    """A block of the shard that holds the rows from `start` to `stop`."""

    start: int
    stop: int
    first_row: int
    block: Block | None  # The block is let go once it is encoded.
    encoded: Encoded | None = None
    nulls: list[str] = field(default_factory=list)


def shard_blocks(edges: Iterable[int], cutter: Cutter, rows: int, weight: int) -> Iterator[Part]:
    for start, stop in pairwise(edges):
        at = start
        while at < stop:
            block = cutter.block(min(rows, stop - at), weight)
            assert block.rows, "Rows.read checks that every row is there"
            yield Part(start, stop, at, block)
            at += block.rows
            del block


def encoded_parts(
    split_rows: SplitRows, edges: Iterable[int], format: Format, context: Context
) -> Generator[Part, None, None]:
    names = format.schema.names
    usual, known = format.usual_block, split_rows.rows.heaviest_row + format.scale.constant
    gathered = format.writing_memory(known)["a block that is gathered"]
    # Where rows set a row group's length, its size is known only as it is read.
    most = max(context.largest_block, usual)
    cutter = Cutter(split_rows.rows.read(context), format.scale, format.takes_slices)
    parts = shard_blocks(edges, cutter, format.block_rows, min(format.block_bytes, 2 * most))

    def cost(part: Part) -> int:
        assert part.block is not None
        weight = part.block.weight
        if part.block.rows == 1 and weight > CHUNK_BYTES:
            check_row(weight, part.first_row, format, context)
            return format.row_copies * weight
        if weight > most:
            need = (
                3 * weight * min(format.block_rows, part.stop - part.first_row) // part.block.rows
            )
            raise DataError(
                f"A row group would take {format_size(weight)} or more. Use a smaller "
                f"--row-group-size, or --max-memory {context.budget.least_for(need) // MB}MB."
            )
        return format.memory(weight)

    def encode(part: Part) -> Part:
        block, part.block = part.block, None
        assert block is not None
        try:
            part.encoded = format.encode(block, part.first_row)
        except BadValue as bad:
            raise split_rows.rows.blame(bad, part.first_row - split_rows.start) from None
        part.nulls = [names[at] for at in columns_with_nulls(block.windows)]
        return part

    return ordered_map(
        encode, parts, context.threads, cost, context.memory - split_rows.rows.memory - gathered
    )


def check_row(weight: int, row: int, format: Format, context: Context) -> None:
    """For a row whose weight was not known when the job was admitted."""
    context.check_row(weight, f"Row {row + 1:,}", sum(format.writing_memory(weight).values()))


class ShardFile:
    """One shard on its way to a sink, with all that its receipt will need."""

    def __init__(self, format: Format, write: Write, rows: int) -> None:
        self._written, self.rows = Digesting(write), 0
        self._nulls: dict[str, None] = {}
        self._notices: dict[Notice, None] = {}
        self._members: dict[str, int] = {}
        self.writer = format.writer(self._written.write, rows)

    def add(self, part: Part) -> None:
        assert part.encoded is not None
        self.writer.add(part.encoded)
        self.rows += part.encoded.rows
        self._nulls |= dict.fromkeys(part.nulls)
        self._notices |= dict.fromkeys(part.encoded.notices)
        self._members = part.encoded.members | self._members
        part.encoded = None

    def finish(self, name: str, start: int, end: int, next_rows: int = 0) -> Receipt:
        blocks = self.writer.finish()
        stored = self._written.bytes, self._written.finish(), blocks
        nulls, notices, stop = list(self._nulls), list(self._notices), start + self.rows
        return Receipt(start, stop, end, name, *stored, nulls, notices, next_rows, self._members)
