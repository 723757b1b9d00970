"""An input that a step names, and keys by which its rows can be compared with the job's own."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.memory import HDF5_LIBRARY, Terms
from shardtool._core.names import INTERNAL, match_any
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.machine import budget_from
from shardtool._core.storage.scratch import Scratch
from shardtool._core.storage.secrets import public_url
from shardtool._core.words import brief
from shardtool._options.reading import Reading
from shardtool._rows.materialise import InTurn, Workers, restaged
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request
from shardtool._sources.registry import format_by_name
from shardtool._sources.scan import companions, scan
from shardtool._steps.planner.environment import Environment

# These spell a whole number, but not as a cast to text would.
_OTHER_SPELLING = r"^(\s+[+-]?\d+\s*|[+-]?\d+\s+|\+\d+|-?0\d+|-?\d+\.0*)$"


@frozen
class OtherInput:
    name: str
    rows: Rows
    files: list[InputFile]
    workers: Workers  # Their scratch may hold the rows.

    @classmethod
    def at(cls, path: str, patterns: Sequence[str], environment: Environment) -> "OtherInput":
        """Scan it as a job's input is scanned, for the columns that match the patterns."""

        def load() -> OtherInput:
            workers = environment.workers or InTurn(Context.of(budget_from(), Scratch()))
            reading, context = Reading(allow=environment.allow), workers.context
            inputs = Inputs(path, environment.storage, context.scratch, how=reading)
            inputs.identify(None)
            request = Request(reading, needed=partial(match_any, tuple(patterns)))
            workers.reporter.step("Reading")
            source = scan(inputs, request, context, partial(workers.map, side_by_side=True))
            for notice in source.notices:
                workers.reporter.notice(notice)
            rows = Rows(source.rows.parts, source.rows.selection.checked())
            return cls(public_url(path), rows, inputs.files, workers)

        return environment.once(("other input", path, tuple(patterns)), load)

    @property
    def names(self) -> list[str]:
        return self.rows.selection.output.names

    def readable(self, workers: Workers) -> Rows:
        """Its rows. Those that would take too much memory to read in place go to scratch."""
        most = workers.context.reader_bytes // 2
        return restaged(
            self.rows, lambda piece: piece.memory > max(most, piece.staged_memory), workers
        )

    def check_unchanged(self) -> None:
        for file in self.files:
            if not (file.listing or file.is_copy):
                file.check_unchanged()


def fingerprints(path: str, environment: Environment) -> list[Any]:
    return _listed(path, environment)[0]


def libraries(path: str, environment: Environment) -> Terms:
    return _listed(path, environment)[1]


def _listed(path: str, environment: Environment) -> tuple[list[Any], Terms]:
    def load() -> tuple[list[Any], Terms]:
        # The scan will report any fault, where --allow is known.
        files = Inputs(path, environment.storage, Scratch(), strict=False).files
        if any(file.spool for file in files):
            raise UsageError(
                f"A step reads {public_url(path)} more than once, so it cannot be a stream. Save "
                "it to a file."
            )
        has_hdf5 = any(format_by_name(file.place.name) == "hdf5" for file in files)
        stamps = [file.fingerprint(True) for file in files + companions(files, Reading())]
        return stamps, {"HDF5": HDF5_LIBRARY} if has_hdf5 else {}

    return environment.once((_listed, path), load)


@frozen
class SharedKey:
    """A key that two inputs have, under their own names and perhaps in different types."""

    schema: pa.Schema  # Both sides are compared in these types.
    # These columns are text on one side, and integers on the other.
    spelled_numbers: tuple[int, ...]

    @classmethod
    def of(cls, own: pa.Schema, other: pa.Schema, where: str, step: str) -> "SharedKey":
        kinds, spelled = [], []
        for at, (one, another) in enumerate(zip(own, other, strict=True)):
            both = (one.type, another.type)
            if pa.string() in both and any(map(pa.types.is_integer, both)):
                kinds.append(pa.string())
                spelled.append(at)
                continue
            try:
                kinds.append(unify(*both))
            except ValueError:
                raise UsageError(
                    f"{step}: {one.name!r} is {format_type(one.type)} here, and {another.name!r} "
                    f"is {format_type(another.type)} in {where}. Cast it first."
                ) from None
        fields = ((f"{INTERNAL}key {at}", kind) for at, kind in enumerate(kinds))
        return cls(pa.schema(fields), tuple(spelled))

    def in_rows(self, rows: Rows, names: Sequence[str]) -> Rows:
        needs = list(dict.fromkeys(names))
        change = Change(
            needs, self.schema.names, partial(self._computed, names), ignores_numbers=True
        )
        return mapped(rows.only(needs), change, Selection.whole(self.schema))

    def _computed(
        self, names: Sequence[str], batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        yield self.in_batch(batch, names)

    def in_batch(self, batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
        """Raises BadValue."""
        columns = []
        for at, (name, kind) in enumerate(zip(names, self.schema.types, strict=True)):
            column = batch[name]
            if at in self.spelled_numbers and column.type == pa.string():
                _check_spelling(column, name)
            if column.type != kind:
                column = Selection.whole(pa.schema([(name, kind)])).apply(batch.select([name]))[0]
            columns.append(column)
        return pa.record_batch(columns, schema=self.schema)


def _check_spelling(texts: pa.Array, name: str) -> None:
    is_odd = arrays.numbers(pc.match_substring_regex(texts, _OTHER_SPELLING))
    if is_odd.any():
        row = int(is_odd.argmax())
        problem = (
            f"the other input has this key as integers, so it is not clear which of them "
            f"{brief(texts[row].as_py())} is to match"
        )
        raise BadValue(row, name, problem, "Give both keys one type with cast.")
