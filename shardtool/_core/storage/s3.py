"""S3, where uploads are driven by hand: s3fs commits a partial object when a write fails."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import fsspec.asyn

from shardtool._core.errors import StorageError, import_extra
from shardtool._core.storage.backend import REQUESTS_AT_ONCE, Sink
from shardtool._core.storage.remote import Missing, Remote

LEAST_PART = 8 * 2**20
MAX_PARTS = 10_000
_LARGEST_PART = 5 * 2**30
_UPLOADING = ".uploading"
_PASSING_CODES = {"RequestTimeout", "SlowDown", "Throttling", "ConditionalRequestConflict"}
_PASSING_ERRORS = {"ConnectionError", "HTTPClientError", "IncompleteReadError", "FSTimeoutError"}


def part_size(number: int, expected_size: int) -> int:
    """Equal parts up to twice the expected size, as some stores demand; growing ones after."""
    half = MAX_PARTS // 2
    size = max(LEAST_PART, -(-2 * expected_size // half))
    return min(size << max(0, -(-(number - half) // 400)), _LARGEST_PART)


def _service_error(error: BaseException) -> tuple[str, int]:
    """The code and HTTP status behind one of s3fs's translated errors."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None) or {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return response.get("Error", {}).get("Code", ""), status


class S3(Remote):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._s3fs = import_extra("s3fs", "s3", "An s3:// URL")
        logging.getLogger("s3fs").addHandler(logging.NullHandler())
        config = {
            "retries": {"total_max_attempts": 1},  # Remote.attempt retries, within a deadline
            "connect_timeout": 5,
            "read_timeout": 15,
            "max_pool_connections": REQUESTS_AT_ONCE + 1,  # the lease needs one too
            # Some stores reject the newer default checksums.
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
            **options.get("config_kwargs", {}),
        }
        ours = {"use_listings_cache": False, "skip_instance_cache": True, "config_kwargs": config}
        super().__init__(url, {**options, **ours})
        self.fs.retries = 1

    def call(self, verb: str, path: str, method: str, **arguments: Any) -> Any:
        bucket, key, _ = self.fs.split_path(path)
        arguments = {"Bucket": bucket, **arguments}
        if "Prefix" not in arguments:
            arguments["Key"] = key
        return self.attempt(verb, path, lambda: self.fs.call_s3(method, **arguments))

    def is_passing(self, error: Exception) -> bool:
        code, status = _service_error(error)
        if code or status:
            return code in _PASSING_CODES or status in (429, 500, 502, 503, 504)
        kinds = {kind.__name__ for kind in type(error).__mro__}
        return bool(kinds & _PASSING_ERRORS) or super().is_passing(error)

    def is_missing(self, error: Exception) -> bool:
        return super().is_missing(error) and _service_error(error)[0] != "NoSuchBucket"

    def explain(self, error: Exception) -> str:
        code, status = _service_error(error)
        keys = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or --storage-option."
        if code == "NoSuchBucket":
            return "the bucket does not exist."
        if status == 403 or isinstance(error, PermissionError):
            return f"access denied ({code or error}): wrong credentials or no permission. {keys}"
        if type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError"):
            return f"no credentials found. {keys} For a public bucket, use anon=true there."
        if self.is_passing(error):
            return (
                f"the server kept failing or cannot be reached ({error}). "
                "Run the same command again to resume."
            )
        return super().explain(error)

    def read_whole(self, path: str, size: int) -> tuple[bytes, str]:
        """In one request, as the answer has the stamp."""
        bucket, key, _ = self.fs.split_path(path)

        async def get() -> tuple[bytes, str]:
            answer = await self.fs._call_s3("get_object", Bucket=bucket, Key=key, **self.fs.req_kw)
            async with answer["Body"] as body:
                return await body.read(), answer["ETag"].strip('"')

        return self.attempt("read", path, lambda: fsspec.asyn.sync(self.fs.loop, get))

    def create(self, path: str, durable: bool, expected_size: int) -> Sink:
        return _Upload(self, path, expected_size)

    def create_new(self, path: str, data: bytes) -> None:
        try:
            self.call("write", path, "put_object", Body=data, IfNoneMatch="*")
        except StorageError as error:
            if "NotImplemented" in str(error) or "not implemented" in str(error):
                super().create_new(path, data)
            elif self.read(path) is None:
                raise

    def copy(self, source: str, target: str) -> None:
        found = self.stat(source)
        super().copy(source, target)
        # s3fs copies a large object in parts, and a killed or retried copy leaves its upload open.
        if found and found.size > self._s3fs.core.MANAGED_COPY_THRESHOLD:
            self._abort_uploads(target)

    def remove(self, path: str) -> None:
        if path.endswith(_UPLOADING):
            self._abort_uploads(path.removesuffix(_UPLOADING))
        super().remove(path)

    def _abort_uploads(self, path: str) -> None:
        key = self.fs.split_path(path)[1]
        for upload in self.call("list", path, "list_multipart_uploads", Prefix=key).get(
            "Uploads", []
        ):
            if upload["Key"] == key:
                with suppress(Missing):
                    self.call("abort", path, "abort_multipart_upload", UploadId=upload["UploadId"])

    def remove_tree(self, path: str) -> None:
        for name in self.attempt("list", path, lambda: self.fs.find(path)):
            self.remove(name)

    def remove_if_empty(self, path: str) -> None:
        """s3fs would take a bucket for a folder, and delete it."""

    def make_folder(self, path: str) -> None:
        """S3 has no folders, and a missing bucket is an error, not ours to create."""


class _Upload(Sink):
    """One object. A part goes up in the background while the next one fills."""

    def __init__(self, s3: S3, path: str, expected_size: int) -> None:
        self._s3, self._path, self._expected_size = s3, path, expected_size
        self._pending = bytearray()
        self._size = 0
        self._upload_id: str | None = None
        self._parts: list[Future] = []
        self._sender = ThreadPoolExecutor(1)

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        while view:
            room = part_size(len(self._parts) + 1, self._expected_size) - len(self._pending)
            if room == 0:
                self._send()
            self._pending += view[:room]
            view = view[room:]

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._s3.call("write", self._path, method, **arguments)

    def _send(self) -> None:
        if self._upload_id is None:
            # MinIO lists open uploads by exact key only, so a marker tells clean-up the key.
            self._s3.call("write", self._path + _UPLOADING, "put_object", Body=b"")
            self._upload_id = self._call("create_multipart_upload")["UploadId"]
        if self._parts:
            self._parts[-1].result()
        body, self._pending = self._pending, bytearray()
        self._size += len(body)
        self._parts.append(self._sender.submit(self._send_part, len(self._parts) + 1, body))

    def _send_part(self, number: int, body: bytearray) -> dict[str, Any]:
        sent = self._call("upload_part", UploadId=self._upload_id, PartNumber=number, Body=body)
        return {"PartNumber": number, "ETag": sent["ETag"]}

    def keep(self) -> None:
        if self._upload_id is None:
            self._call("put_object", Body=bytes(self._pending))
            return
        self._send()
        parts = {"Parts": [part.result() for part in self._parts]}
        self._sender.shutdown()
        try:
            self._call("complete_multipart_upload", UploadId=self._upload_id, MultipartUpload=parts)
        except Missing:  # a retry, after the first attempt had succeeded unheard
            found = self._s3.stat(self._path)
            if found is None or found.size != self._size:
                raise
        self._s3.remove(self._path + _UPLOADING)

    def drop(self) -> None:
        self._sender.shutdown(wait=False, cancel_futures=True)
        if self._upload_id is not None:
            with suppress(StorageError):
                self._s3.remove(self._path + _UPLOADING)
