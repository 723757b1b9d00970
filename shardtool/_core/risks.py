"""The ways in which a job may lose, double or change rows. Each is refused unless it is allowed."""

from collections.abc import Container

from shardtool._core.errors import DataError

# The kinds that --allow takes, each with what the user accepts by it.
RISKS = {
    "broken-rows": "Lines that may be parts of one row, or several rows in one",
    "code": "Code that a dataset's recipe names",
    "copies": "Inputs that seem to hold the same rows",
    "cut": "An input that seems to be cut short",
    "files": "Files and URLs that a dataset's recipe names",
    "gaps": "A numbered series of files with some missing",
    "labels": "Labels from folders that may not be the classes",
    "merged-samples": "Members of a tar that may be put in the wrong samples",
    "raw-values": "Values as they are stored, where what they mean cannot be worked out",
    "rounding": "Values that lose digits",
    "skipped-data": "Lines, columns or files that may hold data, and are left out",
    "stale-files": "Files that a table's log may no longer list",
}


def refuse_unless(allowed: Container[str], risk: str, problem: str) -> None:
    """`problem` is whole sentences that name the input, the cause, and a better way if any."""
    assert risk in RISKS
    if risk not in allowed:
        raise DataError(f"{problem} To go on as it is, use --allow {risk}.")
