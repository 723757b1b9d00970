"""What a job inherits from the datasets that it reads: their steps, and what those learnt."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import field
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._dataset.manifest import Manifest, meaning_of, read_manifest
from shardtool._sources.files import InputFile


@frozen
class Upstream:
    folder: Place | None = None  # The files of `fitted` lie here.
    fitted: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    fitted_columns: Mapping[str, str] = field(default_factory=dict)
    padding: Mapping[str, int] = field(default_factory=dict)
    origin: Mapping[str, Any] = field(default_factory=dict)  # See `Manifest.upstream`.
    columns: Sequence[str] = ()  # The steps of `origin` end in these.
    keyed_samples: int = 0


def upstream_of(
    files: Sequence[InputFile], datasets: Mapping[Place, Manifest], chosen: Container[str]
) -> Upstream:
    """Only what holds for all rows is inherited. Raises DataError where ids would be blended."""
    manifests = dict(datasets)
    for folder in dict.fromkeys(file.dataset for file in files if file.shard):
        if folder not in manifests and (manifest := read_manifest(folder)):
            manifests[folder] = manifest
    if not manifests:
        return Upstream()
    (folder, first), *others = manifests.items()
    _check_one_meaning(manifests, chosen)
    samples = max(manifest.keyed_samples for manifest in manifests.values())
    if not all(file.shard for file in files):
        return Upstream(keyed_samples=samples)

    def shared(name: str) -> dict[str, Any]:
        found = getattr(first, name).items()
        return {k: v for k, v in found if all(getattr(m, name).get(k) == v for _, m in others)}

    fitted = shared("fitted")
    columns = {name: key for name, key in shared("fitted_by_column").items() if key in fitted}
    is_one_job = fitted == first.fitted and all(m.all_steps == first.all_steps for _, m in others)
    origin = first.origin if is_one_job and first.all_steps else {}
    return Upstream(folder, fitted, columns, shared("padding"), origin, first.schema.names, samples)


def _check_one_meaning(manifests: Mapping[Place, Manifest], chosen: Container[str]) -> None:
    first: dict[str, tuple[str, Place]] = {}
    for folder, manifest in manifests.items():
        for name, entry in manifest.learnt_for_columns.items():
            # A column that was stacked is gone from the schema, and its ids are still there.
            is_read = name in chosen or name not in manifest.schema.names
            if is_read and (file := meaning_of(entry)):
                known, where = first.setdefault(name, (file, folder))
                if known != file:
                    raise blend_error(name, where, folder)


def blend_error(column: str, one: object, other: object) -> DataError:
    return DataError(
        f"The ids in {column!r} come from another vocabulary in {other} than in {one}, so they "
        f"cannot be read together. Make one of them again with --fitted, or drop the column."
    )
