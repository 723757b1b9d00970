"""S3's uploads in parts, driven by hand: s3fs commits a partial object when a write fails."""

import json
import os
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from shardtool._core.errors import StorageError
from shardtool._core.storage.backend import REQUESTS_AT_ONCE, Sink
from shardtool._core.storage.remote import Missing

if TYPE_CHECKING:
    from shardtool._core.storage.s3 import S3

LEAST_PART = 8 * 2**20
MAX_PARTS = 10_000
COPY_PART = 64 * 2**20
MARKER = ".uploading"
_LARGEST_PART = 5 * 2**30


def part_size(number: int, expected_size: int) -> int:
    """Equal parts up to twice the expected size, as some stores demand; growing ones after."""
    half = MAX_PARTS // 2
    size = max(LEAST_PART, -(-2 * expected_size // half))
    return min(size << max(0, -(-(number - half) // 400)), _LARGEST_PART)


class _InParts:
    """An open upload. A marker file holds its id, since few policies allow a listing of uploads."""

    def __init__(self, s3: "S3", path: str, marker: str) -> None:
        self._s3, self._path, self._marker = s3, path, marker + MARKER
        self._id = s3.call("write", path, "create_multipart_upload")["UploadId"]
        self._saved = json.dumps([path, self._id]).encode()
        try:
            s3.call("write", self._marker, "put_object", Body=self._saved)
        except BaseException:
            self.abort()
            raise

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._s3.call("write", self._path, method, UploadId=self._id, **arguments)

    def send(self, number: int, body: bytearray) -> str:
        return self._call("upload_part", PartNumber=number, Body=body)["ETag"]

    def copy(self, number: int, source: dict[str, str], start: int, stop: int) -> str:
        span = f"bytes={start}-{stop - 1}"
        done = self._call(
            "upload_part_copy", PartNumber=number, CopySource=source, CopySourceRange=span
        )
        return done["CopyPartResult"]["ETag"]

    def complete(self, parts: list[Future], size: int) -> None:
        tags = [{"PartNumber": n, "ETag": part.result()} for n, part in enumerate(parts, 1)]
        try:
            self._call("complete_multipart_upload", MultipartUpload={"Parts": tags})
        except Missing:  # This is a retry, and the first attempt succeeded unheard.
            found = self._s3.stat(self._path)
            if found is None or found.size != size:
                raise
        self._s3.call("remove", self._marker, "delete_object")

    def abort(self) -> None:
        """Never raises. If it fails, the marker stays for the next run."""
        with suppress(StorageError):
            abort_marked(self._s3, self._saved)
            self._s3.call("remove", self._marker, "delete_object")


def abort_marked(s3: "S3", marker: bytes) -> None:
    """Abort the upload that a marker names. A file that only looks like a marker names none."""
    try:
        path, upload = json.loads(marker)
    except (ValueError, TypeError):
        return
    with suppress(Missing):
        s3.call("abort", path, "abort_multipart_upload", UploadId=upload)


@cache
def _copiers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS_AT_ONCE)


def copy(s3: "S3", source: str, target: str, size: int) -> None:
    """A large object goes in parts side by side, each of which is retried on its own."""
    bucket, key, _ = s3.fs.split_path(source)
    origin, step = {"Bucket": bucket, "Key": key}, max(COPY_PART, -(-size // MAX_PARTS))
    if size <= step:
        s3.call("write", target, "copy_object", CopySource=origin)
        return
    upload, parts = _InParts(s3, target, f"{source}-{uuid.uuid4().hex}"), []
    try:
        for number, start in enumerate(range(0, size, step), 1):
            span = start, min(size, start + step)
            parts.append(_copiers(os.getpid()).submit(upload.copy, number, origin, *span))
        upload.complete(parts, size)
    except BaseException:
        for part in parts:
            part.cancel()
        upload.abort()
        raise


class Upload(Sink):
    """One object. A part goes up in the background while the next one fills."""

    def __init__(self, s3: "S3", path: str, expected_size: int) -> None:
        self._s3, self._path, self._expected_size = s3, path, expected_size
        self._pending = bytearray()
        self._size = 0
        self._upload: Future[_InParts] | None = None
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

    def _send(self) -> None:
        upload = self._upload or self._sender.submit(_InParts, self._s3, self._path, self._path)
        self._upload = upload
        if self._parts:
            self._parts[-1].result()
        body, self._pending, number = self._pending, bytearray(), len(self._parts) + 1
        self._size += len(body)
        self._parts.append(self._sender.submit(lambda: upload.result().send(number, body)))

    def keep(self) -> None:
        if self._upload is None:
            self._s3.call("write", self._path, "put_object", Body=self._pending)
            return
        self._send()
        self._sender.shutdown()
        self._upload.result().complete(self._parts, self._size)

    def drop(self) -> None:
        self._sender.shutdown(wait=False, cancel_futures=True)
        if self._upload is not None:
            with suppress(Exception):
                self._upload.result().abort()
