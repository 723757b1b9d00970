"""All that `inspect` says of some paths."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from shardtool._core import names
from shardtool._core.arrow.schema import schema_to_json
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.notices import summarised
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place
from shardtool._core.words import MB
from shardtool._dataset.commit import COMMAND
from shardtool._dataset.file_names import MANIFEST, SHARD_NAME, WORK_FOLDER
from shardtool._dataset.manifest import Manifest
from shardtool._diagnose.families import common_folder, families
from shardtool._diagnose.files import SAMPLE, Described, describe
from shardtool._diagnose.findings import Finding, findings_of
from shardtool._diagnose.fixes import Family, Limits, argument, file_argument, new_output, pattern
from shardtool._diagnose.readers import reader_findings
from shardtool._diagnose.refusals import despite_refusals, risk_in
from shardtool._options.command import flags_for
from shardtool._options.declare import parsed
from shardtool._options.reading import Access, Reading
from shardtool._sources.discovery.inputs import Inputs, Unfinished
from shardtool._sources.files import InputFile
from shardtool._sources.registry import format_by_name

if TYPE_CHECKING:
    from shardtool._diagnose.looking import Contents, Looking

UNFINISHED, REFUSED = "unfinished-dataset", "refused"
_MOST_OBSTACLES = 8
# Local text and records are counted up to this size, and sampled beyond it.
_COUNTED_WHOLE = 300 * MB


@frozen
class Table:
    """A family of files, as it is shown."""

    name: str
    files: list[Described]
    manifest: Manifest | None = None
    contents: "Contents | None" = None  # Only --stats finds these.

    @property
    def notices(self) -> list[str]:
        found = summarised((each.file.name, n) for each in self.files for n in each.notices)
        return found + [text for each in self.files for text in each.obstacles][:_MOST_OBSTACLES]


@frozen
class Report:
    tables: list[Table]
    findings: list[Finding]
    errors: list[str]
    notices: list[str]

    def to_json(self) -> dict[str, Any]:
        files = [each for table in self.tables for each in table.files]
        first = next((each.schema for each in files if each.schema is not None), None)
        return {
            "rows": sum(each.rows or 0 for each in files),
            "rows_estimated": any(each.is_estimate for each in files),
            "bytes": sum(each.file.stat.size for each in files),
            "schema": None if first is None else schema_to_json(first),
            "files": [each.to_json(each is files[0] or each.schema != first) for each in files],
            "datasets": [
                {
                    "path": t.name,
                    "format": m.format,
                    "rows": m.rows,
                    "splits": m.splits,
                    "stats": m.stats,
                }
                for t in self.tables
                if (m := t.manifest)
            ],
            "profiles": [
                {"path": t.name, **t.contents.figures, "notices": t.contents.notices}
                for t in self.tables
                if t.contents
            ],
            "findings": [finding.to_json() for finding in self.findings],
            "errors": self.errors,
        }


def inspect(
    paths: list[str],
    options: Mapping[str, Any],
    limits: Limits,
    context: Context,
    looking: "Looking | None" = None,
) -> Report:
    how, flags = parsed(Reading, options), flags_for(options)
    find = partial(_found, paths, parsed(Access, options).storage_options, context)
    refusals: list[str] = []
    inputs = despite_refusals(find, how, refusals)
    described = _described(inputs, how, context)
    errors = [str(fault) for fault in inputs.faults if not isinstance(fault, Unfinished)]
    errors += [each.error for each in described if each.error]
    findings = [_unfinished(f.folder, flags) for f in inputs.faults if isinstance(f, Unfinished)]
    findings += [Finding(REFUSED, reason, None) for reason in refusals]
    if looking and (columns := {n: None for each in described for n in _names_in(each)}):
        names.match(looking.key, list(columns), "--key")
    tables = []
    for table, family in _tables(inputs, described, flags):
        refused = [reason for each in family.files for reason in each.refusals]
        own = [*findings_of(family, limits)] if family.files else []
        own += reader_findings(family, table.manifest, limits, context)
        if looking and family.files and all(each.schema is not None for each in family.files):
            from shardtool._diagnose.looking import look_at

            look = partial(look_at, family, table.manifest, inputs, looking, limits, context)
            try:
                contents = despite_refusals(look, how, refused)
                table, own = replace(table, contents=contents), contents.findings + own
            except DataError as error:
                errors.append(f"{table.name} could not be profiled. {error}")
        tables.append(table)
        findings += [Finding(REFUSED, r, None) for r in dict.fromkeys(refused[:_MOST_OBSTACLES])]
        # A fix would be refused too, and only the user may accept the risk.
        findings += [replace(f, command=None) for f in own] if refusals or refused else own
    if not any(map(os.path.isabs, paths)):
        findings = list(map(_with_relative_paths, findings))
    return Report(tables, findings, errors, summarised(inputs.notices))


def _names_in(described: Described) -> list[str]:
    own = [] if described.schema is None else described.schema.names
    return own + [name for name, _ in described.file.partition if name not in own]


def _found(
    paths: list[str], storage: Mapping[str, Any] | None, context: Context, how: Reading
) -> Inputs:
    inputs = Inputs(paths, storage, context.scratch, strict=False, how=how)
    if refusal := next(filter(risk_in, inputs.faults), None):
        raise refusal
    return inputs


def _described(inputs: Inputs, how: Reading, context: Context) -> list[Described]:
    def one(task: tuple[InputFile, int]) -> Described:
        file, size_so_far = task
        is_costly = size_so_far > _COUNTED_WHOLE or not file.place.is_local
        is_sampled = is_costly and not file.listing and file.stat.size > SAMPLE // 8
        return describe(file, how, is_sampled, context)

    sizes = (
        f.stat.size * (8 if f.compression or f.name.endswith("z") else 1) for f in inputs.files
    )
    threads = 1 if all(file.place.is_local for file in inputs.files) else 8
    return list(ordered_map(one, zip(inputs.files, accumulate(sizes), strict=True), threads))


def _tables(
    inputs: Inputs, described: list[Described], flags: list[str]
) -> Iterator[tuple[Table, Family]]:
    """Each table, with those of its files that can be read."""
    loose: list[Described] = []
    by_dataset: dict[Place, list[Described]] = defaultdict(list)
    for each in described:
        if each.file.shard and each.file.dataset in inputs.datasets:
            each.split = each.file.shard.split
            by_dataset[each.file.dataset].append(each)
        else:
            loose.append(each)
    for folder, manifest in inputs.datasets.items():
        shards = [each for each in by_dataset[folder] if not each.error]
        family = Family(shards, [argument(folder)], folder, flags, manifest.reader)
        yield Table(str(folder), by_dataset[folder], manifest), family
    damaged = [each for each in loose if each.error]
    groups = families([each for each in loose if not each.error])
    is_all = len(groups) == 1 and not (inputs.faults or damaged or inputs.datasets)
    for files in groups:
        root = next((r for r in inputs.roots if r.holds(files[0].file.place)), files[0].file.place)
        own = files[0].file.place if len(files) == 1 else common_folder(files)
        is_root = len(groups) == 1 and root.holds(own)
        name = files[0].file.name if len(files) == 1 else str(root if is_root else own)
        named = (
            list(map(argument, inputs.roots)) if is_all else [file_argument(f.file) for f in files]
        )
        beside = inputs.roots[0] if is_all and inputs.roots else root
        # Each group needs an output of its own.
        if len(groups) > 1 and root != files[0].file.place:
            beside = _named_after(root, files[0].file.place if own == root else own)
        yield (
            Table(name, files),
            Family(files, ["-"] if files[0].file.is_copy else named, beside, flags),
        )
    for each in damaged:
        yield Table(each.file.name, [each]), Family([], [], each.file.place, flags)


def _named_after(root: Place, part: Place) -> Place:
    while re.search(r"[*?\[]", root.path) and root.stat() is None:
        root = root.parent
    inner = re.sub(r"\W+", "-", part.path.removeprefix(root.path))
    return root.parent / (root.name.partition(".")[0] + inner)


def _with_relative_paths(finding: Finding) -> Finding:
    """As the user typed them. The command of an unfinished job stays as it was recorded."""
    if finding.code == UNFINISHED or not finding.command:
        return finding
    here = os.path.join(os.getcwd(), "")
    words = [re.sub(f"^{re.escape(here)}(?=\\w)", "", word) for word in finding.command]
    return replace(finding, command=words)


def _unfinished(folder: Place, flags: list[str]) -> Finding:
    reason = f"{folder} has no {MANIFEST}: its conversion is still running, or was cut off."
    with suppress(ValueError, TypeError):
        words = json.loads((folder / WORK_FOLDER / COMMAND).read() or b"")
        command = ["shardtool", "convert", *map(str, words), "-o", argument(folder)]
        if words:  # Rows that came from Python have no command.
            return Finding(UNFINISHED, f"{reason} The same command resumes it.", command)
    shards = sorted(filter(SHARD_NAME.fullmatch, folder.children()))
    if not shards:
        return Finding(UNFINISHED, f"{reason} Run the command that made it again.", None)
    command = ["shardtool", "convert", pattern(folder, "*-of-*"), "-o", new_output(folder), *flags]
    format = format_by_name(shards[0]) or "parquet"
    command += ["-f", format, "--allow", "gaps"]
    advice = (
        "Best run the command that made it again. This one only saves the shards that are there."
    )
    return Finding(UNFINISHED, f"{reason} {advice}", command)
