"""inspect --stats: reading the rows of one table, for its profile and for what it would ruin."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shardtool._core import names
from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Context, Reporter
from shardtool._dataset.manifest import Manifest
from shardtool._diagnose.contents import BAD_MEDIA, Verdict, judge
from shardtool._diagnose.findings import Finding
from shardtool._diagnose.fixes import Family, Limits, mending_command
from shardtool._diagnose.profile import profile_of
from shardtool._diagnose.profile.figures import figures_of
from shardtool._diagnose.profile.leaves import leaves_of
from shardtool._diagnose.profile.samples import Sampler, SampleRow
from shardtool._diagnose.profile.source import read_splits
from shardtool._options.reading import Reading
from shardtool._rows.rows import Rows
from shardtool._sources.discovery.inputs import Inputs


@frozen
class Looking:
    """What the user asked to see."""

    key: tuple[str, ...]
    wants_samples: bool
    prepare: Callable[[Rows], Rows]  # It applies --embed.
    reporter: Reporter


@frozen
class Contents:
    figures: dict[str, Any]
    findings: list[Finding]
    notices: list[str]
    marked: dict[str, list[str]]  # The codes of findings, by column.
    samples: list[SampleRow]


def look_at(
    family: Family,
    manifest: Manifest | None,
    inputs: Inputs,
    looking: Looking,
    limits: Limits,
    context: Context,
    how: Reading,
) -> Contents:
    context = replace(context, advance=looking.reporter.advance)
    rows = read_splits(inputs, family.files, how, looking.prepare, context, looking.reporter)
    patterns = names.separated(looking.key, rows.schema.names)
    has_key = all(names.match_any([pattern], rows.schema.names) for pattern in patterns)
    key = names.match_some(patterns, rows.schema.names) if has_key else []
    leaves = leaves_of(rows)
    sampler = Sampler(rows, leaves, family.beside, manifest) if looking.wants_samples else None
    profile = profile_of(rows, leaves, sampler.add if sampler else None)
    verdict = judge(profile, key, manifest, how.source_column)
    if not has_key:
        verdict.notices.append("--key was not checked here, as this table lacks a column of it.")
    return Contents(
        figures_of(profile),
        _findings(verdict, family, Limits(limits.largest_group, None)),
        verdict.notices + (sampler.notices if sampler else []),
        verdict.marked,
        sampler.finish() if sampler else [],
    )


def _findings(verdict: Verdict, family: Family, limits: Limits) -> list[Finding]:
    if not verdict.reasons:
        return []
    command = mending_command(family, limits, verdict.flags, "cleaned")
    for_media = command
    if verdict.media_steps:  # A job takes either steps or flags, so this is a job of its own.
        steps = [word for step in verdict.media_steps for word in ("--step", step)]
        for_media = mending_command(family, limits, [*steps, "--skip-bad-rows"], "decodable")
    return [
        Finding(code, reason, for_media if code == BAD_MEDIA else command)
        for code, reason in verdict.reasons
    ]
