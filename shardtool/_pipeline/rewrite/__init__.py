"""`compact` and `delete`. Each only chooses which shards to replace, and by which rows."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.words import listed, parse_size
from shardtool._dataset.manifest import Manifest, Shard
from shardtool._options.declare import Given
from shardtool._options.output import DEFAULT_SHARD_SIZE
from shardtool._options.values import Names, as_names
from shardtool._pipeline.rewrite.forgetting import forget, with_joined_keys
from shardtool._pipeline.rewrite.replacing import OpenDataset, Replacement, Rewritten, opened
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.views import MASK, masked
from shardtool._steps.expression import Bound, Expression
from shardtool._steps.expression.pruning import ALL, SOME, condition_for, verdicts

_FULL = 0.75  # A shard with this share of the target size is not worth writing again.


def compact(
    path: str | os.PathLike, shard_size: int | str | None, given: Given, reporter: Reporter
) -> Rewritten:
    size = None if shard_size is None else parse_size(shard_size, "--shard-size")
    with opened(path, given, reporter) as dataset:
        size = size or dataset.recipe.sharding.size or DEFAULT_SHARD_SIZE
        runs = [run for run in _small_neighbours(dataset.manifest, size) if len(run) > 1]
        replacements = [Replacement(run, dataset.rows_of(run)) for run in runs]
        return dataset.replace(replacements, "compaction", size, partial(with_joined_keys, dataset))


def _small_neighbours(manifest: Manifest, size: int) -> list[list[Shard]]:
    """Runs of shards that follow each other in one split and partition, and fit in one shard."""
    runs: list[list[Shard]] = []
    growing: dict[tuple[str | None, str], tuple[list[Shard], int]] = {}
    for shard in manifest.shards:
        run, total = growing.pop((shard.split, shard.partition), ([], 0))
        if shard.bytes >= _FULL * size:
            continue
        if not run or total + shard.bytes > size:
            run, total = [], 0
            runs.append(run)
        run.append(shard)
        growing[shard.split, shard.partition] = run, total + shard.bytes
    return runs


def delete(
    path: str | os.PathLike, conditions: Names, given: Given, reporter: Reporter
) -> Rewritten:
    """A row goes if it meets all the conditions."""
    if not (texts := [Expression(text, "--where").text for text in as_names(conditions)]):
        raise UsageError("delete needs --where. To delete every row, use --where true.")
    where = texts[0] if len(texts) == 1 else " and ".join(f"({text}\n)" for text in texts)
    with opened(path, given, reporter) as dataset:
        manifest, context = dataset.manifest, dataset.engine.context
        condition = condition_for(where, manifest, "--where")
        if coded := [name for name in condition.needs if _is_encoded(manifest, name)]:
            reporter.notice(
                f"--where sees {listed(coded)} as the shards have it, after categorify or "
                "standardize, and not as the input had it. `ds.prepare` gives the stored form."
            )
        verdict = verdicts(where, manifest, context)
        whole = [s for s in manifest.shards if s.rows and verdict[s.partition] == ALL]
        unsure = [s for s in manifest.shards if s.rows and verdict[s.partition] == SOME]
        replacements = [Replacement([shard], dataset.rows_of([])) for shard in whole]
        rows = dataset.rows_of(unsure)
        matches, others = _masks(rows, condition, dataset)
        starts = accumulate((shard.rows for shard in unsure), initial=0)
        for shard, start in zip(unsure, starts, strict=False):
            left = masked(dataset.rows_of([shard]), others.between(start, start + shard.rows))
            if len(left) < shard.rows:
                replacements.append(Replacement([shard], left))
        gone = replace(rows, parts=dataset.rows_of(whole).parts + masked(rows, matches).parts)
        forgetting = partial(forget, dataset, gone, bool(unsure))
        return dataset.replace(replacements, "deletion", where, forgetting)


def _is_encoded(manifest: Manifest, column: str) -> bool:
    return bool(manifest.learnt_for_columns.get(column, {}).keys() & {"file", "mean"})


def _masks(rows: Rows, condition: Bound, dataset: OpenDataset) -> tuple[Rows, Rows]:
    """For the rows that match, and for the others. A null is no match."""
    given = rows.only(condition.needs or rows.schema.names[:1])
    matches = computed(given, partial(_matches, condition), MASK, dataset.engine, "Searching")
    return matches, computed(matches, _inverted, MASK, dataset.engine, "Searching")


def _matches(
    condition: Bound, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    for values in condition.values(batch, context):
        yield pa.record_batch([values.fill_null(False)], schema=MASK)


def _inverted(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([~arrays.numbers(batch.column(0))], schema=MASK)
