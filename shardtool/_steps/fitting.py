"""What --categorify and --standardize share: the rows to learn from, or what was learnt before."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._dataset.manifest import MANIFEST, Manifest, read_manifest
from shardtool._options.spec import Spec
from shardtool._rows.materialise import computed
from shardtool._rows.order.keys import SPLIT
from shardtool._rows.rows import Rows
from shardtool._rows.views import masked
from shardtool._steps.base import Step
from shardtool._steps.ledger import MASK, Ledger


@frozen
class Learnt:
    """The dataset that --fitted names, or else the one that is appended to."""

    folder: Place
    manifest: Manifest

    @classmethod
    def of(cls, step: Step) -> "Learnt | None":
        if (named := step.spec.preparing.fitted) is None:
            return cls(step.base.folder, step.base.manifest) if step.base else None
        folder = Place.parse(named, step.storage)
        manifest = read_manifest(folder := folder.parent if folder.name == MANIFEST else folder)
        if manifest is None or not manifest.fitted:
            raise UsageError(
                f"--fitted: {folder} is not a dataset made with --categorify or --standardize."
            )
        return cls(folder, manifest)

    def with_key(self, key: str) -> dict[str, dict[str, Any]]:
        return {name: entry for name, entry in self.manifest.fitted.items() if key in entry}

    def check_has(self, columns: Sequence[str], key: str, flag: str) -> None:
        known = self.with_key(key)
        if lacking := [name for name in columns if name not in known]:
            raise UsageError(
                f"{self.folder} has not applied {flag} to {listed(lacking)}, "
                f"but to {listed(known) or 'nothing'}."
            )


def reuses_all(spec: Spec) -> bool:
    """--fitted alone applies all that its dataset learnt."""
    asked = spec.preparing
    return asked.fitted is not None and not (asked.categorify or asked.standardize)


def check_fit_on(spec: Spec, splits: Sequence[str]) -> None:
    if splits and spec.preparing.fit_on not in (None, *splits):
        raise names.unknown(str(spec.preparing.fit_on), splits, "--fit-on", "split")


def rows_to_learn_from(rows: Rows, spec: Spec, ledger: Ledger) -> Rows:
    if not (splits := list(ledger.splits)):
        return rows
    check_fit_on(spec, splits)
    name = spec.preparing.fit_on or next((n for n in splits if n.lower() == "train"), splits[0])
    if spec.order.splits_by_file:
        own = Rows([part for part in rows.parts if part.origin.split == name], rows.selection)
    else:
        is_own = partial(_is_in_split, splits.index(name))
        own = masked(
            rows, computed(rows.only([SPLIT.name]), is_own, MASK, ledger.workers, "Splitting")
        )
    if len(rows) and not len(own):
        raise DataError(
            f"The split {name!r} has no rows to learn from. Choose another with --fit-on."
        )
    return own


def _is_in_split(
    split: int, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([arrays.numbers(batch.column(0)) == split], schema=MASK)
