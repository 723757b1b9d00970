"""Tar: members for many rows at a time, and a reader that notices a cut.

Python's tarfile ends in silence where a file is cut at a header, and reads an extended header of
any claimed size into memory.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from shardtool._core.errors import Malformed
from shardtool._core.memory import HEAVY_ROW
from shardtool._core.runtime.context import Context
from shardtool._formats.header import MAX_HEADER
from shardtool._formats.stream import may_read, read_exactly, skip
from shardtool._kernel import native

BLOCK = 512
NAME_BYTES = 100
END = bytes(2 * BLOCK)

FILES, FOLDER, HARD_LINK, SYMBOLIC_LINK = b"0\x007", b"5", b"1", b"2"
_EXTENDED, _GLOBAL, _LONG_NAME, _LONG_LINK = b"x", b"g", b"L", b"K"
_USUAL_RECORD = 20 * BLOCK  # Writers pad an archive to a multiple of this.
_MOST_PADDING = _USUAL_RECORD + len(END) - BLOCK

# Called with a reason to think that members are lost. Reading goes on if it returns.
Doubt = Callable[[str], None]
# A member's name, kind and size, the offset of its content, and the target of a link.
Entry = tuple[bytes, bytes, int, int, bytes]


class Member(NamedTuple):
    """One member of each row. A null among the contents makes none."""

    names: pa.Array
    contents: pa.Array
    suffix: bytes = b""  # Every name ends with this.
    prefix: bytes = b""  # Every content starts with this.


def pack(members: list[Member], kind: bytes = b"0") -> memoryview:
    columns = [column for member in members for column in (member.names, member.contents)]
    labels = tuple(label for member in members for label in (member.suffix, member.prefix))
    return native.tar_encode(pa.record_batch(columns, [""] * len(columns)), labels, kind[0])


def global_header(comment: bytes) -> memoryview:
    record = b" comment=" + comment + b"\n"
    # The size counts its own digits.
    size = len(record) + len(str(len(record) + len(str(len(record)))))
    content = pa.array([b"%d%s" % (size, record)])
    return pack([Member(pa.array([b"pax_global_header"]), content)], _GLOBAL)


def global_comment(stream: BinaryIO) -> bytes:
    header = stream.read(BLOCK)
    if header[156:157] != _GLOBAL:
        return b""
    return _pax_fields(_extension(stream, _size(header))).get(b"comment", b"")


def starts_an_archive(head: bytes) -> bool:
    return len(head) >= BLOCK and _has_checksum(head[:BLOCK])


def _has_checksum(header: bytes) -> bool:
    stated = header[148:156].strip(b" \0")
    # The low half of Adler-32 is one plus the sum of the bytes, modulo 65521.
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + 8 * ord(" ")
    return stated.isdigit() and max(stated) < ord("8") and (int(stated, 8) - total) % 65521 == 0


def _size(header: bytes) -> int:
    field = header[124:136]
    return (
        int.from_bytes(field[1:]) if field[0] & 0x80 else abs(int(field.strip(b" \0") or b"0", 8))
    )


def _padded(stream: BinaryIO, size: int, what: str) -> bytes:
    content = read_exactly(stream, size, what)
    read_exactly(stream, -size % BLOCK, what)
    return content


def _extension(stream: BinaryIO, size: int) -> bytes:
    if size > MAX_HEADER:
        raise Malformed(f"an extended header claims {size:,} bytes")
    return _padded(stream, size, "an extended header")


def _pax_fields(data: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while found := re.compile(rb"([1-9]\d{0,8}) ([^=]*)=").match(data, at):
        at += int(found[1])
        fields[found[2]] = data[found.end() : at - 1]
    if at > len(data) or data[at:].strip(b"\0"):
        raise Malformed("an extended header is damaged")
    return fields


def entries(stream: BinaryIO, doubt: Doubt, is_trusted: bool = False) -> Iterator[Entry]:
    """The members, past any end mark. The caller reads each one's content and its padding.

    A trusted stream is whole members, whose checksum the caller has compared.
    """
    overrides: dict[bytes, bytes] = {}
    at = zeros = 0
    while header := stream.read(BLOCK):
        at += BLOCK
        if not is_trusted:
            if header == END[:BLOCK]:
                zeros += BLOCK
                continue
            if zeros == BLOCK:
                raise Malformed("zeros stand where a member's header should be")
            if not starts_an_archive(header):
                raise Malformed("a member's header is cut short or fails its checksum")
            if zeros:
                doubt(f"{zeros:,} zeros end at byte {at - BLOCK:,}. Were two tars joined there?")
                zeros = 0
        size, kind = _size(header), header[156:157]
        if kind in (_EXTENDED, _GLOBAL, _LONG_NAME, _LONG_LINK):
            data = _extension(stream, size)
            if kind == _EXTENDED:
                overrides |= _pax_fields(data)
            elif kind != _GLOBAL:
                overrides[b"path" if kind == _LONG_NAME else b"linkpath"] = data.rstrip(b"\0")
        else:
            path, target = header[:NAME_BYTES].partition(b"\0")[0], header[157:257].rstrip(b"\0")
            if header[345] and header[257:263] == b"ustar\0":
                path = header[345:500].partition(b"\0")[0] + b"/" + path
            if overrides:
                if any(key.startswith(b"GNU.sparse.") for key in overrides):
                    raise Malformed("it holds a sparse file. Pack it again without --sparse")
                path, target = overrides.get(b"path", path), overrides.get(b"linkpath", target)
                size, overrides = abs(int(overrides.get(b"size", size))), {}
            size = 0 if kind in (FOLDER, HARD_LINK, SYMBOLIC_LINK) else size
            yield path, kind, size, at, target
        at += size + -size % BLOCK
    if not (zeros or is_trusted):
        raise Malformed("it ends without tar's end mark, so members may be missing")
    if zeros > _MOST_PADDING:
        doubt(f"it ends in {zeros:,} zeros, which is more than tar's usual padding.")


def _members(
    stream: BinaryIO, context: Context, doubt: Doubt, is_trusted: bool
) -> Iterator[tuple[str, bytes]]:
    held, last_key = 0, ""  # `held` counts the bytes of the sample in hand.
    for path, kind, size, _, _ in entries(stream, doubt, is_trusted):
        name = path.decode(errors="backslashreplace")
        if kind in FILES:
            key = name[: name.find(".", name.rfind("/") + 1)]
            held, last_key = size + (held if key == last_key else 0), key
            if is_trusted or held <= HEAVY_ROW or may_read(context, held, f"the sample {key!r}"):
                yield name, _padded(stream, size, "a member")
            else:
                skip(stream, size + -size % BLOCK, "a member")
        elif kind != FOLDER:
            raise Malformed(
                f"the member {name!r} is a link or a special file. "
                "Pack it again with tar --dereference --hard-dereference"
            )


class Sample(NamedTuple):
    key: str  # A file that belongs to no sample has its name here, and no members.
    members: dict[str, bytes]


def read_samples(
    stream: BinaryIO,
    context: Context,
    trusted: bool,
    doubt: Doubt = lambda reason: None,
) -> Iterator[list[Sample]]:
    """Fields are in lower case, as the webdataset library gives them."""
    samples: list[Sample] = []
    current, size = Sample("", {}), 0
    for name, content in _members(stream, context, doubt, trusted):
        folder, slash, base = name.rpartition("/")
        stem, _, field = base.partition(".")
        if not (stem and field):
            samples.append(Sample(name, {}))
            continue
        key, field = folder + slash + stem, field.lower()
        if key != current.key:
            if size >= context.batch_bytes and not trusted:
                yield samples
                samples, size = [], 0
            current = Sample(key, {})
            samples.append(current)
        elif field in current.members:
            raise Malformed(f"the member {name!r} is there twice")
        current.members[field] = content
        size += len(content) + BLOCK
    if samples:
        yield samples
