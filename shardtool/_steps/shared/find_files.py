"""Finding the files that a column of paths names, without ever leaving the folder they start in."""

import os
import posixpath
from collections.abc import Iterator
from functools import cache, lru_cache
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.arrow.schema import is_listlike
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place, Stat
from shardtool._core.storage.secrets import public_url
from shardtool._core.words import MB, brief
from shardtool._rows import references
from shardtool._rows.materialise import numbered
from shardtool._rows.references import REFERENCE
from shardtool._steps.shared.bad_rows import FAULTS, faults_in

_WEIGHT = MB // 8  # Paths of this weight are held as Python objects at a time.


@frozen
class Finder:
    """It gives a reference for each path, and the columns of FAULTS."""

    paths: list[str]
    fields: list[pa.Field]
    roots: list[Place]  # Each part of the rows has its own.
    edges: list[int]  # The parts start at these rows.
    stores: list[Place]
    skips: bool = False
    is_listed: bool = False

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.fields, *FAULTS])

    def __call__(
        self, batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        scale, root_at = Scale(batch.schema), cache(lambda place: _Root(place, self.stores))
        for rows, at in numbered((b.batch for b in blocks([batch], scale, _WEIGHT)), 0):
            parts = np.searchsorted(self.edges, first + at + np.arange(len(rows)), "right") - 1
            own = {part: root_at(self.roots[part]) for part in np.unique(parts).tolist()}
            roots, faults = [own[part] for part in parts.tolist()], list[BadValue]()
            found = [self._references(rows[name], name, roots, faults) for name in self.paths]
            if faults and not self.skips:
                bad = min(faults, key=lambda fault: fault.row)
                raise BadValue(at + bad.row, bad.column, bad.problem, bad.hint)
            found += faults_in(rows, faults, self.is_listed).columns
            yield pa.record_batch(found, schema=self.schema)

    def _references(
        self, column: pa.Array, name: str, roots: list["_Root"], faults: list[BadValue]
    ) -> pa.Array:
        is_list = is_listlike(column.type)
        lengths, items = (
            arrays.list_parts(column) if is_list else (np.ones(len(column), int), column)
        )

        def find(asked: tuple[int, str | None]) -> tuple[int, str, Stat] | None:
            row, text = asked
            try:
                return None if text is None else roots[row].find(text)
            except LookupError as error:
                problem, hint = error.args
                faults.append(
                    BadValue(row, name, f"{brief(public_url(text or ''), 200)} {problem}", hint)
                )
                return None

        asked = zip(
            np.repeat(np.arange(len(column)), lengths).tolist(), items.to_pylist(), strict=True
        )
        answers = list(ordered_map(find, asked, references.threads_for(self.stores)))
        found = list(filter(None, answers))
        parts = [
            [store for store, _, _ in found],
            [path for _, path, _ in found],
            [stat.size for _, _, stat in found],
            references.hashed_stamps([stat.stamp for _, _, stat in found]),
        ]
        present = pa.StructArray.from_arrays(
            [pa.array(part, field.type) for part, field in zip(parts, REFERENCE, strict=True)],
            fields=list(REFERENCE),
        )
        files = arrays.spread(
            present, np.flatnonzero([each is not None for each in answers]), len(answers)
        )
        return (
            arrays.make_list(pa.list_(REFERENCE), lengths, files, arrays.validity(column))
            if is_list
            else files
        )


class _Root:
    """A folder that no path, link or URL may lead out of."""

    def __init__(self, place: Place, stores: list[Place]) -> None:
        self._place, self._store = place.resolved(), stores.index(references.store_of(place))
        self._shown, self._backend = str(place), place.backend
        self._inside = posixpath.join(self._place.path, "")
        self._real_folder = lru_cache(4096)(os.path.realpath)

    def find(self, text: str) -> tuple[int, str, Stat]:
        """Raises LookupError, with the problem and a hint."""
        if (
            "\0" in text
            or len(text.encode()) > 4096
            or max(map(len, text.encode().split(b"/"))) > 255
        ):
            raise LookupError("cannot be a path", "--skip-bad-rows drops such rows.")
        path = self._on_disk(text) if self._place.is_local else self._in_store(text)
        if not path.startswith(self._inside):
            raise LookupError(
                f"leads out of {self._shown}",
                "--embed-root, or root= in a step, names the folder that paths must stay in.",
            )
        found = self._backend.stat(path)
        if found is None or found.is_folder or (found.is_stream and self._place.is_local):
            problem = f"is missing from {self._shown}" if found is None else "is not a file"
            hint = "Folders are separated by '/', not by backslashes. " if "\\" in text else ""
            raise LookupError(
                problem,
                f"{hint}--embed-root, or root= in a step, says where paths start. "
                "--skip-bad-rows drops such rows.",
            )
        return self._store, path, found

    def _on_disk(self, text: str) -> str:
        if "://" in (text := text.removeprefix("file://")):
            return ""
        folder, name = os.path.split(os.path.join(self._inside, text))
        path = os.path.join(self._real_folder(folder), name)
        return os.path.realpath(path) if name in (".", "..") or os.path.islink(path) else path

    def _in_store(self, text: str) -> str:
        text = text.removeprefix(posixpath.join(self._shown, ""))
        inner = posixpath.normpath(text)
        if "://" in text or inner.partition("/")[0] in ("", ".."):
            return ""
        # A web server would take %2e%2e for the folder above.
        return self._inside + (quote(inner) if self._place.url.startswith("http") else inner)
