"""All that `inspect` says of some paths."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

from shardtool._core.arrow.schema import schema_to_json
from shardtool._core.classes import frozen
from shardtool._core.notices import summarised
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place
from shardtool._core.words import MB
from shardtool._dataset.commit import COMMAND
from shardtool._dataset.manifest import MANIFEST, SHARD_NAME, WORK_FOLDER, Manifest
from shardtool._diagnose.families import common_folder, families
from shardtool._diagnose.files import SAMPLE, Described, describe
from shardtool._diagnose.findings import Finding, findings_of
from shardtool._diagnose.fixes import Family, Limits, argument, file_argument, new_output, pattern
from shardtool._diagnose.readers import reader_findings
from shardtool._options.command import flags_for
from shardtool._options.declare import parsed
from shardtool._options.reading import Access, Reading
from shardtool._sources.discovery.inputs import Inputs, Unfinished
from shardtool._sources.registry import format_by_name

UNFINISHED = "unfinished-dataset"
_MOST_OBSTACLES = 8
_COUNTED_WHOLE = 300 * MB  # of local text and records; beyond that, files are sampled


@frozen
class Table:
    """A family of files, as it is shown."""

    name: str
    files: list[Described]
    manifest: Manifest | None = None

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
            "findings": [finding.to_json() for finding in self.findings],
            "errors": self.errors,
        }


def inspect(
    paths: list[str], options: Mapping[str, Any], limits: Limits, context: Context
) -> Report:
    how, flags = parsed(Reading, options), flags_for(options)
    inputs = Inputs(
        paths, parsed(Access, options).storage_options, context.scratch, strict=False, how=how
    )
    sizes = (
        f.stat.size * (8 if f.compression or f.name.endswith("z") else 1) for f in inputs.files
    )
    tasks = [
        (
            file,
            not file.listing
            and file.stat.size > SAMPLE // 8
            and (total > _COUNTED_WHOLE or not file.place.is_local),
        )
        for file, total in zip(inputs.files, accumulate(sizes), strict=True)
    ]
    threads = 1 if all(file.place.is_local for file in inputs.files) else 8
    described = list(
        ordered_map(lambda task: describe(task[0], how, task[1], context), tasks, threads)
    )

    errors = [str(fault) for fault in inputs.faults if not isinstance(fault, Unfinished)]
    errors += [each.error for each in described if each.error]
    findings = [_unfinished(f.folder, flags) for f in inputs.faults if isinstance(f, Unfinished)]
    tables = []
    loose: list[Described] = []
    by_dataset: dict[Place, list[Described]] = defaultdict(list)
    for each in described:
        is_shard = each.file.shard and each.file.place.parent in inputs.datasets
        (by_dataset[each.file.place.parent] if is_shard else loose).append(each)
    for folder, manifest in inputs.datasets.items():
        tables.append(Table(str(folder), by_dataset[folder], manifest))
        for family in _splits(folder, manifest, by_dataset[folder], flags):
            findings += findings_of(family, limits)
        shards = [each for each in by_dataset[folder] if not each.error]
        whole = Family(
            shards, [argument(folder)], folder, flags + ["--keep-splits"] * bool(manifest.splits)
        )
        findings += reader_findings(whole, manifest, limits, context)
    groups = families([each for each in loose if not each.error])
    is_all = len(groups) == 1 and not (inputs.faults or errors or inputs.datasets)
    for files in groups:
        root = next((r for r in inputs.roots if r.holds(files[0].file.place)), files[0].file.place)
        own = files[0].file.place if len(files) == 1 else common_folder(files)
        is_root = len(groups) == 1 and root.holds(own)
        name = files[0].file.name if len(files) == 1 else str(root if is_root else own)
        tables.append(Table(name, files))
        named = (
            list(map(argument, inputs.roots)) if is_all else [file_argument(f.file) for f in files]
        )
        beside = inputs.roots[0] if is_all and inputs.roots else root
        if len(groups) > 1 and root != files[0].file.place:  # each needs an output of its own
            beside = _named_after(root, files[0].file.place if own == root else own)
        family = Family(files, ["-"] if files[0].file.is_copy else named, beside, flags)
        findings += [*findings_of(family, limits), *reader_findings(family, None, limits, context)]
    tables += [Table(each.file.name, [each]) for each in loose if each.error]
    if not any(map(os.path.isabs, paths)):
        findings = list(map(_with_relative_paths, findings))
    return Report(tables, findings, errors, summarised(inputs.notices))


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


def _splits(
    folder: Place, manifest: Manifest, files: list[Described], flags: list[str]
) -> Iterator[Family]:
    for split in manifest.splits or [None]:
        own = [f for f in files if f.file.shard and f.file.shard.split == split and not f.error]
        inputs = pattern(folder, f"{split}-[0-9]*-of-*") if split else argument(folder)
        if own:
            yield Family(
                own, [inputs], folder.parent / f"{folder.name}-{split}" if split else folder, flags
            )


def _unfinished(folder: Place, flags: list[str]) -> Finding:
    reason = f"{folder} has no {MANIFEST}: its conversion is still running, or was cut off."
    with suppress(ValueError, TypeError):
        words = json.loads((folder / WORK_FOLDER / COMMAND).read() or b"")
        command = ["shardtool", "convert", *map(str, words), "-o", argument(folder)]
        if words:  # a Python caller's rows have no command
            return Finding(UNFINISHED, f"{reason} The same command resumes it.", command)
    shards = sorted(filter(SHARD_NAME.fullmatch, folder.children()))
    if not shards:
        return Finding(UNFINISHED, f"{reason} Run the command that made it again.", None)
    command = ["shardtool", "convert", pattern(folder, "*-of-*"), "-o", new_output(folder), *flags]
    format = format_by_name(shards[0]) or "parquet"
    command += ["-f", format] + ["--lossless"] * (format == "tfrecord")
    advice = (
        "Best run the command that made it again. This one only saves the shards that are there."
    )
    return Finding(UNFINISHED, f"{reason} {advice}", command)
