"""Opening HDF5 files and finding their datasets, through links, without misreading any."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import h5py
import numpy as np
from h5py._objects import phil

from shardtool._core.errors import DataError, Malformed
from shardtool._core.words import MB
from shardtool._sources.files import InputFile

_DEEPEST = 64
_MOST_OBJECTS = 200_000


class Opened(h5py.File):
    def __init__(self, source: str | BinaryIO) -> None:
        # No chunk cache: each dataset would get its own, and reads here follow the chunks.
        super().__init__(source, "r", rdcc_nbytes=0)
        self._source = source

    def read_raw(self, dataset: h5py.Dataset, offset: int, size: int) -> bytes:
        """From the file that holds this dataset, which a link may have led to."""
        if isinstance(self._source, str):
            data = os.pread(dataset.file.id.get_vfd_handle(), size, offset)
        else:
            with phil:  # h5py seeks in the same file object.
                self._source.seek(offset)
                data = self._source.read(size)
        if len(data) < size:
            raise Malformed(f"{dataset.name} lies past its end")
        return data


@contextmanager
def opened(file: InputFile) -> Iterator[Opened]:
    with ExitStack() as stack:
        least = None if file.is_read_whole else MB // 4
        source = file.place.path if file.place.is_local else stack.enter_context(file.open(least))
        yield stack.enter_context(Opened(source))


def member(group: h5py.Group, path: str) -> h5py.HLObject:
    """As `group[path]`, which takes twice as long since it makes a File object for each dataset."""
    found = h5py.h5o.open(group.id, path.encode())
    if isinstance(found, h5py.h5d.DatasetID):
        return h5py.Dataset(found, readonly=True)
    return h5py.Group(found) if isinstance(found, h5py.h5g.GroupID) else h5py.Datatype(found)


def attribute(node: h5py.HLObject, name: str) -> str:
    """A text attribute, or "" for anything else."""
    # This is many times as fast as a `get` that fails.
    if not h5py.h5a.exists(node.id, name.encode()):
        return ""
    try:
        value = node.attrs[name]
    except (OSError, TypeError):
        return ""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return value if isinstance(value, str) else ""


def flag(node: h5py.HLObject, name: str, default: bool = False) -> bool:
    """A boolean attribute. PyTables may store it as a bit field that h5py cannot convert."""
    if name not in node.attrs:
        return default
    stored = node.attrs.get_id(name)
    value = np.zeros(stored.shape, f"V{stored.get_type().get_size()}")
    stored.read(value, mtype=stored.get_type())
    return any(value.tobytes())


def _is_internal(group: h5py.Group, name: str) -> bool:
    """PyTables' indexes, and MATLAB's heap."""
    is_index = name.startswith("_i_") and "PYTABLES_FORMAT_VERSION" in group.file.attrs
    return is_index or name in ("#refs#", "#subsystem#")


class Walk:
    """Gives the datasets under a group, with their relative paths, and gathers what else it meets.

    h5py's `visit` would skip links. An open dataset takes kilobytes, so none is kept.
    """

    def __init__(self, file: InputFile, top: h5py.Group) -> None:
        self._file, self._top = file, top
        self.frames: dict[str, h5py.Group] = {}  # These groups were written by pandas.
        self.broken: dict[str, str] = {}
        self.linked: list[str] = []  # Links lead to these files.
        self._objects = 0

    def __iter__(self) -> Iterator[tuple[str, h5py.Dataset]]:
        return self._visit(self._top, "", [])

    def _visit(
        self, group: h5py.Group, path: str, above: list[h5py.Group]
    ) -> Iterator[tuple[str, h5py.Dataset]]:
        if attribute(group, "pandas_type"):
            self.frames[path] = group
            return
        for name in group:
            self._objects += 1
            if self._objects > _MOST_OBJECTS or len(above) > _DEEPEST:
                raise DataError(
                    f"{self._file.name} has over {_MOST_OBJECTS:,} objects or {_DEEPEST} levels. "
                    "Choose a part with --hdf5-group, or many with a pattern such as 'data/*'."
                )
            if isinstance(name, bytes):
                self.broken[posixpath.join(path, name.decode("latin-1"))] = "its name is not UTF-8"
                continue
            if _is_internal(group, name):
                continue
            inner = posixpath.join(path, name)
            try:
                node = follow(self._file, group, name, self.linked)
            except LookupError as error:
                self.broken[inner] = str(error)
                continue
            if isinstance(node, h5py.Dataset):
                yield inner, node
            elif isinstance(node, h5py.Group) and node not in (*above, group):
                yield from self._visit(node, inner, [*above, group])


def follow(
    file: InputFile, group: h5py.Group, path: str, linked: list[str], hops: int = 0
) -> h5py.HLObject:
    """Raises LookupError, with the reason, for a link that cannot be followed.

    Other files on the way are added to `linked`.
    """
    node = group.file if path.startswith("/") else group
    for name in (part for part in path.split("/") if part not in ("", ".")):
        link = _link(node, name)
        if link is None or hops > _DEEPEST:
            raise LookupError(f"{path!r} does not exist")
        if isinstance(link, h5py.SoftLink):
            try:
                node = follow(file, node, link.path, linked, hops + 1)
            except LookupError as error:
                raise LookupError(f"its link is broken: {error}") from None
            continue
        if isinstance(link, h5py.ExternalLink):
            check_beside(file, f"it links to the file {link.filename!r}")
            linked += filter(None, [locate(link.filename, node)])
        try:
            node = member(node, name)
        except KeyError:
            if not isinstance(link, h5py.ExternalLink):
                raise OSError(f"the object {name!r} cannot be opened") from None
            raise LookupError(
                f"it links to {link.path!r} in {link.filename!r}, which is missing"
            ) from None
        if isinstance(link, h5py.ExternalLink):  # The link may have led on to a third file.
            linked.append(node.file.filename)
    return node


def _link(node: h5py.HLObject, name: str) -> object:
    if not isinstance(node, h5py.Group) or not node.id.links.exists(name.encode()):
        return None
    is_hard = node.id.links.get_info(name.encode()).type == h5py.h5l.TYPE_HARD
    return h5py.HardLink() if is_hard else node.get(name, getlink=True)


def locate(name: str, holder: h5py.HLObject) -> str | None:
    """A file that another names, sought as HDF5 does. One in the working folder stays relative."""
    near = os.path.basename(name) if os.path.isabs(name) else name
    beside = os.path.join(os.path.dirname(holder.file.filename), near)
    return next(filter(os.path.isfile, [name] * os.path.isabs(name) + [beside, near]), None)


def check_beside(file: InputFile, need: str) -> None:
    # Through a file object, h5py would look in this same file, and find the wrong data.
    if not file.place.is_local or file.is_copy:
        raise LookupError(f"{need}, which is read only from a local disk; copy both files there")


def filters(dataset: h5py.Dataset) -> dict[int, str]:
    """By number. h5py's `compression` says None for a plugin's."""
    if not dataset.chunks:
        return {}
    properties = dataset.id.get_create_plist()
    found = map(properties.get_filter, range(properties.get_nfilters()))
    return {
        each[0]: each[3].decode(errors="replace").split(" ")[0] or str(each[0]) for each in found
    }


def load_filters(dataset: h5py.Dataset) -> None:
    """Raises LookupError for a filter that no plugin provides."""
    for number, name in filters(dataset).items():
        if not h5py.h5z.filter_avail(number):
            import hdf5plugin  # noqa: F401 - importing it registers its filters
        if not h5py.h5z.filter_avail(number):
            raise LookupError(
                f"it is compressed with {name} (filter {number}), which is not available; "
                "repack the file with gzip, using ptrepack or h5repack"
            )
