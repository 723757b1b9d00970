"""The commit itself. Its intent is recorded first, and whoever finds one carries it out.

To replace a dataset, it removes the old manifest, moves the files in, deletes the old ones and
moves the new manifest in. To append, it moves the files in and puts the new manifest over the old.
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
from shardtool._dataset.lock import Lock
from shardtool._dataset.manifest import (
    MANIFEST,
    SHARD_NAME,
    SIDE_FILE_NAME,
    WORK_FOLDER,
    Manifest,
    Shard,
    SideFile,
)
from shardtool._dataset.receipt import is_intact

INTENT = "intent"
_NEW_MANIFEST = "manifest"
Move = tuple[Place, Place, int]  # from, to, and the file's size
Mover = Callable[[list[Move]], object]


def _for_all(action: Callable[[Any], object], items: list[Any], folder: Place) -> None:
    threads = 1 if folder.is_local else min(len(items), REQUESTS_AT_ONCE)
    for _ in ordered_map(action, items, threads):
        pass


def move_all(moves: list[Move]) -> None:
    if moves:
        _for_all(lambda move: move[0].move_to(*move[1:]), moves, moves[0][0])


@frozen
class Intent:
    folder: Place
    staging: Place
    manifest: Manifest | None  # None once it has been moved in
    staged: list[str]  # for each of its files, the name in `staging`; empty for one that stays
    stale: list[str]

    @classmethod
    def found_in(cls, folder: Place) -> "Intent | None":
        work = folder / WORK_FOLDER
        if (data := (work / INTENT).read()) is None:
            return None
        saved = _checked(data, work)
        place = work / saved["from"] / _NEW_MANIFEST
        manifest = None if (data := place.read()) is None else Manifest.from_bytes(data, str(place))
        return cls(folder, place.parent, manifest, saved["staged"], saved["stale"])

    def record(self, lock: Lock) -> None:
        assert self.manifest
        work = self.staging.parent
        saved = {"from": self.staging.name, "staged": self.staged, "stale": self.stale}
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

    def carry_out(self, lock: Lock, move: Mover = move_all) -> None:
        if self.manifest is None or self._publish(self.manifest.appends > 0, lock, move):
            self._remove(self.stale)
        (self.staging.parent / INTENT).remove()

    def _publish(self, is_append: bool, lock: Lock, move: Mover) -> bool:
        """Whether stale files are left to remove."""
        folder, waiting = self.folder, self.staging.children()
        moves = [
            (self.staging / name, folder / file.path, file.bytes)
            for name, file in self.arriving
            if name in waiting
        ]
        moved = [file for name, file in self.arriving if name not in waiting]
        present = folder.children() if moved else {}
        is_whole = all(
            is_intact(folder / f.path, present.get(f.path), f.bytes, f.sha256) for f in moved
        )
        lock.check()
        if not is_append:
            (folder / MANIFEST).remove()
            folder.sync_folder()
        if is_whole:
            move(moves)
            lock.check()
        # If somebody deleted a part of it, it must be made again.
        lost = [] if is_whole else [file.path for _, file in self.arriving]
        self._remove(list(filter(SHARD_NAME.fullmatch, lost)) if is_append else lost + self.stale)
        folder.sync_folder()
        if is_whole:
            new = self.staging / _NEW_MANIFEST
            new.move_to(folder / MANIFEST, waiting[_NEW_MANIFEST].size)
            folder.sync_folder()
        return is_append and is_whole

    def _remove(self, names: Iterable[str]) -> None:
        _for_all(Place.remove, [self.folder / name for name in names], self.folder)


def files_being_appended(folder: Place) -> set[str]:
    intent = Intent.found_in(folder)
    is_append = intent and intent.manifest and intent.manifest.appends
    return {file.path for _, file in intent.arriving} if intent and is_append else set()


def _checked(data: bytes, work: Place) -> dict:
    """Files get moved and deleted by these names, so none may point elsewhere."""
    with suppress(ValueError, KeyError, TypeError):
        saved = json.loads(data)
        inner = [saved["from"], *filter(None, saved["staged"])]
        if all(re.fullmatch(r"\w[\w.+-]*", name) for name in inner) and all(
            SHARD_NAME.fullmatch(name) or SIDE_FILE_NAME.fullmatch(name) for name in saved["stale"]
        ):
            return saved
    raise StorageError(f"{work / INTENT} is damaged. Delete {work}, and run the command again.")
