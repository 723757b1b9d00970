"""The commit itself. Its intent is recorded first, and whoever finds one carries it out.

To replace a dataset, it removes the old manifest, moves the files in, deletes the old ones and
moves the new manifest in. To update one, it moves the files in, puts the new manifest over the old,
and deletes the files that only the old one listed.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import StorageError
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import REQUESTS_AT_ONCE, Place
from shardtool._dataset.file_names import (
    MANIFEST,
    SIDE_FILE_NAME,
    SIDE_TABLE_NAME,
    WORK_FOLDER,
    is_shard_path,
)
from shardtool._dataset.lock import Lock
from shardtool._dataset.manifest import Manifest, Shard, SideFile
from shardtool._dataset.receipt import is_intact

INTENT = "intent"
_NEW_MANIFEST = "manifest"
Move = tuple[Place, Place, int]  # This is the source, the target and the file's size.
Mover = Callable[[list[Move]], object]


def _for_all(action: Callable[[Any], object], items: list[Any], folder: Place) -> None:
    threads = 1 if folder.is_local else min(len(items), REQUESTS_AT_ONCE)
    for _ in ordered_map(action, items, threads):
        pass


def move_all(moves: list[Move]) -> None:
    if moves:
        _for_all(lambda move: move[0].move_to(*move[1:]), moves, moves[0][0])


def remove_files(folder: Place, paths: Iterable[str]) -> None:
    """Partitions that are left empty go too, as their names hold values."""
    paths = list(paths)
    _for_all(Place.remove, [folder / path for path in paths], folder)
    for partition in reversed(_partitions_of(paths)):
        (folder / partition).remove_if_empty()


def _partitions_of(paths: Iterable[str]) -> list[str]:
    """The folders on the way to these files, each before those that it holds."""
    return sorted({path[:at] for path in paths for at, mark in enumerate(path) if mark == "/"})


@frozen
class Intent:
    folder: Place
    staging: Place
    manifest: Manifest | None  # None once it has been moved in
    staged: list[str]  # Each of its files has this name in `staging`, or an empty one if it stays.
    stale: list[str]
    action: str  # Messages call the job so, as in "append" or "deletion".

    @classmethod
    def found_in(cls, folder: Place) -> "Intent | None":
        work = folder / WORK_FOLDER
        if (data := (work / INTENT).read()) is None:
            return None
        saved = _checked(data, work)
        place = work / saved["from"] / _NEW_MANIFEST
        manifest = None if (data := place.read()) is None else Manifest.from_bytes(data, str(place))
        action = str(saved.get("action", "job"))
        return cls(folder, place.parent, manifest, saved["staged"], saved["stale"], action)

    def record(self, lock: Lock) -> None:
        assert self.manifest
        work = self.staging.parent
        saved = {
            "from": self.staging.name,
            "staged": self.staged,
            "stale": self.stale,
            "action": self.action,
        }
        (self.staging / _NEW_MANIFEST).write(self.manifest.to_bytes())
        (self.staging / INTENT).write(data := json.dumps(saved).encode())
        self.staging.sync_folder()
        lock.check()
        (self.staging / INTENT).move_to(work / INTENT, len(data))
        work.sync_folder()

    @property
    def arriving(self) -> list[tuple[str, Shard | SideFile]]:
        files = zip(self.staged, self.manifest.files, strict=True) if self.manifest else ()
        return [(name, file) for name, file in files if name]

    def carry_out(self, lock: Lock, move: Mover = move_all) -> bool:
        """If somebody has deleted one of its files, it is undone instead, and this gives False."""
        is_finished = self.manifest is None or self._publish(self.manifest.appends > 0, lock, move)
        if is_finished:
            remove_files(self.folder, self.stale)
        (self.staging.parent / INTENT).remove()
        return is_finished

    def _publish(self, is_update: bool, lock: Lock, move: Mover) -> bool:
        folder, waiting = self.folder, self.staging.children()
        moved = [(folder / f.path, f) for name, f in self.arriving if name not in waiting]
        is_whole = all(is_intact(place, place.stat(), f.bytes, f.sha256) for place, f in moved)
        lock.check()
        if not is_update:
            (folder / MANIFEST).remove()
            folder.sync_folder()
        if not is_whole:
            lost = [file.path for _, file in self.arriving]
            remove_files(folder, filter(is_shard_path, lost) if is_update else lost + self.stale)
            folder.sync_folder()
            return False
        partitions = [folder / path for path in _partitions_of(f.path for _, f in self.arriving)]
        for partition in partitions:
            partition.make_folder()
        # A glob sees each shard as it arrives, so nothing else happens between the first and the
        # last. Files that list the shards for other readers follow them.
        tables, shards, lists = list[Move](), list[Move](), list[Move]()
        for name, file in self.arriving:
            if name in waiting:
                is_table = SIDE_TABLE_NAME.fullmatch(file.path)
                own = shards if isinstance(file, Shard) else tables if is_table else lists
                own.append((self.staging / name, folder / file.path, file.bytes))
        for moves in filter(None, (tables, shards, lists)):
            move(moves)
        lock.check()
        if not is_update:
            remove_files(folder, self.stale)
        for each in (*partitions, folder):
            each.sync_folder()
        (self.staging / _NEW_MANIFEST).move_to(folder / MANIFEST, waiting[_NEW_MANIFEST].size)
        folder.sync_folder()
        return True


def files_in_transit(folder: Place) -> set[str]:
    """Those that an update, which is running or was cut off, is bringing in or taking away."""
    if not (intent := Intent.found_in(folder)):
        return set()
    if intent.manifest is None:
        return set(intent.stale)
    if not intent.manifest.appends:
        return set()
    return {file.path for _, file in intent.arriving}.union(intent.stale)


def _checked(data: bytes, work: Place) -> dict:
    """Files get moved and deleted by these names, so none may point elsewhere."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        saved = json.loads(data)
        inner = [saved["from"], *filter(None, saved["staged"])]
        if all(re.fullmatch(r"\w[\w.+-]*", name) for name in inner) and all(
            is_shard_path(name) or SIDE_FILE_NAME.fullmatch(name) for name in saved["stale"]
        ):
            return saved
    raise StorageError(f"{work / INTENT} is damaged. Delete {work}, and run the command again.")
