"""The options of `compact` and `delete`."""

from shardtool._core.classes import frozen
from shardtool._options import panels
from shardtool._options.declare import flag, option, path
from shardtool._options.output import as_size


@frozen
class Rewriting:
    PANEL = panels.OTHERS

    dry_run: bool = flag("Say what would change; write nothing.")
    max_memory: int | None = option("Default: half the machine's.", "SIZE", parse=as_size)
    workers: int | None = option("Cores to use. Default: all.", "N", least=1)
    scratch: str | None = path("For temporary data.", "DIR")
