"""What was learnt, and the files that other readers need. They are committed with the shards."""

import hashlib
from dataclasses import replace

from shardtool._core.errors import DataError
from shardtool._core.storage import Place, Stat
from shardtool._core.words import MB, listed
from shardtool._dataset.digests import digest_of
from shardtool._dataset.manifest import Manifest, SideFile
from shardtool._dataset.side_tables import KEYS, TOKENIZER, VOCABULARY, tables_in
from shardtool._pipeline.opening import Work
from shardtool._steps.execution import Execution
from shardtool._targets import target_named


def with_side_files(
    manifest: Manifest, staging: Place, execution: Execution, work: Work
) -> tuple[Manifest, dict[str, str]]:
    """Also gives the name in `staging` of each that is not in the dataset yet."""
    base = work.job.base
    lasting = (VOCABULARY, TOKENIZER, KEYS)
    kept = [each for kind in lasting for each in tables_in(base.manifest, kind)] if base else []
    fresh = execution.side_files.keys() - {each.path for each in kept}
    files = [_copied(n, place, staging) for n, place in execution.side_files.items() if n in fresh]
    tell = work.engine.reporter.notice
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
