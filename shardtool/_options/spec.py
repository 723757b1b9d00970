"""The Spec: every option that may change the output's bytes, and so the job's identity.

The identity is a hash of these fields' names, order and values, so none may be renamed or moved.
"""

from dataclasses import field

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._options import panels
from shardtool._options.columns import Columns
from shardtool._options.declare import flag, option
from shardtool._options.ordering import Order
from shardtool._options.output import Encoding, Sharding
from shardtool._options.preparing import Preparing
from shardtool._options.reading import Access, Reading
from shardtool._options.running import Running


@frozen
class Spec:
    PANEL = panels.ROWS

    reading: Reading = field(default_factory=Reading)
    columns: Columns = field(default_factory=Columns)
    order: Order = field(default_factory=Order)
    sharding: Sharding = field(default_factory=Sharding)
    encoding: Encoding = field(default_factory=Encoding)
    limit: int | None = option("Only the first N rows.", "N", least=0)
    stats: bool = flag("Put statistics in the manifest.", panel=panels.OUTPUT)
    preparing: Preparing = field(default_factory=Preparing)

    def __post_init__(self) -> None:
        if self.preparing.collect and not self.order.group_by:
            raise UsageError("--collect needs --group-by, which says what a group is.")
        if self.preparing.fit_on is not None and not self.order.has_splits:
            raise UsageError("--fit-on names a split, and this job makes none.")
        if self.reading.zip and self.order.splits_by_file:
            raise UsageError("With --zip a row has several files, so they cannot tell its split.")


# The groups of options that each kind of call takes.
FOR_READING = (Reading, Access)
FOR_CONVERTING = (Spec, Running, Access)
