"""What in the rows themselves would ruin a model, and the one command that mends all of it."""

import math
import shlex
from collections import Counter
from dataclasses import field

import pyarrow as pa

from shardtool._core.arrow.meanings import WRAPPED_FILE
from shardtool._core.arrow.schema import is_listlike, is_nested, item_type
from shardtool._core.classes import mutable
from shardtool._core.words import brief, counted, listed
from shardtool._dataset.manifest import Manifest
from shardtool._diagnose.contents.classes import missing_classes
from shardtool._diagnose.contents.drift import drifts_in
from shardtool._diagnose.contents.leaks import Overlap, overlap_of_keys, overlap_of_rows
from shardtool._diagnose.profile import Profile
from shardtool._diagnose.profile.column import MOST_BAD_FILES, VALUE, ColumnProfile
from shardtool._diagnose.profile.leaves import MEDIA, TEXT, Leaf
from shardtool._diagnose.profile.samples import text_of
from shardtool._sources.webdataset import KEY

LEAK, DRIFT, MISSING_CLASS, BAD_MEDIA = "leak", "drift", "missing-class", "bad-media"
CODES = (LEAK, DRIFT, MISSING_CLASS, BAD_MEDIA)
_MOST_NAMED = 3
_FEW_ROWS = 20  # A smaller split may well have only nulls in a column by chance.
_LONGEST_CATEGORY = 32  # Texts of more characters do not coincide by chance.


@mutable
class Verdict:
    reasons: list[tuple[str, str]] = field(default_factory=list)  # Each follows its code.
    notices: list[str] = field(default_factory=list)
    marked: dict[str, list[str]] = field(default_factory=dict)  # The codes, by column.
    flags: list[str] = field(default_factory=list)  # These mend all that was found.
    media_steps: list[str] = field(default_factory=list)  # For more bad files than can be listed.

    def add(self, code: str, reason: str, columns: list[str]) -> None:
        self.reasons.append((code, reason))
        for name in columns:
            self.marked.setdefault(name, []).append(code)


def judge(
    profile: Profile, key: list[str], manifest: Manifest | None, source_column: str | None
) -> Verdict:
    verdict = Verdict()
    _check_media(profile, verdict)
    if sum(map(bool, profile.rows.sizes.values())) < 2:
        if key:
            verdict.notices.append("--key has nothing to compare, as there are no two splits.")
        return verdict
    is_random, recorded_key = _recorded_split(manifest, profile.rows.schema)
    together = key or recorded_key  # The rows that are alike in these must stay in one split.
    must_split = bool(key) and _check_keys(profile, key, verdict)
    columns, are_media = _identity(profile, source_column)
    overlap = (
        overlap_of_rows(profile.rows, columns, _telling(profile, columns)) if columns else Overlap()
    )
    is_leak = _check_rows(profile, columns, are_media, overlap, verdict)
    labels = _check_classes(profile, together, is_random, verdict)
    must_split |= _check_drift(profile, together, verdict) or bool(labels)

    is_flat = not any(is_nested(profile.rows.schema.field(name).type) for name in columns)
    has_copies = overlap.repeats and not _is_coincidence(profile, columns, overlap)
    # Rows that share a picture may differ otherwise, so they are moved and not dropped.
    must_split |= bool(is_leak and are_media and overlap.repeats and is_flat)
    if must_split and has_copies and is_flat and not together:
        together = columns
    elif is_leak or (must_split and has_copies and not together):
        verdict.flags += _naming("--dedupe", columns, profile)
        copies = counted(overlap.repeats + overlap.leaked.total(), "row")
        verdict.notices.append(f"The fix keeps the first of equal rows, so it drops {copies}.")
    if must_split:
        verdict.flags += _split_flags(profile, together, labels)
    return verdict


def _recorded_split(manifest: Manifest | None, schema: pa.Schema) -> tuple[bool, list[str]]:
    """Whether a `split` step made the splits, and by which of the columns that are still there."""
    for step in reversed(manifest.recipe.get("steps", []) if manifest else []):
        if step.startswith("split "):
            keys = [word[3:] for word in shlex.split(step)[2:] if word.startswith("by=")]
            return True, [name for name in ",".join(keys).split(",") if name in schema.names]
    return False, []


def _check_media(profile: Profile, verdict: Verdict) -> None:
    for leaf, by_split in profile.columns.items():
        faults = [own.faults for own in by_split.values()]
        for reason, count in sum((each.unchecked for each in faults), Counter[str]()).items():
            files = f"{counted(count, 'file')} in {brief(leaf.name)}"
            verdict.notices.append(f"Could not check {files}: {reason}.")
        if not (count := sum(each.count for each in faults)):
            continue
        bad = [file for each in faults for file in each.bad]
        examples = "; ".join(
            f"{profile.rows.name_of(file.row)} ({file.reason})" for file in bad[:_MOST_NAMED]
        )
        verdict.add(
            BAD_MEDIA,
            f"{counted(count, 'file')} in {brief(leaf.name)} cannot be decoded, and would stop "
            f"training midway: {examples}{'; and more' if count > _MOST_NAMED else ''}. "
            "The fix leaves such rows out.",
            [leaf.name],
        )
        if count <= MOST_BAD_FILES:
            verdict.flags += ["--where", _without(leaf, sorted({file.md5 for file in bad}))]
        else:
            verdict.media_steps.append(shlex.join([leaf.kind, leaf.name]))


def _without(leaf: Leaf, digests: list[str]) -> str:
    """SQL that is false for just the rows that hold a file with one of these digests."""

    spelled = ", ".join(f"$${digest}$$" for digest in digests)  # Quotes would need escaping.

    def holds(value: str, kind: pa.DataType, depth: int) -> str:
        if is_listlike(kind):
            inner = holds(f"f{depth}", item_type(kind), depth + 1)
            return f"list_bool_or([{inner} FOR f{depth} IN {value}])"
        data = f"{value}.bytes" if kind == WRAPPED_FILE else value
        return f"md5({data}) IN ({spelled})"

    column = ".".join('"' + name.replace('"', '""') + '"' for name in leaf.path)
    return f"({holds(column, leaf.type, 0)}) IS NOT TRUE"


def _identity(profile: Profile, source_column: str | None) -> tuple[list[str], bool]:
    """The columns that make two rows the same: their media if all have any, or else all."""
    media = [
        leaf.name
        for leaf, by_split in profile.columns.items()
        if leaf.kind in MEDIA
        and len(leaf.path) == 1
        and not is_listlike(leaf.type)
        and not any(own.summary["nulls"] for own in by_split.values())
    ]
    compared = {
        leaf.path[0]
        for leaf, by_split in profile.columns.items()
        if leaf.name not in (KEY, source_column) and not _marks_a_split(by_split, profile)
    }
    return media or [name for name in profile.rows.schema.names if name in compared], bool(media)


def _marks_a_split(by_split: dict[str, ColumnProfile], profile: Profile) -> bool:
    """A withheld label, or a column that holds the split's name, would hide every copy."""
    sizes = profile.rows.sizes
    summaries = {split: own.summary for split, own in by_split.items() if sizes[split]}
    has_values = {own["count"] > 0 for split, own in summaries.items() if sizes[split] >= _FEW_ROWS}
    is_constant = all(own["distinct"] == 1 and not own["nulls"] for own in summaries.values())
    differs = len({own["min"] for own in summaries.values()}) > 1
    return len(has_values) > 1 or (is_constant and differs and max(sizes.values()) > 1)


def _telling(profile: Profile, columns: list[str]) -> list[str]:
    """Two short columns whose values seldom repeat tell rows apart nearly as well as all do."""
    rows, compared, lengths = profile.rows.sizes[profile.reference], set(columns), {}
    for leaf, by_split in profile.columns.items():
        summary = by_split[profile.reference].summary
        if leaf.path[0] in compared and (summary["distinct"] or 0) > 0.95 * rows:
            lengths[leaf.path[0]] = summary["max_length"] or 0
    return sorted(lengths, key=lengths.__getitem__)[:2] or columns


def _leaked(overlap: Overlap, relation: str) -> str:
    pairs = overlap.leaked.most_common()
    parts = [
        f"{owner} has {relation} {counted(rows, 'row')} of {other}"
        for (owner, other), rows in pairs
    ]
    return "; ".join(parts[:_MOST_NAMED]) + ("; and more" if len(parts) > _MOST_NAMED else "")


def _check_keys(profile: Profile, key: list[str], verdict: Verdict) -> bool:
    rows = profile.rows
    overlap = overlap_of_keys(rows, key)
    if overlap.example:
        row = overlap.example[1]
        (batch,) = rows.together(key).read(rows.workers.context, row, row + 1)
        example = ", ".join(brief(text_of(column)) for column in batch.columns)
        verdict.add(
            LEAK,
            f"More than one split has {counted(overlap.values, 'value')} of {listed(key)}, such as "
            f"{example}: {_leaked(overlap, 'the key of')}. The fix splits anew by this key.",
            key,
        )
    return bool(overlap.example)


def _check_rows(
    profile: Profile, columns: list[str], are_media: bool, overlap: Overlap, verdict: Verdict
) -> bool:
    if not overlap.example:
        return False
    found = _leaked(overlap, "a copy of")
    if _is_coincidence(profile, columns, overlap):
        verdict.notices.append(f"{found}. The columns have so few values that chance explains it.")
        return False
    first, second = map(profile.rows.name_of, overlap.example)
    sameness = f"has the same {listed(columns)} as" if are_media else "is the same as"
    verdict.add(
        LEAK,
        f"{found}, so scores will be too good. For example, {second} {sameness} {first}.",
        columns if are_media else [],
    )
    return True


def _is_coincidence(profile: Profile, columns: list[str], overlap: Overlap) -> bool:
    """Whether unrelated rows would be equal this often, as with a few yes-or-no answers."""
    chance, compared, rows = 1.0, set(columns), profile.rows.sizes[profile.reference]
    for leaf, by_split in profile.columns.items():
        own = by_split[profile.reference]
        if leaf.path[0] not in compared or not own.summary["count"]:
            continue
        values = own.measures.get(VALUE)
        is_long = leaf.kind == TEXT and own.summary["max_length"] > _LONGEST_CATEGORY
        if values is None or is_long or is_nested(leaf.type):
            return False
        equal_pairs = float((values.counts * (values.counts - 1.0)).sum())
        present = values.total / rows
        chance *= (
            present**2 * equal_pairs / max(1, values.seen * (values.seen - 1)) + (1 - present) ** 2
        )
    total = profile.rows.edges[-1]
    expected = chance * total * (total - 1) / 2
    observed = overlap.repeats + overlap.leaked.total()
    return expected > 0.01 and observed <= expected + 5 * math.sqrt(expected) + 1


def _check_classes(
    profile: Profile, key: list[str], is_random: bool, verdict: Verdict
) -> list[Leaf]:
    """Gives the columns at fault."""
    faulty: list[Leaf] = []
    for leaf, counts, splits, is_chance in missing_classes(profile, key, is_random):
        named = [f"{brief(name)} ({counted(rows, 'row')})" for name, rows in counts.items()]
        more = f" and {len(named) - 5:,} more" if len(named) > 5 else ""
        found = (
            f"{profile.reference} has no row whose {brief(leaf.name)} is {', '.join(named[:5])}"
            f"{more}, though {' and '.join(splits)} {'has' if len(splits) == 1 else 'have'}."
        )
        if is_chance:
            verdict.notices.append(f"{found} Chance explains that for so few rows.")
        elif len(faulty) < _MOST_NAMED:
            verdict.add(
                MISSING_CLASS, f"{found} A model cannot learn what it never sees.", [leaf.name]
            )
            faulty.append(leaf)
    return faulty


def _check_drift(profile: Profile, key: list[str], verdict: Verdict) -> bool:
    if drifts := drifts_in(profile, key):
        reason = ". ".join(drift.text for drift in drifts[:_MOST_NAMED]) + "."
        if others := [drift.column for drift in drifts[_MOST_NAMED:]]:
            reason += f" Also different: {listed(others)}."
        reason += " Unless that is meant, split anew."
        verdict.add(DRIFT, reason, [drift.column for drift in drifts])
    return bool(drifts)


def _naming(flag: str, columns: list[str], profile: Profile) -> list[str]:
    if len(columns) > 1 and columns == profile.rows.schema.names:
        return [flag, "*"]
    return [f"{flag}={name}" for name in columns]


def _split_flags(profile: Profile, together: list[str], at_fault: list[Leaf]) -> list[str]:
    """Splits of the same sizes. Classes are dealt out evenly, unless rows must stay together."""
    sizes = profile.rows.sizes
    parts = {s: float(f"{size / sum(sizes.values()):.2g}") for s, size in sizes.items() if size}
    parts[max(parts, key=parts.__getitem__)] += 1 - sum(parts.values())
    words = ["--split", ",".join(f"{split}={part:.7g}" for split, part in parts.items())]
    if together:
        return words + _naming("--split-key", together, profile)
    labels = at_fault or [leaf for leaf in profile.columns if leaf.is_label][:1]
    flat = [leaf.name for leaf in labels if len(leaf.path) == 1 and not is_nested(leaf.type)]
    return words + _naming("--stratify", flat, profile)
