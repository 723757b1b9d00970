"""What our own shards say of themselves, and how they are told from other files."""

from contextlib import suppress

from isal import igzip

from shardtool._core.errors import ShardtoolError, reading
from shardtool._core.storage import Place, Stat
from shardtool._dataset.manifest import Manifest, Shard
from shardtool._formats import FORMATS, format_named
from shardtool._formats.header import Header
from shardtool._options.output import Encoding

_READ = 1 << 16


def header_of(shard: Shard, manifest: Manifest) -> Header:
    then = manifest.described_at(shard.append)
    return Header(manifest.format, shard.rows, then["schema"], then["layout"])


def is_our_shard(place: Place, found: Stat) -> bool:
    """Whether it carries our header."""
    codec = "gzip" if place.name.endswith(".gz") else None
    for kind in map(format_named, FORMATS):
        if place.name.endswith(kind.extension_for(Encoding(compression=codec))):
            with (
                suppress(ShardtoolError),
                reading(str(place), "a shard"),
                place.open(found.size, _READ) as raw,
            ):
                return bool(kind.read_header(raw, igzip.open(raw) if codec else raw))
    return False
