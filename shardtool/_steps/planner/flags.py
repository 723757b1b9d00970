"""The one place that turns the flags of `convert` into a list of steps.

The flags always run in one order. Unlike steps, they may use a column that --columns or --drop
keeps out of the output, so such a column is dropped last.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._core.names import match_any, match_some, separated
from shardtool._core.words import listed
from shardtool._options.flags import Flags
from shardtool._steps import step_named
from shardtool._steps.planner.base import Step

Patterns = Sequence[str]


def steps_from_flags(flags: Flags, names: Sequence[str] | None = None) -> list[Step]:
    """`names` are the input's columns. Without them, the columns that the flags mention stand in.

    Patterns stay as they were typed wherever they match the same columns as a step would.
    """
    if not flags.keep and not flags.drop:
        columns = _Columns(flags, [] if names is None else names)
        return list(_changes(flags, columns, []))
    columns = _Columns(flags, _mentioned(flags) if names is None else names)
    columns.keep_needed(list(_changes(flags, columns, [])))
    return [*columns.first_steps(), *_changes(flags, columns, columns.last_steps())]


def _step(name: str, *settings: Any) -> Step:
    return step_named(name)(*settings)


def _changes(flags: Flags, columns: "_Columns", last: list[Step]) -> Iterator[Step]:
    pick = columns.pick
    if flags.limit is not None:
        yield _step("limit", flags.limit)
    if flags.rename:
        yield _step("rename", flags.rename)
    if flags.cast:
        casts = [(one, kind) for own, kind in flags.cast for one in pick([own], is_derived=False)]
        yield _step("cast", tuple(casts))
    yield from (_step("derive", (definition,)) for definition in flags.derive)
    yield from (_step("where", condition) for condition in flags.where)
    if flags.sample is not None:
        yield _step("sample", flags.sample, pick(flags.group_by))
    if flags.dedupe:
        yield _step("dedupe", pick(flags.dedupe))
    rest = list(_splitting_and_ordering(flags, columns))
    embed = [_step("embed", pick(flags.embed), flags.embed_root)] if flags.embed else []
    # A path that is also a key must stay text until the rows have moved.
    is_key = any(columns.overlap(step.reads, flags.embed) for step in rest)
    yield from rest + embed if is_key else embed + rest
    for own, tokenizer in columns.without_overlap(flags.tokenize):
        yield _step("tokenize", own, tokenizer)
    if flags.pack is not None:
        tokens = pick([pattern for pattern, _ in flags.tokenize])
        yield from [] if tokens else last
        yield _step("pack", tokens, flags.pack, flags.pack_separator)
        return
    if flags.stack:
        yield _step("stack", tuple((n, one) for n, own in flags.stack for one in pick([own])))
    yield from last


def _splitting_and_ordering(flags: Flags, columns: "_Columns") -> Iterator[Step]:
    pick = columns.pick
    group_by, order = pick(flags.group_by), flags.sort_by
    if flags.splits:
        if group_by and flags.split_key and columns.outside(flags.split_key, group_by):
            raise UsageError(
                "--split-key must name columns of --group-by, or a group could straddle splits."
            )
        key = pick(flags.split_key) or group_by
        yield _step("split", flags.splits, key, pick(flags.stratify), flags.split_salt)
    if flags.split_by is not None:
        yield _step("split-by", flags.split_by)
    if twice := columns.overlap(flags.categorify, [own for own, _ in flags.standardize]):
        raise UsageError(f"--categorify and --standardize both name {listed(twice)}.")
    if flags.categorify:
        yield _step("categorify", pick(flags.categorify), flags.fit_on)
    for own, kind in columns.without_overlap(flags.standardize):
        yield _step("standardize", own, kind, flags.fit_on)
    if group_by and (flags.shuffle or not flags.collect):
        yield _step("group", group_by, order)
    if flags.shuffle:
        yield _step("shuffle")
    if order and not group_by:
        yield _step("sort", order)
    if flags.collect:
        yield _step("collect", pick(flags.collect), group_by, order, flags.last, flags.min_group)


def _mentioned(flags: Flags) -> list[str]:
    """A pattern stands for itself here, as a column with that very name would."""
    steps, old = _changes(flags, _Columns(flags, []), []), {new: o for o, new in flags.rename}
    found = [*flags.keep, *flags.drop, *old.values()]
    for step in steps:
        expression = getattr(step, "expression", None)
        found += expression.names if expression else step.reads
    made = {name for name, _ in flags.derive + flags.stack}
    names = (old.get(name.strip(), name.strip()) for name in separated(found, ()))
    return [name for name in dict.fromkeys(names) if name not in made]


class _Columns:
    """Which columns the flags write, and which they only use."""

    def __init__(self, flags: Flags, names: Sequence[str]) -> None:
        self._flags, self._inputs, self._new = flags, list(names), dict(flags.rename)
        self._derived = list(dict(flags.derive))
        known, self._made = set(names), {*self._derived, *dict(flags.stack)}
        self._keep, self._drop = (
            [p for p in separated(own, known) if p in known or p.strip() not in self._made]
            for own in (flags.keep, flags.drop)
        )
        dropped = match_any(self._drop, names)
        kept = match_some(self._keep, names) if flags.keep else names
        self._written = [name for name in kept if name not in dropped]
        written = set(self._written)
        taken = set(self._renamed(self._written))
        self._others = [n for n in names if n not in written and self._new.get(n, n) not in taken]
        # Where the input has such a column, that is the one which --drop means.
        unwanted = {name.strip() for name in separated(flags.drop, self._derived)}
        self._hidden_derived = unwanted.difference(known - written).intersection(self._derived)
        self._first_drop: list[str] = []
        self._first_keep: list[str] = []
        self._present: list[str] | None = None  # The first steps leave these columns.

    def _renamed(self, names: Sequence[str]) -> list[str]:
        return [self._new.get(name, name) for name in names]

    def _at_step(self, names: Sequence[str], is_derived: bool = True) -> list[str]:
        return list(dict.fromkeys([*self._renamed(names), *(self._derived if is_derived else ())]))

    def _matched(self, patterns: Patterns, is_derived: bool = True) -> list[str]:
        """A pattern passes over the columns that are not written, unless it matches no other."""
        written = self._at_step(self._written, is_derived)
        written = [name for name in written if name not in self._hidden_derived]
        every = self._at_step([*self._written, *self._others], is_derived)
        found = (
            match_some([one], written) or match_some([one], every) or [one]
            for one in separated(patterns, set(every))
        )
        return list(dict.fromkeys(name for each in found for name in each))

    def pick(self, patterns: Patterns, is_derived: bool = True) -> tuple[str, ...]:
        if not patterns or not (self._flags.keep or self._flags.drop):
            return tuple(patterns)
        exact = self._matched(patterns, is_derived)
        is_same = self._present is not None and exact == match_some(
            patterns, self._at_step(self._present, is_derived)
        )
        return tuple(patterns if is_same else exact)

    def overlap(self, some: Patterns, others: Patterns) -> list[str]:
        return sorted(set(self._matched(some)) & set(self._matched(others))) if some else []

    def outside(self, some: Patterns, others: Patterns) -> bool:
        every = self._at_step(self._inputs)
        return not match_any(some, every) <= match_any(others, every)

    def without_overlap(
        self, pairs: Sequence[tuple[str, str]]
    ) -> Iterator[tuple[tuple[str, ...], str]]:
        """The columns for each setting. Where patterns overlap, the last one wins."""
        runs = [([own for own, _ in run], value) for value, run in groupby(pairs, lambda p: p[1])]
        for number, (patterns, value) in enumerate(runs, 1):
            taken = set(self.overlap(patterns, [p for later, _ in runs[number:] for p in later]))
            if not taken:
                yield self.pick(patterns), value
            elif left := tuple(name for name in self._matched(patterns) if name not in taken):
                yield left, value

    def keep_needed(self, steps: Sequence[Step]) -> None:
        """Decide which columns can go at once, given the steps that the other flags make."""
        used = [pattern for step in steps for pattern in step.reads]
        used += self._matched(self._flags.collect)
        found = match_any(used, self._at_step([*self._written, *self._others]))
        needed = [name for name in self._others if self._new.get(name, name) in found]
        inputs = self._inputs
        is_matched = all(match_some([pattern], inputs) for pattern in self._keep)
        if is_matched and not self._written and not needed:  # A column stays until one is derived.
            self._present = inputs
            return
        self._first_drop = [p for p in self._drop if not match_some([p], needed)]
        dropped = match_any(self._first_drop, inputs)
        self._present = left = [name for name in inputs if name not in dropped]
        if self._flags.keep:
            keep = [p for p in self._keep if match_some([p], left) or not match_some([p], inputs)]
            matched = match_any(keep, left)
            self._first_keep = keep + [name for name in needed if name not in matched]
            self._present = match_some(self._first_keep, left)

    def first_steps(self) -> Iterator[Step]:
        if self._first_drop:
            yield _step("drop", tuple(self._first_drop))
        if self._first_keep:
            yield _step("columns", tuple(self._first_keep))

    def last_steps(self) -> list[Step]:
        flags = self._flags
        stacked = set(self._matched([own for _, own in flags.stack]))

        def at_end(names: list[str]) -> list[str]:
            return list(
                dict.fromkeys([*(n for n in names if n not in stacked), *dict(flags.stack)])
            )

        # A column that is collected or tokenised is written, whatever was said of its source.
        remade = self._matched([*flags.collect, *(own for own, _ in flags.tokenize)])
        remade = sorted(set(remade).difference(self._matched(flags.group_by)))
        replaced = sorted(set(self._renamed(self._others)) & {*remade, *self._derived})
        written = self._at_step([*self._written, *replaced])
        wanted = at_end([n for n in written if n not in self._hidden_derived or n in remade])
        present = at_end(self._at_step(self._present or []))
        if self._made.intersection(map(str.strip, separated(flags.keep, set(present)))):
            asked = match_some(self._renamed(separated(flags.keep, set(self._inputs))), wanted)
            wanted = list(dict.fromkeys([*asked, *wanted]))
        kept = set(wanted)
        if [name for name in present if name in kept] != wanted:
            return [_step("columns", _as_typed(flags.keep, wanted, present))]
        late = [p for p in separated(flags.drop, set(present)) if p not in self._first_drop]
        gone = [name for name in present if name not in kept]
        return [_step("drop", _as_typed(late, gone, present, is_ordered=False))] if gone else []


def _as_typed(
    patterns: Patterns, exact: list[str], names: list[str], is_ordered: bool = True
) -> tuple[str, ...]:
    found = match_some(patterns, names)
    is_same = found == exact if is_ordered else set(found) == set(exact)
    matches_all = all(match_some([one], names) for one in separated(patterns, set(names)))
    return tuple(patterns if is_same and matches_all else exact)


def reusing(fitted: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The flags that apply all that a dataset learnt, which is what --fitted alone means."""
    has_flag = ("file", "mean", "tokenizer")
    if others := [
        key
        for key, entry in fitted.items()
        if key.rpartition("#")[0] in fitted or entry.keys().isdisjoint(has_flag)
    ]:
        raise UsageError(
            f"--fitted: no flag can repeat what that dataset learnt about {listed(others)}. Give "
            "the dataset to --recipe too."
        )
    return {
        "categorify": tuple(name for name, entry in fitted.items() if "file" in entry),
        "standardize": tuple((n, entry["type"]) for n, entry in fitted.items() if "mean" in entry),
    }
