"""The output folder, and the commit protocol, which is the same on disk and on S3.

Shards are written under OUT/.shardtool, with names that no reader takes for data. The commit
records its intent, removes the old manifest, moves the shards in, deletes the old ones and moves
the new manifest in. Whoever finds an intent carries it out, so a rerun finishes from any point.
"""

import json
import os
import re
from contextlib import suppress
from typing import Self

from shardtool._core.errors import DataError, StorageError, UsageError
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import REQUESTS_AT_ONCE, Place
from shardtool._core.storage.disk import disk_errors
from shardtool._core.version import __version__
from shardtool._core.words import listed
from shardtool._dataset import lock
from shardtool._dataset.manifest import (
    MANIFEST,
    SHARD_NAME,
    SIDE_FILE_NAME,
    VOCABULARY_NAME,
    WORK_FOLDER,
    Manifest,
    read_manifest,
)
from shardtool._dataset.receipt import is_intact
from shardtool._dataset.shards import is_our_shard

COMMAND = "command"  # for `inspect`, which tells how to finish an unfinished dataset
_EMBEDDED = "embedded"
_INTENT = "intent"
_NEW_MANIFEST = "manifest"


class Output:
    def __init__(self, folder: Place, job: str, overwrite: bool) -> None:
        self.folder, self.job, self._overwrite = folder, job, overwrite
        self.work = folder / WORK_FOLDER
        # Another release may encode differently, and a dataset should not be a blend of two.
        self.staging = self.work / f"{job[:24]}-{__version__}"
        self.notices: list[str] = []
        self._has_begun = False
        self._threads = 1 if folder.is_local else REQUESTS_AT_ONCE

    def __enter__(self) -> Self:
        found = self.folder.stat()
        if found and not found.is_folder:
            raise UsageError(f"-o names a folder, and {self.folder} is a file.")
        self._is_new = found is None
        self._lock = lock.acquire(self.work)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: object) -> None:
        try:
            if error is None:
                self._clear_work()
            else:
                with suppress(StorageError):
                    self._tidy_after_failure(error)
        finally:
            self._lock.release()
        self.work.remove_if_empty()
        if error is not None and self._is_new and self.folder.is_local:
            self.folder.remove_if_empty()

    def _tidy_after_failure(self, error: BaseException) -> None:
        """Keep what a rerun can use. After bad data there will be no rerun of the same job."""
        if self._has_begun and _INTENT not in self.work.children():
            finished = any(name.endswith(".receipt") for name in self.staging.children())
            if isinstance(error, DataError) or not finished:
                self._clear_work()

    def _clear_work(self, keep: str = "") -> None:
        self._lock.check()
        for name, found in self.work.children().items():
            if name not in (lock.LOCK, keep):
                (self.work / name).remove_tree() if found.is_folder else (self.work / name).remove()

    def begin(self, command: list[str], must_look: bool = False) -> Manifest | None:
        """Returns the manifest if this very job is already done.

        A job that `must_look` at its rows to know that goes on, and asks `confirm` later.
        """
        self._carry_out_intent()
        old = self._old_manifest()
        if not must_look and self._is_done(old):
            return old
        self._may_replace = self._is_replaceable(old)
        if self._is_taken(old):
            raise self._taken()
        if any("-" in name and name != self.staging.name for name in self.work.children()):
            self.notices.append(
                "Inputs or options have changed since the unfinished job here; starting anew."
            )
        self._has_begun = True
        self._clear_work(keep=self.staging.name)
        self.staging.make_folder()
        (self.work / COMMAND).write(json.dumps(command).encode(), durable=False)
        return None

    def confirm(self, embedded: str) -> Manifest | None:
        """`embedded` stands for the files that the rows name, which count as inputs too."""
        old = self._old_manifest()
        if old and old.embedded != embedded and not self._overwrite:
            raise self._taken()
        if old and old.embedded == embedded and self._is_done(old):
            return old
        if (earlier := (self.staging / _EMBEDDED).read()) not in (None, embedded.encode()):
            self.staging.remove_tree()
            self.staging.make_folder()
        if earlier != embedded.encode():
            (self.staging / _EMBEDDED).write(embedded.encode())
        return None

    def _is_done(self, old: Manifest | None) -> bool:
        is_done = bool(old and old.job == self.job and self._is_whole(old))
        if is_done and self.folder.is_local:  # so that Make sees it as up to date
            with disk_errors("touch", (self.folder / MANIFEST).path):
                os.utime((self.folder / MANIFEST).path)
        return is_done

    def _taken(self) -> UsageError:
        return UsageError(
            f"{self.folder} already holds a dataset, made from other or since changed inputs "
            "or with other options. Use --overwrite to replace it."
        )

    def would_refuse(self) -> bool:
        """What `begin` would say, found without a lock or a write."""
        if self._overwrite:
            return False
        try:
            return _INTENT not in self.work.children() and self._is_taken(self._old_manifest())
        except UsageError:
            return True
        except StorageError:  # a plan needs no access to its output
            return False

    def _is_replaceable(self, old: Manifest | None) -> bool:
        return self._overwrite or bool(old and old.job == self.job)

    def _is_taken(self, old: Manifest | None) -> bool:
        return not self._is_replaceable(old) and bool(old or self._old_shards(None))

    def _old_manifest(self) -> Manifest | None:
        try:
            return read_manifest(self.folder)
        except DataError as error:
            if not self._overwrite:
                raise UsageError(f"{error} Use --overwrite to replace it.") from None
            return None

    def _is_whole(self, manifest: Manifest) -> bool:
        """By sizes, and by checksums for shards that were touched after the manifest."""
        children = self.folder.children()
        for shard in manifest.files:
            found = children.get(shard.path)
            is_untouched = found and found.modified <= children[MANIFEST].modified
            if not (is_untouched and found and found.size == shard.bytes) and not is_intact(
                self.folder / shard.path, found, shard.bytes, shard.sha256
            ):
                return False
        return True

    def _old_shards(self, old: Manifest | None) -> set[str]:
        """What the old manifest lists, and what carries our header. All else is not ours."""
        named, children = (
            {each.path for each in old.files} if old else set(),
            self.folder.children(),
        )
        return (
            named
            | set(filter(VOCABULARY_NAME.fullmatch, children))
            | {
                name
                for name, found in children.items()
                if name not in named
                and SHARD_NAME.fullmatch(name)
                and not found.is_folder
                and is_our_shard(self.folder / name, found)
            }
        )

    def commit(self, manifest: Manifest, staged: list[str]) -> None:
        """`staged` names the file in the staging folder for each of the manifest's files."""
        old_shards = self._old_shards(self._old_manifest())
        names = [each.path for each in manifest.files]
        in_the_way = sorted(set(names) & self.folder.children().keys() - old_shards)
        if in_the_way and not self._may_replace:
            raise UsageError(
                f"{self.folder} already has {listed(in_the_way)}. Use --overwrite to replace them."
            )
        found = self.staging.children()
        for shard, name in zip(manifest.files, staged, strict=True):
            if name not in found or found[name].size != shard.bytes:
                raise StorageError(f"A finished shard vanished from {self.staging}. Run again.")
        intent = {
            "from": self.staging.name,
            "staged": staged,
            "stale": sorted(old_shards - set(names)),
        }
        (self.staging / _NEW_MANIFEST).write(manifest.to_bytes())
        (self.staging / _INTENT).write(json.dumps(intent).encode())
        self.staging.sync_folder()
        self._lock.check()
        (self.staging / _INTENT).move_to(self.work / _INTENT)
        self.work.sync_folder()
        self._carry_out_intent()

    def _carry_out_intent(self) -> None:
        data = (self.work / _INTENT).read()
        if data is None:
            return
        intent = _checked(data, self.work)
        staging = self.work / intent["from"]
        # With the new manifest gone from there, the commit had come to its end.
        if (data := (staging / _NEW_MANIFEST).read()) is not None:
            manifest = Manifest.from_bytes(data, str(staging / _NEW_MANIFEST))
            self._publish(manifest, staging, intent["staged"], intent["stale"])
        (self.work / _INTENT).remove()

    def _publish(
        self, manifest: Manifest, staging: Place, staged: list[str], stale: list[str]
    ) -> None:
        waiting, present = staging.children(), self.folder.children()
        moves, is_whole = [], True
        for name, shard in zip(staged, manifest.files, strict=True):
            target = self.folder / shard.path
            if name in waiting:
                moves.append((staging / name, target))
            else:
                is_whole &= is_intact(target, present.get(shard.path), shard.bytes, shard.sha256)
        self._lock.check()
        (self.folder / MANIFEST).remove()
        self.folder.sync_folder()
        list(ordered_map(lambda move: move[0].move_to(move[1]), moves, self._threads))
        if not is_whole:  # somebody deleted a part of it, so it must be made again
            stale = stale + [each.path for each in manifest.files]
        self._lock.check()
        list(ordered_map(Place.remove, [self.folder / name for name in stale], self._threads))
        self.folder.sync_folder()
        if is_whole:
            self._lock.check()
            (staging / _NEW_MANIFEST).move_to(self.folder / MANIFEST)
            self.folder.sync_folder()


def _checked(data: bytes, work: Place) -> dict:
    """Files get moved and deleted by these names, so none may point elsewhere."""
    with suppress(ValueError, KeyError, TypeError):
        intent = json.loads(data)
        inner = all(re.fullmatch(r"\w[\w.+-]*", n) for n in (intent["from"], *intent["staged"]))
        if inner and all(
            SHARD_NAME.fullmatch(n) or SIDE_FILE_NAME.fullmatch(n) for n in intent["stale"]
        ):
            return intent
    raise StorageError(f"{work / _INTENT} is damaged. Delete {work}, and use --overwrite.")
