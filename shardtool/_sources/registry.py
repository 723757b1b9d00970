"""The input formats. A new one is a module beside this file, and a line in the table.

Its module has `scan`. It also has `settle` if its types depend on all files, and `other_files` if
its files can refer to others. Modules are imported when they are used, as `--help` reads this one.
"""

import importlib
import posixpath
import re
from collections.abc import Callable
from types import ModuleType

from shardtool._core.classes import frozen
from shardtool._sources.compression import SUFFIXES

HEAD = 16384 + 8  # So many first bytes tell any format, since HDF5's mark may stand at 16384.


def _starts(pattern: bytes) -> Callable[[bytes], object]:
    return re.compile(pattern, re.DOTALL).match


def _asking(module: str, function: str) -> Callable[[bytes], object]:
    """For a start that only a checksum tells. Both such formats have zeros, which text lacks."""

    def starts(head: bytes) -> object:
        return b"\0" in head and getattr(importlib.import_module(module), function)(head)

    return starts


@frozen
class InputFormat:
    label: str
    module: str
    extensions: str
    starts: Callable[[bytes], object] | None = None  # This finds a mark that no other format has.
    # This finds a weaker sign, for a file whose name says nothing.
    text_starts: Callable[[bytes], object] | None = None
    in_place: bool = False  # If so, it is read by seeking, and cannot be compressed or a stream.
    seeks: bool = False  # If so, it seeks where it can, and is unpacked to scratch where it cannot.
    refers: bool = False  # If so, its files may refer to others.

    @property
    def reader(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.module}")


def _starts_arrays(head: bytes) -> bool:
    """One array, or a zip archive whose first member is one."""
    name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return head.startswith(b"\x93NUMPY") or (head.startswith(b"PK\3\4") and name.endswith(b".npy"))


_ARROW = _starts(rb"ARROW1\0\0|\xff{4}...\0[\x04-\x40]\0\0\0")
_PARQUET = _starts(rb"PAR[1E][\x00-\x08\x0e-\x1f]")
_HDF5 = _starts(rb"(|.{512}|.{1024}|.{2048}|.{4096}|.{8192}|.{16384})\x89HDF\r\n\x1a\n")
_JSON = _starts(rb'(\xef\xbb\xbf)?\s*\[?\s*\{\s*["}]')
_RECORD = _asking("shardtool._formats.tfrecord.framing", "starts_a_record")
_TAR = _asking("shardtool._formats.webdataset.tar", "starts_an_archive")

INPUT_FORMATS = {
    "csv": InputFormat("CSV", "csv", "csv tsv tab psv"),
    "parquet": InputFormat("Parquet", "parquet", "parquet parq pq", _PARQUET, in_place=True),
    "hdf5": InputFormat(
        "HDF5", "hdf5", "h5 hdf5 hdf he5 h5ad nc nc4 mat", _HDF5, in_place=True, refers=True
    ),
    "jsonl": InputFormat("JSON lines", "jsonl", "jsonl ndjson json", text_starts=_JSON),
    "text": InputFormat("text", "lines", "txt text log"),
    "tfrecord": InputFormat("TFRecord", "tfrecord", "tfrecord tfrecords tfrec", _RECORD),
    "webdataset": InputFormat("WebDataset", "webdataset", "tar tgz", _TAR),
    "numpy": InputFormat("NumPy", "npy", "npy npz", _starts_arrays, seeks=True),
    "arrow": InputFormat("Arrow", "arrow", "arrow arrows feather ipc", _ARROW),
    "files": InputFormat("a folder of files", "media", "", in_place=True),
}


def format_by_name(name: str) -> str | None:
    stem, extension = posixpath.splitext(name.lower())
    if extension in SUFFIXES:
        extension = posixpath.splitext(stem)[1]
    bare = extension[1:].partition("-")[0]  # The ending may go on, as in .tfrecord-00000-of-00008.
    return next(
        (key for key, each in INPUT_FORMATS.items() if bare in each.extensions.split()), None
    )


def format_by_content(head: bytes) -> str | None:
    return next(
        (key for key, each in INPUT_FORMATS.items() if each.starts and each.starts(head)), None
    )


def format_of_text(head: bytes) -> str:
    signs = ((key, each.text_starts) for key, each in INPUT_FORMATS.items())
    return next((key for key, starts in signs if starts and starts(head)), "csv")
