"""The memory model. Sizes are resident bytes, as measured on Linux x86-64.

A budget pays first for the processes, and for the driver's lists of files and shards. Most of the
rest is *working memory*. Readers, steps and writers declare how much of that they hold, and
`_pipeline/admission.py` adds it up for each stage. A task spends its part as `Share` says.
Nothing here may change the output's bytes.
"""

import math

from shardtool._core.classes import frozen
from shardtool._core.words import MB

Terms = dict[str, int]  # These are bytes, by what holds them.

# What each process holds before any data moves.
PROCESS = 115 * MB
REMOTE_CLIENT = 110 * MB  # This includes the parts of one upload, and the downloads on their way.
DOWNLOAD_PART, DOWNLOADS_AT_ONCE = 2 * MB, 12
FINISHING_SHARDS = 8 * MB  # These are small shards, whose uploads end in the background.
# So much of a shard may be written and still on its way to the thread that hashes.
UNHASHED = 6 * MB
RAY_WORKER = 60 * MB
HDF5_LIBRARY = 20 * MB
SQL_ENGINE = 65 * MB
# A loaded tokenizer takes so many times the size of its file.
TOKENIZER_LIBRARY, TOKENIZER_COPIES = 40 * MB, 30
# This covers a column's arrays and encoders. Each field of a struct counts as a column.
COLUMN = 26_000
# What the driver keeps of each input and each shard.
FILE, SHARD = 2600, 4000
LISTED_FILE = 300  # Each file in a folder of media takes this much while the list is sorted.
# PROCESS already has this much room for columns and for those lists.
SPARE = 22 * MB
# Allocators keep freed memory for a while, so only this part of the rest is planned with.
USABLE = 0.8

# Working memory.
LEAST_WORKING = 56 * MB
THREAD = 24 * MB
DECODING_THREAD = 160 * MB  # A thread that decodes shards takes many times the size of its batches.
# With less than this, another process is not worth starting.
WORKER_PROCESS, RAY_TASK = 300 * MB, 100 * MB
STEP_WORKER = 96 * MB  # This is a process of a costly step, with the batches that it holds.
ORDINARY_READER = 16 * MB  # A reader that holds no more fits in what USABLE leaves over.
BATCHES_IN_FLIGHT = 16 * MB
# A batch may be so large once its nulls are filled in and its values are cast.
INFLATED_BATCH = 8 * MB
SORTING_KEY = 48  # Each row takes so many bytes in keys and indices.
# These are the least and the most, since Arrow's offsets have 32 bits.
SORT_LOADS = (4 * MB, 1000 * MB)
# This size sorts fastest, so larger loads are used only to keep the runs few.
CACHED_LOAD = 48 * MB

# A row is heavy if it is larger than a block of ordinary rows. Stages then hold copies of it.
HEAVY_ROW = 4 * MB
MAX_ROW = 1000 * MB  # This is half of what protobuf and Arrow's 32-bit offsets can address.
LIST_ITEM = 16  # A format adds at most so many bytes to the weight of an item in a list.
PARSING_COPIES = 7  # A row, or a chunk of text, is held so often while it is parsed and staged.
READING_COPIES = 3  # A row is held so often on its way from a piece to a block.
SORTING_COPIES = 14  # A range of keys loads the rows at its edges from two runs, and sorts them.
FENCE_COPIES = 8  # A sort keeps one key in memory for each span of rows, in so many copies.
STATISTICS_COPIES = 8
STEP_COPIES = 6  # A step holds a batch so often while it computes.
STEP_ROW = 16  # Each row also takes so many bytes in hashes and results.
# A hash table holds a vocabulary so often, and takes so many bytes for each id.
LOOKUP_COPIES, LOOKUP_ENTRY = 3, 64
# Of a text. Before its 1.0, `tokenizers` keeps each token's spelling, offsets and masks.
TOKENIZING_COPIES, OLDER_TOKENIZING_COPIES = 40, 200

# Parsing, beside the copies of the text.
CSV_CELL = 16  # Even a cell that a short row lacks takes this much.
JSON_MARKS = {b"{": 50, b"[": 20, b",": 8 + LIST_ITEM}  # Each mark stands for a Python object.
PARQUET_ENTRY = 16  # Each text in a dictionary takes this much.
# A page is held as stored, inflated and decoded, in buffers that are copied as they grow.
PARQUET_PAGE_COPIES = 3
PARQUET_FOOTER_COPIES = 10
HDF5_CHUNK_COPIES = 3


@frozen
class Budget:
    memory: int
    workers: int
    libraries: int = 0  # Each process holds this much beyond PROCESS.
    columns: int = 0  # The columns cost each process this much.
    files: int = 0
    shards: int = 0
    listed_files: int = 0  # This counts the files in folders of media.

    @property
    def overhead(self) -> int:
        """Of each process."""
        return PROCESS + self.libraries + max(0, self.columns - SPARE)

    @property
    def lists(self) -> int:
        size = self.files * FILE + self.listed_files * LISTED_FILE + self.shards * SHARD
        return max(0, size - max(0, SPARE - self.columns))

    @property
    def fixed(self) -> Terms:
        return {
            "the program and its libraries": PROCESS + self.libraries,
            "the columns": max(0, self.columns - SPARE),
            "the lists of files and shards": self.lists,
        }

    def working(self, processes: int = 1) -> int:
        """The memory that each process may fill with data."""
        each = (self.memory - self.lists) / processes - self.overhead
        return max(int(each * USABLE), LEAST_WORKING)

    def least_for(self, working: int) -> int:
        """The smallest budget that leaves one process this much, in whole steps of 8 MB."""
        exact = max(working, LEAST_WORKING) / USABLE + self.overhead + self.lists
        return math.ceil(exact / (8 * MB)) * 8 * MB


def heavy(row: int) -> int:
    """An ordinary row costs nothing beside the batches and blocks that it lies in."""
    return row if row > HEAVY_ROW else 0


def inflated_batch(columns: int) -> int:
    """Each array has a cost in time, so a batch of many columns may use a part of theirs."""
    return max(INFLATED_BATCH, columns * COLUMN // 16)


@frozen
class Share:
    """A task's part of the working memory, and how it may spend that."""

    threads: int
    memory: int
    budget: Budget

    @property
    def whole_memory(self) -> int:
        """Before it was shared out among processes and tasks."""
        return self.budget.working()

    @property
    def batch_bytes(self) -> int:
        """Each thread holds a few batches, and several copies of one that it parses."""
        return max(MB // 2, min(4 * MB, self.memory // 40))

    @property
    def large_batch_bytes(self) -> int:
        """For a reader whose calls for each batch cost more than leaving the processor's cache."""
        return max(self.batch_bytes, min(2 * self.batch_bytes, self.memory // 40))

    @property
    def object_batch_bytes(self) -> int:
        """Of text or records that grow many times over as they are parsed."""
        return self.batch_bytes // 4

    @property
    def worst_batch_bytes(self) -> int:
        """If every row of a batch were as heavy as the heaviest."""
        return 4 * self.batch_bytes

    @property
    def decoding_threads(self) -> int:
        return max(1, min(self.threads, 4, self.memory // DECODING_THREAD))

    @property
    def reader_bytes(self) -> int:
        """What a reader may hold while rows are sorted, staged or handed to a trainer."""
        return self.memory // 2

    @property
    def strip_bytes(self) -> int:
        """What the columns that one thread stages together may hold. Two wait for each thread."""
        return min(self.reader_bytes // (2 * self.threads), 64 * MB)

    @property
    def tile_bytes(self) -> int:
        """A tile of HDF5 chunks is read, copied into rows and serialised."""
        return self.memory // 4

    @property
    def buffer_bytes(self) -> int:
        """For reading ahead in a remote file, over all its columns."""
        return self.memory // 8

    @property
    def largest_block(self) -> int:
        """One block is being gathered, while another is held twice over to be encoded."""
        return self.whole_memory // 3

    def band_threads(self, bands: int) -> int:
        """For inflating ahead the HDF5 chunks of all datasets. Each thread holds two of each."""
        return min(self.threads, self.memory // (16 * bands))

    def threads_for(self, each: int) -> int:
        return max(1, min(self.threads, self.memory // max(1, each)))

    def sort_load(self, reader: int, weight: int, columns: int) -> int:
        """Rows to sort at a time, in bytes. Each thread holds two, and one is being gathered."""
        room = self.memory - reader - COLUMN * columns * self.threads
        affordable = room // (2 * self.threads + 1)
        return max(SORT_LOADS[0], min(affordable, max(CACHED_LOAD, weight // 24), SORT_LOADS[1]))
