"""The output folder: what it holds already, and whether this job may write to it.

Shards are written under OUT/.shardtool, with names that no reader takes for data. The commit in
intent.py moves them into place, in the same way on disk and on S3.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from shardtool._core.errors import DataError, StorageError, UsageError
from shardtool._core.storage import Place, Stat
from shardtool._core.storage.disk import disk_errors
from shardtool._core.version import __version__
from shardtool._core.words import listed
from shardtool._dataset import lock
from shardtool._dataset.file_names import (
    MANIFEST,
    SIDE_TABLE_NAME,
    WORK_FOLDER,
    is_of_update,
    is_shard_path,
)
from shardtool._dataset.hive import with_partitions
from shardtool._dataset.intent import INTENT, Intent, Mover, move_all, remove_files
from shardtool._dataset.manifest import Manifest, Shard, SideFile, read_manifest
from shardtool._dataset.receipt import is_intact
from shardtool._dataset.shards import is_our_shard

COMMAND = "command"  # `inspect` reads this file, to tell how to finish an unfinished dataset.
RESULTS = "results"  # Costly steps keep their work here, for any job, until one is finished.
_EMBEDDED = "embedded"


class Output:
    job: str  # This is the job's identity, which `begin` sets.

    def __init__(self, folder: Place, overwrite: bool, tell: Callable[[str], None]) -> None:
        self.folder, self._overwrite, self._tell = folder, overwrite, tell
        self.work = folder / WORK_FOLDER
        self._has_begun = False
        self._base: Manifest | None = None  # This job appends to it, or rewrites a part of it.

    @property
    def staging(self) -> Place:
        # Another release may encode differently, and a dataset should not be a blend of two.
        return self.work / f"{self.job[:24]}-{__version__}"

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
        if self._has_begun and INTENT not in self.work.children():
            finished = any(name.endswith(".receipt") for name in self.staging.children())
            if isinstance(error, DataError) or not finished:
                self._clear_work(RESULTS)

    def _clear_work(self, *kept: str) -> None:
        self._lock.check()
        for name, found in self.work.children().items():
            if name not in (lock.LOCK, *kept):
                (self.work / name).remove_tree() if found.is_folder else (self.work / name).remove()

    def finish_earlier_commit(self) -> None:
        if not (intent := Intent.found_in(self.folder)):
            return
        outcome = "It is finished now."
        if not intent.carry_out(self._lock):
            outcome = "Some of its files are gone, so it is undone."
        self._tell(f"An earlier {intent.action} here was cut off during its commit. {outcome}")
        intent.staging.remove_tree()

    def tell_of_earlier_commit(self) -> None:
        """For a dry run, which may change nothing."""
        with suppress(StorageError):  # A plan needs no access to its output.
            if intent := Intent.found_in(self.folder):
                self._tell(
                    f"An earlier {intent.action} here is being committed, or was cut off. A real "
                    "run would finish it first."
                )

    def base_for_update(self, is_dry: bool) -> Manifest | None:
        """The dataset that is here, unless it never had a row."""
        old = read_manifest(self.folder)
        if not old or not old.rows_written:
            self._overwrite = self._overwrite or old is not None
            return None
        children = with_partitions(self.folder)
        # Every update writes the files for other readers again, so those may be in any state.
        tables = [each for each in old.side_files if SIDE_TABLE_NAME.fullmatch(each.path)]
        if not self._is_whole([*old.shards, *tables], children):
            raise DataError(
                f"{self.folder} is damaged, so it cannot be changed. `shardtool verify` names "
                "the files."
            )
        self._base = old
        # These are left where somebody removed the work folder of a commit that was cut off.
        unlisted = self._old_files(old, children).difference(each.path for each in old.files)
        if (orphans := sorted(filter(is_shard_path, unlisted))) and not is_dry:
            remove_files(self.folder, orphans)
            self._tell(
                f"An earlier job here was cut off, and left {listed(orphans, 3)}. It is undone."
            )
        return old

    def begin(
        self, job: str, command: list[str], checks_rows_first: bool = False
    ) -> Manifest | None:
        """Returns the manifest if this very job is already done.

        A job that must check its rows to know that goes on, and asks `confirm` later.
        """
        self.job = job
        old = self._base or self._old_manifest()
        if not checks_rows_first and self._is_done(old):
            return old
        self._may_replace = self._is_replaceable(old)
        if self._is_taken(old):
            raise self._taken(old)
        self._has_begun = True
        self.discard_unfinished(self.staging.name)
        self.staging.make_folder()
        self._record(json.dumps(command).encode())
        return None

    def discard_unfinished(self, *kept: str) -> None:
        """Clear away what a job left that was cut off before its commit."""
        present = self.work.children().keys()
        left = present - {lock.LOCK, RESULTS, *kept}
        if any("-" in name for name in left):
            if self._base:
                self._tell(
                    "An earlier job here was cut off before it changed the dataset. It is undone."
                )
            elif RESULTS not in present:
                self._tell(
                    "Inputs or options have changed since the unfinished job here; starting anew."
                )
        if left:
            self._clear_work(RESULTS, *kept)

    def _record(self, command: bytes) -> None:
        """By a move, so that a store that cannot commit fails before any work."""
        (self.staging / COMMAND).write(command, durable=False)
        (self.staging / COMMAND).move_to(self.work / COMMAND, len(command))

    def confirm(self, embedded: str) -> Manifest | None:
        """`embedded` stands for the files that the rows name, which count as inputs too."""
        old = None if self._base else self._old_manifest()
        if old and old.embedded != embedded and not self._overwrite:
            raise self._taken(old)
        if old and old.embedded == embedded and self._is_done(old):
            return old
        if (earlier := (self.staging / _EMBEDDED).read()) not in (None, embedded.encode()):
            self.staging.remove_tree()
            self.staging.make_folder()
        if earlier != embedded.encode():
            (self.staging / _EMBEDDED).write(embedded.encode())
        return None

    def _is_done(self, old: Manifest | None) -> bool:
        if not old or old.job != self.job:
            return False
        if is_done := self._is_whole(old.files, with_partitions(self.folder)):
            self.touch()
        return is_done

    def touch(self) -> None:
        """So that Make sees the dataset as up to date."""
        if self.folder.is_local:
            with disk_errors("touch", (self.folder / MANIFEST).path):
                os.utime((self.folder / MANIFEST).path)

    def _taken(self, old: Manifest | None) -> UsageError:
        if old and old.job == self.job and not self._is_replaceable(old):
            return UsageError(
                f"{self.folder} is damaged, and making it again would bring back the rows that "
                "were deleted from it. Use --overwrite, and then delete them again."
            )
        if old and not old.recipe:
            return UsageError(
                f"{self.folder} already holds a dataset. {old.written_by} made it and kept no "
                "recipe, so even the same job needs --overwrite once to make it again. --append "
                "adds new inputs to it."
            )
        return UsageError(
            f"{self.folder} already holds a dataset, made from other or since changed inputs "
            "or with other options. Use --overwrite to replace it, or --append to add new inputs."
        )

    def would_refuse(self, job: str) -> bool:
        """What `begin` would say, found without a lock or a write."""
        self.job = job
        if self._overwrite:
            return False
        try:
            return INTENT not in self.work.children() and self._is_taken(self._old_manifest())
        except UsageError:
            return True
        except StorageError:  # A plan needs no access to its output.
            return False

    def _is_replaceable(self, old: Manifest | None) -> bool:
        """The same job may mend its dataset, unless that would bring deleted rows back."""
        if self._overwrite or not old or old.job != self.job:
            return self._overwrite
        return not old.deleted_rows or self._is_whole(old.files, with_partitions(self.folder))

    def _is_taken(self, old: Manifest | None) -> bool:
        return (
            not self._is_replaceable(old)
            and not self._base
            and bool(old or self._old_files(None, with_partitions(self.folder)))
        )

    def _old_manifest(self) -> Manifest | None:
        try:
            return read_manifest(self.folder)
        except DataError as error:
            if not self._overwrite:
                raise UsageError(f"{error} Use --overwrite to replace it.") from None
            return None

    def _is_whole(self, files: list[Shard | SideFile], children: dict[str, Stat]) -> bool:
        """By sizes, and by checksums for shards that were touched after the manifest."""
        for shard in files:
            found = children.get(shard.path)
            is_untouched = found and found.modified <= children[MANIFEST].modified
            if not (is_untouched and found and found.size == shard.bytes) and not is_intact(
                self.folder / shard.path, found, shard.bytes, shard.sha256
            ):
                return False
        return True

    def _old_files(self, old: Manifest | None, children: dict[str, Stat]) -> set[str]:
        """What the old manifest lists, and what carries our header. All else is not ours."""
        named = {each.path for each in old.files} if old else set()

        def is_ours(name: str) -> bool:
            if SIDE_TABLE_NAME.fullmatch(name):
                return True
            if self._base and not is_of_update(name, self._base.appends + 1):
                return False
            return (
                is_shard_path(name)
                and not children[name].is_folder
                and is_our_shard(self.folder / name, children[name])
            )

        return named.union(filter(is_ours, children.keys() - named))

    def commit(
        self, manifest: Manifest, staged: dict[str, str], action: str, move: Mover = move_all
    ) -> None:
        """`staged` has the name in the staging folder for each file that is not in place yet."""
        children = with_partitions(self.folder)
        old = self._base or (self._old_manifest() if MANIFEST in children else None)
        old_files = self._old_files(old, children)
        in_the_way = sorted(staged.keys() & children.keys() - old_files)
        if in_the_way and not self._may_replace:
            advice = "Move them away." if self._base else "Use --overwrite to replace them."
            raise UsageError(f"{self.folder} already has {listed(in_the_way)}. {advice}")
        names = [each.path for each in manifest.files]
        if len(set(names)) < len(names):
            raise UsageError("A split's name is that of another's appended shards. Rename it.")
        self._check_cases(manifest)
        stale, sources = sorted(old_files.difference(names)), [staged.get(n, "") for n in names]
        intent = Intent(self.folder, self.staging, manifest, sources, stale, action)
        found = self.staging.children()
        if any(name not in found or found[name].size != f.bytes for name, f in intent.arriving):
            raise StorageError(f"A finished shard vanished from {self.staging}. Run again.")
        intent.record(self._lock)
        intent.carry_out(self._lock, move)

    def _check_cases(self, manifest: Manifest) -> None:
        """On some disks, k=a and k=A are one folder."""
        first: dict[str, str] = {}
        for partition in {shard.partition for shard in manifest.shards}:
            twin = first.setdefault(partition.casefold(), partition)
            if twin != partition and (self.folder / WORK_FOLDER.upper()).stat():
                raise DataError(
                    f"This disk cannot tell the folders {twin} and {partition} apart. Bring the "
                    "values to one case, or choose another disk."
                )
