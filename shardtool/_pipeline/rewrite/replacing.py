"""Replacing some of a dataset's shards by new ones, in one commit."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from shardtool._core.arrow.meanings import media_in
from shardtool._core.arrow.schema import plain_schema
from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import DataError
from shardtool._core.memory import REMOTE_CLIENT, Budget
from shardtool._core.runtime.context import Reporter
from shardtool._core.runtime.machine import budget_from
from shardtool._core.storage import Place
from shardtool._core.storage.scratch import Scratch
from shardtool._dataset.commit import Output
from shardtool._dataset.file_names import MANIFEST, rewritten_path, shard_name
from shardtool._dataset.identity import job_identity
from shardtool._dataset.manifest import Manifest, Shard, read_manifest
from shardtool._dataset.receipt import Receipt
from shardtool._formats import FormatSpec
from shardtool._formats.webdataset.members import SNIFFED, plan_members
from shardtool._options.declare import Given, options_of, parsed
from shardtool._options.output import Encoding, Sharding
from shardtool._options.reading import Access
from shardtool._options.rewriting import Rewriting
from shardtool._pipeline.admission import Demand
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.engines.local import LocalEngine
from shardtool._pipeline.partitions import stored_format
from shardtool._pipeline.recipe import Recipe
from shardtool._pipeline.shards.write import Writer
from shardtool._pipeline.side_files import with_side_files
from shardtool._rows.rows import Part, Rows
from shardtool._rows.selection import Selection
from shardtool._rows.split_rows import SplitRows
from shardtool._steps.planner.stored import StoredDataset


@frozen
class Replacement:
    old: list[Shard]  # These lie in one split and one partition.
    rows: Rows  # They become one shard, or none if there are no rows.


@frozen
class Rewritten:
    path: str
    dry_run: bool
    rows: int
    deleted_rows: int
    shards: int
    removed_shards: int
    written_shards: int


# It takes the new manifest and the rows of each of its shards. It gives the manifest that is to be
# committed, and the new side files by name.
Amend = Callable[[Manifest, list[Rows]], tuple[Manifest, dict[str, Place]]]


@contextmanager
def opened(path: str | os.PathLike, given: Given, reporter: Reporter) -> Iterator["OpenDataset"]:
    """Other writers are locked out, unless this is a dry run."""
    how, storage = parsed(Rewriting, given), parsed(Access, given).storage_options
    path = os.fspath(path)
    if Place.parse(path, storage).name == MANIFEST:
        path = path.removesuffix(MANIFEST) or "."
    folder = Place.parse(path, storage)
    absent = DataError(f"{folder} is not a dataset: it has no {MANIFEST}.")
    if not (found := folder.stat()) or not found.is_folder:
        raise absent
    with ExitStack() as stack:
        output = Output(folder, False, reporter.notice)
        if how.dry_run:
            output.tell_of_earlier_commit()
        else:
            stack.enter_context(output).finish_earlier_commit()
        if not (manifest := output.base_for_update(how.dry_run) or read_manifest(folder)):
            raise absent
        parent = Place.parse(how.scratch) if how.scratch else None
        scratch = stack.enter_context(closing(Scratch(parent)))
        scratch.sweep()
        budget = replace(
            budget_from(how.max_memory, how.workers),
            libraries=0 if folder.is_local else REMOTE_CLIENT,
            files=len(manifest.shards),
        )
        size = sum(shard.bytes for shard in manifest.shards)
        engine = stack.enter_context(LocalEngine(budget, scratch, reporter, size, False))
        stored = StoredDataset(path, storage, manifest)
        yield OpenDataset(stored, output, budget, engine, how.dry_run)


@mutable
class OpenDataset:
    stored: StoredDataset
    output: Output
    budget: Budget
    engine: Engine
    is_dry: bool

    @property
    def manifest(self) -> Manifest:
        return self.stored.manifest

    @cached_property
    def recipe(self) -> Recipe:
        """Only how the shards are written. No step runs again."""
        manifest = self.manifest
        keywords = options_of(Encoding, Sharding).keys() & manifest.recipe.keys()
        given = {keyword: manifest.recipe[keyword] for keyword in keywords}
        return Recipe.of((given or _encoding_in(manifest)) | {"stats": bool(manifest.stats)})

    @cached_property
    def _selection(self) -> Selection:
        return Selection.whole(self.manifest.schema)

    @cached_property
    def _parts(self) -> dict[str, Part]:
        """The manifest tells each shard's rows, so no shard is opened here."""
        parts = self.stored.rows(self.manifest.schema, self.engine.context).parts
        paths = (shard.path for shard in self.manifest.shards if shard.rows)
        return dict(zip(paths, parts, strict=True))

    def rows_of(self, shards: Sequence[Shard]) -> Rows:
        """In the dataset's present columns and types."""
        return Rows([self._parts[shard.path] for shard in shards if shard.rows], self._selection)

    def replace(
        self, replacements: list[Replacement], action: str, request: Any, amend: Amend | None = None
    ) -> Rewritten:
        """`request` tells this job from others, so that a rerun keeps its finished shards."""
        old = self.manifest
        if old.reader == "tfds":
            replacements = self._with_whole_splits(replacements)
        removed = [shard for each in replacements for shard in each.old]
        deleted = sum(shard.rows for shard in removed) - sum(len(e.rows) for e in replacements)
        written = sum(len(each.rows) > 0 for each in replacements)
        if replacements and deleted == old.rows:
            written = 1  # A shard with no rows lets stock readers find the schema.
        spec = self._admitted(replacements)
        if replacements and not self.is_dry:
            self.output.begin(job_identity({action: request}, [old.job, old.appends]), [])
            self._commit(replacements, spec, action, amend)
        elif not self.is_dry:
            self.output.discard_unfinished()
        shards = len(old.shards) - len(removed) + written
        folder, rows = str(self.stored.folder), old.rows - deleted
        return Rewritten(folder, self.is_dry, rows, deleted, shards, len(removed), written)

    def _with_whole_splits(self, replacements: list[Replacement]) -> list[Replacement]:
        """TFDS needs the shards of a split to be named as one series."""
        chosen = {shard.path for each in replacements for shard in each.old}
        splits = {each.old[0].split for each in replacements}
        others = [s for s in self.manifest.shards if s.split in splits and s.path not in chosen]
        return replacements + [Replacement([shard], self.rows_of([shard])) for shard in others]

    def _admitted(self, replacements: list[Replacement]) -> FormatSpec:
        old = self.manifest
        spec = FormatSpec(old.schema, self.recipe.encoding, old.meanings, old.rows_written)
        rows = self.rows_of([shard for each in replacements for shard in each.old])
        demand = Demand.of(self.recipe, self.budget, rows, [], spec.build())
        if replacements and demand.least > self.budget.memory:
            raise demand.refusal()
        self.engine.reserve(demand.budget, demand.working)
        return spec

    def _commit(
        self, replacements: list[Replacement], spec: FormatSpec, action: str, amend: Amend | None
    ) -> None:
        old, update = self.manifest, self.manifest.appends + 1
        removed = {shard.path for each in replacements for shard in each.old}
        position = {shard.path: at for at, shard in enumerate(old.shards)}
        filled = [each for each in replacements if len(each.rows)]
        filled.sort(key=lambda each: position[each.old[0].path])
        receipts = self._written(filled, spec)
        # Each new shard takes the place of the first that it replaces.
        new, staged = {}, {}
        for each, path, receipt in zip(filled, self._paths(filled, spec), receipts, strict=True):
            shard = _shard(rewritten_path(path, update), each.old[0].split, receipt, update)
            new[each.old[0].path], staged[shard.path] = (shard, each.rows), receipt.file
        shards = [
            new.get(shard.path) or (shard, self.rows_of([shard]))
            for shard in old.shards
            if shard.path in new or shard.path not in removed
        ]
        if not shards:
            split, rows = old.shards[0].split, self.rows_of([])
            receipt = Writer(spec, self.output.staging, self.engine).empty(
                SplitRows(split, 0, rows)
            )
            path = rewritten_path(shard_name(split, 0, 1, _extension(spec)), update)
            shards, staged = [(_shard(path, split, receipt, update), rows)], {path: receipt.file}
        manifest = self._next_manifest([shard for shard, _ in shards], receipts, spec)
        tables: dict[str, Place] = {}
        if amend:
            manifest, tables = amend(manifest, [rows for _, rows in shards])
        # What there is to say about other readers was said when the dataset was made.
        manifest, side_files = with_side_files(
            manifest, old.side_files, tables, self.output.staging, lambda notice: None
        )
        self.engine.reporter.step("Committing")
        self.output.commit(manifest, staged | side_files, action, self.engine.move)

    def _written(self, filled: list[Replacement], spec: FormatSpec) -> list[Receipt]:
        if not filled:
            return []
        spec = stored_format(spec, self.manifest.partition_by)
        starts = accumulate((len(each.rows) for each in filled), initial=0)
        splits = [
            SplitRows(each.old[0].split, start, each.rows.only(spec.schema.names))
            for each, start in zip(filled, starts, strict=False)
        ]
        writer = Writer(spec, self.output.staging, self.engine)
        edges = [[split_rows.start, split_rows.stop] for split_rows in splits]
        return [receipt for (receipt,) in writer.by_rows(splits, edges)]

    def _paths(self, filled: list[Replacement], spec: FormatSpec) -> Iterator[str]:
        counts, seen = Counter(each.old[0].split for each in filled), Counter[str | None]()
        for first in (each.old[0] for each in filled):
            if self.manifest.reader == "tfds":
                number, count = seen[first.split], counts[first.split]
                yield shard_name(first.split, number, count, _extension(spec))
                seen[first.split] += 1
            else:
                yield first.path

    def _next_manifest(
        self, shards: list[Shard], receipts: list[Receipt], spec: FormatSpec
    ) -> Manifest:
        old, rows = self.manifest, Counter[str | None]()
        for shard in shards:
            rows[shard.split] += shard.rows
        kept = sum(shard.rows for shard in shards if shard.append <= old.appends)
        members = {name for receipt in receipts for name in receipt.members}
        new = replace(
            old,
            shards=shards,
            layout=spec.build().layout,
            splits={name: rows[name] for name in old.splits},
            members=None if old.members is None else sorted(members.union(old.members)),
            appends=old.appends + 1,
            deleted_rows=old.deleted_rows + old.rows - rows.total(),
            retired_rows=old.retired_rows + old.rows - kept,
        )
        return replace(new, before=old.history_for(new))


def _shard(path: str, split: str | None, receipt: Receipt, update: int) -> Shard:
    rows = receipt.stop - receipt.start
    return Shard(path, split, rows, receipt.bytes, receipt.sha256, receipt.blocks, update)


def _extension(spec: FormatSpec) -> str:
    return spec.build().extension_for(spec.encoding)


def _encoding_in(manifest: Manifest) -> dict[str, Any]:
    """The options of a dataset that is older than recipes, as far as its layout shows them."""
    layout = manifest.layout
    given = {
        "format": manifest.format,
        "compression": manifest.compression,
        "for_": manifest.reader,
        "lossless": layout.get("lossless"),
        "key": layout.get("key"),
    }
    if members := layout.get("members"):
        usual = plan_members(plain_schema(manifest.schema), (), media_in(manifest.meanings))
        given["member"] = {
            column: member["name"]
            for column, member in members.items()
            if member != usual.get(column) and not member["name"].endswith(SNIFFED)
        }
    return given
