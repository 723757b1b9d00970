"""Checks that a job's inputs stay as they were, and apart from its output."""

import os
import re
from fnmatch import fnmatchcase
from functools import cache

from shardtool._core.errors import UsageError
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place
from shardtool._rows.references import threads_for
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.files import InputFile


def check_unchanged(inputs: Inputs) -> None:
    """Each file of a folder of media is checked as it is read, so only its metadata is here."""
    files = inputs.files + inputs.companions
    described = [
        InputFile(str(file.place / path), file.place / path, stat)
        for file in files
        for path, stat in (file.listing.metadata if file.listing else ())
    ]
    files = [f for f in files if f.spool is None and not (f.is_copy or f.listing)] + described
    # Such a store was asked for the stamp with every read.
    files = [file for file in files if not file.place.backend.has_content_stamps]
    threads = threads_for([file.place for file in files])
    list(ordered_map(InputFile.check_unchanged, files, threads))


def check_apart(inputs: Inputs, of_steps: list[Place], output: Place, extension: str) -> None:
    """An output among its inputs would be read by the next run, or replace what it is made of."""
    target = output.resolved()
    shard = (output / f"part-00000-of-00001{extension}").path.split("/")
    files = [file for file in inputs.files + inputs.companions if file.spool is None]
    resolved_folder = cache(Place.resolved)
    for place in (*inputs.roots, *of_steps, *(file.place for file in files if not file.listing)):
        is_plain = place.is_local and not os.path.islink(place.path)
        found = resolved_folder(place.parent) / place.name if is_plain else place.resolved()
        is_pattern = re.search(r"[*?\[]", place.path) and place.is_local == output.is_local
        if (
            target.holds(found)
            or found.holds(target)
            or (is_pattern and _could_reach(place.path.split("/"), shard))
        ):
            raise UsageError(
                f"The output {output} overlaps the input {place}. Choose a separate folder for -o."
            )


def check_rejects_apart(rejects: Place, inputs: Inputs) -> None:
    for root in inputs.roots:
        if root.resolved().holds(rejects.resolved()) or _could_reach(
            root.path.split("/"), rejects.path.split("/")
        ):
            raise UsageError(
                f"--rejects {rejects} would be a part of the input {root}. Choose another place."
            )


def _could_reach(pattern: list[str], path: list[str]) -> bool:
    """Whether the pattern matches the path, or a folder above it."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return _could_reach(pattern[1:], path) or _could_reach(pattern, path[1:])
    return fnmatchcase(path[0], pattern[0]) and _could_reach(pattern[1:], path[1:])
