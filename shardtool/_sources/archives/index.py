"""Where the members of an archive lie. There may be millions, so the list is a file in scratch."""

import posixpath
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import quote

from shardtool._core.errors import Malformed, StorageError
from shardtool._core.storage import Stat

FOLDER, LINK, STORED = -2, -1, 0  # Other methods are zip's numbers for its kinds of compression.
_COLUMNS = "method, start, stored, size, crc, target"
_PAGE = 2000


class Entry(NamedTuple):
    method: int
    start: int = 0  # In a tar its content starts here, and in a zip its header does.
    stored: int = 0  # It has so many bytes before they are inflated.
    size: int = 0
    crc: int = 0
    target: str = ""  # A link leads to this path from the top of the archive.

    @property
    def stat(self) -> Stat:
        if self.method == FOLDER:
            return Stat(is_folder=True)
        return Stat(False, self.size, f"{self.size}-{self.crc:08x}")


def inner_path(name: str) -> str:
    """As unzip and tar would place it: nothing leads out of the archive."""
    return "/".join(part for part in name.split("/") if part not in ("", ".", ".."))


@contextmanager
def _errors(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StorageError(
            f"Cannot use the scratch file {path}: {error}. --scratch chooses another disk."
        ) from error


def write_index(path: str, members: Iterable[tuple[str, Entry]]) -> list[str]:
    """Returns some names of members that are lost: replaced by a later one, or links to nothing."""
    lost: list[str] = []
    with _errors(path), closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            f"CREATE TABLE members (folder, name, {_COLUMNS}, PRIMARY KEY (folder, name))"
            " WITHOUT ROWID"
        )

        def put(name: str, entry: Entry, on_clash: str = "REPLACE") -> bool:
            statement = f"INSERT OR {on_clash} INTO members VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            return bool(database.execute(statement, (*posixpath.split(name), *entry)).rowcount)

        def add(name: str, entry: Entry) -> bool:
            """Whether the name is new."""
            if put(name, entry, "IGNORE"):
                return True
            old = _find(database, name) or entry
            if (old.method == FOLDER) != (entry.method == FOLDER):
                raise Malformed(f"{name!r} is both a file and a folder")
            if old.stat != entry.stat:
                put(name, entry)
                lost.append(name)
            return False

        last_folder = ""
        for name, entry in members:
            add(name, entry)
            if (folder := posixpath.dirname(name)) != last_folder:
                last_folder = folder
                while folder and add(folder, Entry(FOLDER)):
                    folder = posixpath.dirname(folder)
        links = "SELECT folder, name, target FROM members WHERE method = ?"
        for folder, name, target in database.execute(links, [LINK]).fetchall():
            if found := _followed(database, target):
                put(posixpath.join(folder, name), found)
            else:
                lost.append(posixpath.join(folder, name))
        database.execute("DELETE FROM members WHERE method = ?", [LINK])
        database.commit()
    return lost


def _find(database: sqlite3.Connection, path: str) -> Entry | None:
    query = f"SELECT {_COLUMNS} FROM members WHERE folder = ? AND name = ?"
    found = database.execute(query, posixpath.split(path)).fetchone()
    return Entry(*found) if found else None


def _followed(database: sqlite3.Connection, target: str) -> Entry | None:
    """The file that a link leads to. Links may form a ring, so only a few are followed."""
    for _ in range(8):
        found = _find(database, target)
        if found is None or found.method != LINK:
            return found if found and found.method != FOLDER else None
        target = found.target
    return None


class Index:
    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.Lock()
        with _errors(path):
            self._database = sqlite3.connect(
                f"file:{quote(path)}?immutable=1", uri=True, check_same_thread=False
            )
            self._database.execute("PRAGMA cache_size = 64")

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()

    def find(self, path: str) -> Entry | None:
        if not path:
            return Entry(FOLDER)
        with self._lock, _errors(self._path):
            return _find(self._database, path)

    def inside(self, folder: str) -> Iterator[tuple[str, Entry]]:
        query = (
            f"SELECT name, {_COLUMNS} FROM members WHERE folder = ? AND name > ? "
            f"ORDER BY name LIMIT {_PAGE}"
        )
        last = ""
        while True:
            with self._lock, _errors(self._path):
                rows = self._database.execute(query, (folder, last)).fetchall()
            yield from ((name, Entry(*values)) for name, *values in rows)
            if len(rows) < _PAGE:
                return
            last = rows[-1][0]
