"""What a job's steps say about the input's columns, for the readers that care."""

from shardtool._core.classes import frozen


@frozen
class Columns:
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    cast: tuple[tuple[str, str], ...] = ()
    pinned: str | None = None
    as_written: tuple[str, ...] = ()  # A step needs the keys and numbers in these as JSON has them.
