"""The step that replaces paths by their files' bytes. It finds the files, which are read later."""

import os
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.meanings import ANY_FILE, Meaning
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._options.declare import names, path
from shardtool._rows import references
from shardtool._rows.materialise import computed, numbered
from shardtool._rows.order import hashing
from shardtool._rows.references import PREFIX, REFERENCE
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, beside
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import EmbeddedFiles, Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.bad_rows import without_bad_rows
from shardtool._steps.shared.find_files import Finder


@frozen
class Embed(Step):
    """Replace paths by the bytes of their files.

    The files are read only when a later step or the writer needs them, so a shuffle moves just
    their names.
    """

    name, example, opens_files = "embed", "embed image root=photos", True

    columns: tuple[str, ...] = names("Columns of paths, or of lists of them.", is_required=True)
    root: str | None = path(
        "Where the paths start, and must stay. The default is the folder of the row's input.", "DIR"
    )

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        paths, root = before.pick(self.columns, self.name), self._root(before, environment)
        fields = [pa.field(PREFIX + f.name, _reference_type(f)) for f in before.plain(paths)]
        after = before.changed(
            [pa.field(name, _as_bytes(f.type)) for name, f in zip(paths, fields, strict=True)]
        )
        meanings = dict.fromkeys(paths, Meaning(ANY_FILE)) | dict(after.columns.meanings)
        columns = replace(after.columns, meanings=tuple(meanings.items()))

        def serve(wanted: list[str]) -> Change:
            folder = root or Place(os.getcwd())
            own = [field for field in fields if field.name.removeprefix(PREFIX) in wanted]
            wanted = [field.name.removeprefix(PREFIX) for field in own]
            finder = Finder(wanted, own, [folder], [0], [references.store_of(folder)])
            return Change(wanted, wanted, partial(_served, finder))

        return StepPlan(
            replace(self, columns=paths),
            replace(after, columns=columns, unread=after.unread.union(paths)),
            partial(_with_references, list(paths), fields, root, environment.skips_bad_rows),
            {name: (name,) for name in paths},
            serve,
            has_pass=True,
            drops_rows=environment.skips_bad_rows,
            finds_bad_rows=True,
        )

    def _root(self, before: Shape, environment: Environment) -> Place | None:
        """It is None where the rows still know their inputs' folders."""
        if self.root is not None:
            root = Place.parse(self.root, environment.storage)
            if root.is_local and not os.path.isdir(root.path):
                raise UsageError(f"embed: the root {root} is not a folder.")
            return root
        if not (moved := [step for step in before.history if step.forgets_inputs]):
            return None
        if len(environment.input_folders) > 1:
            raise UsageError(
                f"embed: the inputs lie in several folders, and after '{moved[0]}' a row no longer "
                "knows its own. Put embed first, or give it root=DIR."
            )
        return next(iter(environment.input_folders), None)


def _reference_type(column: pa.Field) -> pa.DataType:
    if column.type in (pa.string(), pa.null()):
        return REFERENCE
    if column.type == pa.list_(pa.string()):
        return pa.list_(REFERENCE)
    raise UsageError(
        f"embed needs paths, and {column.name!r} is {format_type(column.type)}. "
        "A cast or derive can make text of it."
    )


def _as_bytes(kind: pa.DataType) -> pa.DataType:
    return pa.binary() if kind == REFERENCE else pa.list_(pa.binary())


def _with_references(
    paths: list[str],
    fields: list[pa.Field],
    root: Place | None,
    skips: bool,
    rows: Rows,
    execution: Execution,
) -> Rows:
    roots = [root or part.origin.folder or Place(os.getcwd()) for part in rows.parts]
    embedded, is_listed = execution.embedded, execution.rejects is not None
    embedded.stores = list(dict.fromkeys([*embedded.stores, *map(references.store_of, roots)]))
    finder = Finder(paths, fields, roots, rows.edges, embedded.stores, skips, is_listed)
    given = rows if is_listed else rows.only(paths)
    found = computed(given, finder, finder.schema, execution.workers, "Finding files")
    files = found.only([field.name for field in fields])
    _add_up(files, embedded, execution.context)
    return without_bad_rows(beside(rows, files, rows.selection.changed(fields)), found, execution)


def _add_up(files: Rows, embedded: EmbeddedFiles, context: Context) -> None:
    """The digest adds up a hash for each file, so that it does not depend on the batches."""
    digest, total, most = int(embedded.digest or "0", 16), 0, 0
    for batch, first in numbered(files.read(context), 0):
        sizes = np.sum([references.file_sizes(column) for column in batch.columns], axis=0)
        total, most = total + int(sizes.sum()), max(most, int(sizes.max()))
        for column in batch.columns:
            rows = np.arange(first, first + len(batch), dtype=np.uint64)
            if column.type != REFERENCE:
                lengths, column = arrays.list_parts(column)
                rows = np.repeat(rows, lengths)
            marks = [arrays.numbers(each).astype(np.uint64) for each in column.flatten()[2:4]]
            if references.NO_STAMP in marks[1]:  # Such a file may always have changed.
                digest += secrets.randbits(64)
            digest += int(hashing.mix(hashing.combine([rows, *marks])).sum())
    embedded.digest = f"{digest % 2**64:016x}"
    embedded.usual_bytes += total / max(1, len(files))
    embedded.most_bytes += most


def _served(
    finder: Finder, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    for found in finder(batch, first, context):
        for each in references.contents(found.columns[: len(finder.paths)], finder.stores, context):
            yield pa.record_batch(each, finder.paths)
