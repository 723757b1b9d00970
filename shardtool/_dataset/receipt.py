"""The proof that one shard is finished. It is written after the shard, and beside it."""

import json
from dataclasses import asdict, field

from shardtool._core.classes import frozen
from shardtool._core.notices import Notice
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place, Stat
from shardtool._dataset.digests import digest_of

_SUFFIX = ".receipt"


@frozen(slots=True)
class Receipt:
    start: int  # Rows are numbered through the whole dataset.
    stop: int
    # The run that it was cut from ends here, if that decides its length. Otherwise this is `stop`.
    end: int
    file: str
    bytes: int
    sha256: str
    blocks: str
    nulls: list[str]
    notices: list[Notice]
    next_rows: int = 0  # When cutting by size, this is the guess for the following shard.
    # For each member of a tar, this is the first row that has it.
    members: dict[str, int] = field(default_factory=dict)

    def save(self, folder: Place) -> None:
        # No fsync: a torn receipt only means that its shard is written again.
        data = json.dumps(asdict(self)).encode()
        (folder / f"{self.start}-{self.end}{_SUFFIX}").write(data, durable=False)


def load_receipts(folder: Place) -> dict[tuple[int, int], Receipt]:
    """Those whose shards are still whole, by start and end."""
    children = folder.children()

    def load(name: str) -> Receipt | None:
        try:
            saved = json.loads((folder / name).read() or b"")
            receipt = Receipt(**saved | {"notices": [Notice(*each) for each in saved["notices"]]})
        except (ValueError, TypeError, KeyError):
            return None
        found = children.get(receipt.file)
        return (
            receipt
            if is_intact(folder / receipt.file, found, receipt.bytes, receipt.sha256)
            else None
        )

    names = [name for name in children if name.endswith(_SUFFIX)]
    return {(r.start, r.end): r for r in ordered_map(load, names, min(len(names), 8)) if r}


def is_intact(place: Place, found: Stat | None, size: int, sha256: str) -> bool:
    """An object store holds all of an object or none, so there the size is proof enough."""
    if found is None or found.size != size:
        return False
    return not place.is_local or digest_of(place, size) == sha256
