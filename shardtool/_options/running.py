"""How a job runs. None of this changes the output's bytes, or is a part of the job's identity."""

from shardtool._core.classes import frozen
from shardtool._options import panels
from shardtool._options.declare import flag, option, path
from shardtool._options.output import as_size


@frozen
class Running:
    PANEL = panels.RUNNING

    overwrite: bool = flag("Replace another dataset at OUT.", panel=panels.OUTPUT, is_common=True)
    append: bool = flag(
        "Add the inputs that OUT does not hold yet.", panel=panels.OUTPUT, is_common=True
    )
    allow_empty: bool = flag("Accept an input with no rows.", panel=panels.OUTPUT)
    max_memory: int | None = option(
        "For all processes. Default: half the machine's.",
        "SIZE",
        parse=as_size,
        is_common=True,
    )
    workers: int | None = option("Cores to use. Default: all.", "N", least=1)
    scratch: str | None = path("For temporary data.", "DIR")
    engine: str = option(
        "local (default) or ray.", "NAME", default="local", choices=("local", "ray")
    )
    dry_run: bool = flag("Show the plan; write nothing.", is_common=True)
    rejects: str | None = path(
        "List the bad rows here, as JSON lines.", "FILE", panel=panels.BAD_ROWS
    )
