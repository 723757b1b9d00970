"""The Spec: every option that may change the output's bytes, and so the job's identity.

The identity is a hash of these fields' names, order and values, so none may be renamed or moved.
"""

from dataclasses import dataclass, field

from shardtool._options.columns import Columns
from shardtool._options.declare import flag, option
from shardtool._options.ordering import Order
from shardtool._options.output import Encoding, Sharding
from shardtool._options.reading import Access, Reading
from shardtool._options.running import Running


@dataclass(frozen=True)
class Spec:
    PANEL = "Rows"

    reading: Reading = field(default_factory=Reading)
    columns: Columns = field(default_factory=Columns)
    order: Order = field(default_factory=Order)
    sharding: Sharding = field(default_factory=Sharding)
    encoding: Encoding = field(default_factory=Encoding)
    limit: int | None = option("Only the first N rows.", "N", least=0)
    stats: bool = flag("Put statistics in the manifest.")


# The groups of options that each kind of call takes.
FOR_READING = (Reading, Access)
FOR_CONVERTING = (Spec, Running, Access)
