"""S3, with no more rights than a usual policy gives: Get, Put, Delete, List and Abort."""

import base64
import hashlib
import io
import logging
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO
from urllib.parse import unquote

import fsspec.asyn

from shardtool._core.errors import DataError, StorageError, import_extra
from shardtool._core.memory import DOWNLOAD_PART
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import s3_uploads
from shardtool._core.storage.backend import REQUESTS_AT_ONCE, Sink, Stat
from shardtool._core.storage.downloads import Download
from shardtool._core.storage.remote import Denied, Missing, Remote
from shardtool._core.storage.secrets import S3_VERSION

_PASSING_CODES = {
    "RequestTimeout", "SlowDown", "Throttling", "ConditionalRequestConflict", "OperationAborted",
    # With these, the bytes were damaged on their way.
    "BadDigest", "IncompleteBody", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch",
}  # fmt: skip
_PASSING_ERRORS = {
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "FSTimeoutError",
    "FlexibleChecksumError",
}


def _service_error(error: BaseException) -> tuple[str, int]:
    """The code and HTTP status behind one of s3fs's translated errors."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None) or {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return response.get("Error", {}).get("Code", ""), status


class S3(Remote):
    has_content_stamps = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        import_extra("s3fs", "s3", "An s3:// URL")
        logging.getLogger("s3fs").addHandler(logging.NullHandler())
        config = {
            "retries": {"total_max_attempts": 1},  # Remote.attempt retries, within a deadline
            "connect_timeout": 5,
            "read_timeout": 15,
            # Threads in the background need connections too.
            "max_pool_connections": 2 * REQUESTS_AT_ONCE,
            # Some stores reject the newer default checksums.
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
            # Each body has its MD5 in a signed header, so a second hash would only cost time.
            "s3": {"payload_signing_enabled": False},
            **options.get("config_kwargs", {}),
        }
        ours = {"use_listings_cache": False, "skip_instance_cache": True, "config_kwargs": config}
        super().__init__(url, {**options, **ours})
        self.fs.retries = 1

    def _address(self, path: str) -> dict[str, str]:
        """s3fs drops the version, unless it may also list versions, which few policies allow."""
        path, _, version = path.partition(S3_VERSION)
        bucket, key, _ = self.fs.split_path(path)
        address = {"Bucket": bucket, "Key": key, **self.fs.req_kw}
        return address | {"VersionId": unquote(version)} if version else address

    def call(self, verb: str, path: str, method: str, **arguments: Any) -> Any:
        arguments |= self._address(path)
        if "Prefix" in arguments:
            del arguments["Key"]
        if "Body" in arguments:  # A bucket with Object Lock takes no write without a checksum.
            digest = hashlib.md5(arguments["Body"], usedforsecurity=False).digest()
            arguments["ContentMD5"] = base64.b64encode(digest).decode()
        return self.attempt(verb, path, lambda: self.fs.call_s3(method, **arguments))

    def is_passing(self, error: Exception) -> bool:
        code, status = _service_error(error)
        if code or status:
            return code in _PASSING_CODES or status in (408, 429, 500, 502, 503, 504)
        kinds = {kind.__name__ for kind in type(error).__mro__}
        return bool(kinds & _PASSING_ERRORS) or super().is_passing(error)

    def is_missing(self, error: Exception) -> bool:
        return super().is_missing(error) and _service_error(error)[0] != "NoSuchBucket"

    def is_denied(self, error: Exception) -> bool:
        return _service_error(error)[1] == 403 or super().is_denied(error)

    def explain(self, error: Exception) -> str:
        code = _service_error(error)[0]
        keys = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or --storage-option."
        if code == "NoSuchBucket":
            return "the bucket does not exist."
        if self.is_denied(error):
            return f"access denied ({code or error}): wrong credentials or no permission. {keys}"
        if type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError"):
            return f"no credentials found. {keys} For a public bucket, use anon=true there."
        if self.is_passing(error):
            return (
                f"the server kept failing or cannot be reached ({error}). "
                "Run the same command again to resume."
            )
        return super().explain(error)

    def _listed(self, path: str, prefix: str, **arguments: Any) -> Iterator[tuple[str, Stat]]:
        """By key. s3fs would also ask about the folder above, which a policy may not allow."""
        while True:
            page = self.call("list", path, "list_objects_v2", Prefix=prefix, **arguments)
            yield from ((each["Prefix"], Stat(True)) for each in page.get("CommonPrefixes", ()))
            for each in page.get("Contents", ()):
                yield each["Key"], Stat(False, each["Size"], each.get("ETag", "").strip('"'))
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def _below(self, path: str, start: str = "", **arguments: Any) -> Iterator[tuple[str, Stat]]:
        prefix = posixpath.join(self.fs.split_path(path)[1], "")
        listed = self._listed(path, prefix + start, **arguments)
        return ((key.removeprefix(prefix), found) for key, found in listed)

    def entries(self, path: str) -> Iterator[tuple[str, Stat]]:
        return self.entries_like(path, "*")

    def entries_like(self, path: str, pattern: str) -> Iterator[tuple[str, Stat]]:
        start = pattern[: self.wildcard_in(pattern)].rstrip(".")  # MinIO refuses a lone dot.
        listed = self._below(path, start, Delimiter="/")
        named = ((name.rstrip("/"), found) for name, found in listed)
        return (entry for entry in named if entry[0])  # A console marks a folder with an object.

    def descendants(self, path: str, with_hidden: bool) -> Iterator[tuple[str, Stat]]:
        """In one listing, from whose keys the folders follow."""
        folders = set[str]()
        for key, found in self._below(path):
            folders.update(key[:at] for at, mark in enumerate(key) if mark == "/")
            if key and not key.endswith("/"):
                yield key, found
        yield from ((folder, Stat(is_folder=True)) for folder in sorted(folders))

    def children(self, path: str) -> dict[str, Stat]:
        return dict(self.entries(path))

    def stat(self, path: str) -> Stat | None:
        """Under a policy for one prefix, S3 denies where it would say that a key is missing."""
        key, denial = self.fs.split_path(path)[1], None
        try:
            if key:
                found = self.call("read", path, "head_object")
                return Stat(False, found["ContentLength"], found.get("ETag", "").strip('"'))
        except (Missing, Denied) as error:
            if S3_VERSION in path:  # It can be neither a folder nor a pattern.
                raise
            denial = error if isinstance(error, Denied) else None
        if next(self._below(path, MaxKeys=1), None) or not key:
            return Stat(is_folder=True)
        if denial and self._is_listed(path, key):
            raise denial
        return None

    def _is_listed(self, path: str, key: str) -> bool:
        with suppress(Denied):
            return next(self._listed(path, key, MaxKeys=1), ("",))[0] == key
        return False

    def _get(self, path: str, **arguments: Any) -> tuple[bytes, str]:
        """The answer has the stamp too."""
        arguments |= self._address(path)

        async def get() -> tuple[bytes, str]:
            answer = await self.fs._call_s3("get_object", **arguments)
            async with answer["Body"] as body:
                return await body.read(), answer.get("ETag", "").strip('"')

        return self.attempt("read", path, lambda: fsspec.asyn.sync(self.fs.loop, get))

    def open(self, path: str) -> BinaryIO:
        if (found := self.stat(path)) is None:
            raise Missing(f"Cannot read {self.show(path)}: no such file.")
        return io.BufferedReader(Download(self, path, found, None, DOWNLOAD_PART, 1))

    def read(self, path: str) -> bytes | None:
        try:
            return self._get(path)[0]
        except Missing:
            return None
        except Denied:
            if self.stat(path):
                raise
            return None

    def read_whole(self, path: str, size: int) -> tuple[bytes, str]:
        return self._get(path)

    def read_range(self, path: str, start: int, stop: int, stamp: str = "") -> bytes:
        if stop <= start:
            return b""
        data, found = self._get(path, Range=f"bytes={start}-{stop - 1}")
        if stamp and found != stamp:
            raise DataError(f"{self.show(path)} has changed since it was opened.")
        return data

    def create(self, path: str, durable: bool, expected_size: int) -> Sink:
        return s3_uploads.Upload(self, path, expected_size)

    def create_new(self, path: str, data: bytes) -> None:
        try:
            self.call("write", path, "put_object", Body=data, IfNoneMatch="*")
        except StorageError as error:
            if "NotImplemented" in str(error) or "not implemented" in str(error):
                if self.stat(path) is None:
                    self.call("write", path, "put_object", Body=data)
            elif self.read(path) is None:
                raise

    def move(self, source: str, target: str, size: int) -> None:
        try:
            s3_uploads.copy(self, source, target, size)
        except Missing:  # Ray runs a task again if its node dies
            if (found := self.stat(target)) is None or found.size != size:
                raise
        self.remove(source)

    def remove(self, path: str) -> None:
        if path.endswith(s3_uploads.MARKER):
            s3_uploads.abort_marked(self, self.read(path) or b"")
        with suppress(Missing):
            self.call("remove", path, "delete_object")

    def remove_tree(self, path: str) -> None:
        paths = [f"{path}/{name}" for name, _ in self._below(path)]
        for _ in ordered_map(self.remove, paths, min(len(paths), REQUESTS_AT_ONCE)):
            pass

    def remove_if_empty(self, path: str) -> None:
        """s3fs would take a bucket for a folder, and delete it."""

    def make_folder(self, path: str) -> None:
        """S3 has no folders, and a missing bucket is an error, not ours to create."""
