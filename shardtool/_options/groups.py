"""The groups of options that each kind of call takes."""

from shardtool._options.flags import Flags
from shardtool._options.output import Encoding, Sharding
from shardtool._options.preparing import Preparing
from shardtool._options.reading import Access, Reading
from shardtool._options.running import Running

FOR_READING = (Reading, Access)
FOR_CONVERTING = (Encoding, Sharding, Preparing, Reading, Flags, Running, Access)
