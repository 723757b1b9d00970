"""The memory model. Sizes are resident bytes, as measured on Linux x86-64.

A budget pays first for the processes, and for the driver's lists of files and shards. Most of the
rest is *working memory*. Readers, steps and writers declare how much of that they hold, and
`_pipeline/admission.py` adds it up for each stage. A task spends its part as `Share` says.
Nothing here may change the output's bytes.
"""

import math

from shardtool._core.classes import frozen
from shardtool._core.words import MB

Terms = dict[str, int]  # bytes, by what holds them

# What each process holds before any data moves.
PROCESS = 115 * MB
REMOTE_CLIENT = 110 * MB  # with the parts of one upload, and the downloads on their way
DOWNLOAD_PART, DOWNLOADS_AT_ONCE = 2 * MB, 12
FINISHING_SHARDS = 8 * MB  # small ones, whose uploads end in the background
UNHASHED = 6 * MB  # of a shard, written and still on its way to the thread that hashes
RAY_WORKER = 60 * MB
HDF5_LIBRARY = 20 * MB
SQL_ENGINE = 65 * MB
TOKENIZER_LIBRARY, TOKENIZER_COPIES = 40 * MB, 30  # the copies are of its file
COLUMN = 26_000  # for its arrays and encoders; each field of a struct counts as a column
# What the driver keeps of each input and each shard.
FILE, SHARD = 2600, 4000
LISTED_FILE = 300  # in a folder of media, while the list is sorted
# PROCESS already has this much room for columns and for those lists.
SPARE = 22 * MB
# Allocators keep freed memory for a while, so only this part of the rest is planned with.
USABLE = 0.8

# Working memory.
LEAST_WORKING = 56 * MB
THREAD = 24 * MB  # for each thread
DECODING_THREAD = 160 * MB  # for each that decodes shards, at many times the size of its batches
WORKER_PROCESS, RAY_TASK = 300 * MB, 100 * MB  # the least that makes another process worth it
STEP_WORKER = 96 * MB  # a process that computes for a costly step, with the batches that it holds
ORDINARY_READER = 16 * MB  # a reader that holds no more fits in what USABLE leaves over
BATCHES_IN_FLIGHT = 16 * MB
INFLATED_BATCH = 8 * MB  # once nulls are filled in and values are cast
SORTING_KEY = 48  # bytes for each row, in keys and indices
SORT_LOADS = (4 * MB, 1000 * MB)  # the least and the most; Arrow's offsets have 32 bits
CACHED_LOAD = 48 * MB  # sorts fastest, so larger loads are used only to keep the runs few

# A row is heavy if it is larger than a block of ordinary rows. Stages then hold copies of it.
HEAVY_ROW = 4 * MB
MAX_ROW = 1000 * MB  # half of what protobuf and Arrow's 32-bit offsets can address
LIST_ITEM = 16  # the most bytes that a format adds to the weight of an item in a list
PARSING_COPIES = 7  # of a row, or of a chunk of text, while it is parsed and staged
READING_COPIES = 3  # of a row on its way from a piece to a block
SORTING_COPIES = 14  # a range of keys loads the rows at its edges from two runs, and sorts them
FENCE_COPIES = 8  # of the keys that a sort keeps in memory, one for each span of rows
STATISTICS_COPIES = 8
STEP_COPIES = 6  # of a batch that a step computes with
STEP_ROW = 16  # bytes for each of its rows, in hashes and results
LOOKUP_COPIES, LOOKUP_ENTRY = 3, 64  # of a vocabulary in a hash table, and bytes for each id
# Of a text. Before its 1.0, `tokenizers` keeps each token's spelling, offsets and masks.
TOKENIZING_COPIES, OLDER_TOKENIZING_COPIES = 40, 200

# Parsing, beside the copies of the text.
CSV_CELL = 16  # even for a cell that a short row lacks
JSON_MARKS = {b"{": 50, b"[": 20, b",": 8 + LIST_ITEM}  # each stands for a Python object
PARQUET_ENTRY = 16  # for each text in a dictionary
PARQUET_PAGE_COPIES = 3  # as stored, inflated and decoded, in buffers that are copied as they grow
PARQUET_FOOTER_COPIES = 10
HDF5_CHUNK_COPIES = 3


@frozen
class Budget:
    memory: int
    workers: int
    libraries: int = 0  # in each process, beyond PROCESS
    columns: int = 0  # what they cost each process
    files: int = 0
    shards: int = 0
    listed_files: int = 0  # in folders of media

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
