"""Tables whose folders keep stale files, and whose log alone says which files are live."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import unquote

from shardtool._core.classes import frozen
from shardtool._core.errors import StorageError, reading
from shardtool._core.storage import Place, Stat

_ICEBERG = "an Iceberg table"
_MARKS = {"_delta_log": "a Delta Lake table", ".hoodie": "a Hudi table"}


@frozen
class Table:
    folder: Place
    kind: str
    # It takes a file's name. We have it only where we can read the log.
    is_live: Callable[[str], bool] | None = None
    listed: frozenset[str] = frozenset()  # Files with these names must be there.


class Tables:
    def __init__(self) -> None:
        self._known: dict[Place, Table | None] = {}

    def around(self, folder: Place, children: dict[str, Stat] | None = None) -> Table | None:
        """The table whose files this folder holds: its own, or one that it is a partition of."""
        if folder not in self._known:
            found = _table_in(folder, children_if_allowed(folder) if children is None else children)
            if not found and "=" in folder.name:
                found = self.around(folder.parent)
            elif not found and folder.name == "data" and folder.parent.name:
                above = self.around(folder.parent)
                found = above if above and above.kind == _ICEBERG else None
            self._known[folder] = found
        return self._known[folder]


def children_if_allowed(folder: Place) -> dict[str, Stat]:
    """For a folder that the user did not name, and may have no right to list."""
    with suppress(StorageError):
        return folder.children()
    return {}


def _table_in(folder: Place, children: dict[str, Stat]) -> Table | None:
    for mark, kind in _MARKS.items():
        if mark in children:
            return Table(folder, kind)
    if "metadata" in children and children["metadata"].is_folder:  # noqa: SIM102
        if any(".metadata.json" in name for name in children_if_allowed(folder / "metadata")):
            return Table(folder, _ICEBERG)
    with reading(str(folder), "a table with a log"):
        if "_spark_metadata" in children:
            live = _streamed_files(folder / "_spark_metadata")
            return Table(folder, "the output of a Spark stream", live.__contains__, live)
        if any(name.startswith(("_started_", "_committed_")) for name in children):
            return Table(folder, "the output of Databricks", _committed(folder, children))
    return None


def _streamed_files(log: Place) -> frozenset[str]:
    """Each batch has a file of JSON lines. One that ends in .compact replaces all before it."""
    names = [name for name in log.children() if re.fullmatch(r"\d+(\.compact)?", name)]
    names.sort(key=lambda name: int(name.partition(".")[0]))
    first = max((at for at, name in enumerate(names) if name.endswith("compact")), default=0)
    actions = {}
    for name in names[first:]:
        for entry in map(json.loads, ((log / name).read() or b"").splitlines()[1:]):
            actions[unquote(posixpath.basename(entry["path"]))] = entry["action"]
    return frozenset(name for name, action in actions.items() if action == "add")


def _committed(folder: Place, children: Iterable[str]) -> Callable[[str], bool]:
    """A job leaves _started_ID, puts its id in its files' names, and ends with _committed_ID."""
    started, committed = (
        {name.removeprefix(mark) for name in children if name.startswith(mark)}
        for mark in ("_started_", "_committed_")
    )
    logs = (json.loads((folder / f"_committed_{job}").read() or b"{}") for job in committed)
    removed = {name for log in logs for name in log.get("removed", ())}
    unfinished = [f"-tid-{job}-" for job in started - committed]
    return lambda name: name not in removed and not any(job in name for job in unfinished)
