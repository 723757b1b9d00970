"""What was learnt, and the files that other readers need. They are committed with the shards."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from shardtool._core.errors import DataError
from shardtool._core.storage import Place, Stat
from shardtool._core.words import MB, listed
from shardtool._dataset.digests import digest_of
from shardtool._dataset.manifest import Manifest, SideFile, file_of
from shardtool._dataset.side_tables import STATS, TOKENIZER
from shardtool._targets import target_named


def with_side_files(
    manifest: Manifest,
    older: Sequence[SideFile],
    new: Mapping[str, Place],
    staging: Place,
    tell: Callable[[str], None],
) -> tuple[Manifest, dict[str, str]]:
    """Of the `older` files, those stay that the manifest still needs.

    It also gives the name in `staging` of each file that is not in the dataset yet.
    """
    named = {file_of(entry) for entry in manifest.fitted.values()}
    named.update(*manifest.kept_keys.values())
    kept = [each for each in older if each.path in named or each.path.startswith(f".{TOKENIZER}-")]
    if manifest.stats and not any(name.startswith(f".{STATS}-") for name in new):
        kept += [each for each in older if each.path.startswith(f".{STATS}-")]
    fresh = new.keys() - {each.path for each in kept}
    files = [_copied(name, place, staging) for name, place in new.items() if name in fresh]
    for reader in dict.fromkeys(["huggingface", manifest.reader or "huggingface"]):
        target = target_named(reader)
        texts = target.side_files(manifest, tell)
        files += [_written(name, text.encode(), staging) for name, text in texts.items()]
        if texts and reader == manifest.reader:
            tell(
                f"--for {reader} adds {listed(texts)}, from which {target.label} loads the shards."
            )
    return replace(manifest, side_files=kept + files), {f.path: _staged_name(f) for f in files}


def _written(name: str, data: bytes, staging: Place) -> SideFile:
    side = SideFile(name, len(data), hashlib.sha256(data).hexdigest())
    (staging / _staged_name(side)).write(data)
    return side


def _copied(name: str, place: Place, staging: Place) -> SideFile:
    size = (place.stat() or Stat(False)).size
    side = SideFile(name, size, digest_of(place, size) if size else "")
    if not side.sha256 or side.sha256[:16] not in name:  # It may come from another dataset.
        raise DataError(f"{place} is missing or damaged.")
    with (
        place.open(size) as source,
        (staging / _staged_name(side)).create(expected_size=size) as sink,
    ):
        while data := source.read(4 * MB):
            sink.write(data)
    return side


def _staged_name(side: SideFile) -> str:
    """No reader takes it for data, and no user's text is in it."""
    return hashlib.sha256(repr(side).encode()).hexdigest()
