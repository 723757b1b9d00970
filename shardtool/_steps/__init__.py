"""What is done to rows between reading and writing. Each step is a file, and a line below."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyarrow as pa

from shardtool._core import names
from shardtool._options.spec import Spec
from shardtool._rows.selection import Selection
from shardtool._rows.stretch import Stretch
from shardtool._sources.reader import Request
from shardtool._steps.adapt import Adapt
from shardtool._steps.arrange import Arrange
from shardtool._steps.bad_casts import DropBadCasts
from shardtool._steps.base import Step
from shardtool._steps.cast import Cast
from shardtool._steps.categorify import Categorify
from shardtool._steps.collect import Collect
from shardtool._steps.dedupe import Dedupe
from shardtool._steps.derive import Derive
from shardtool._steps.earlier import Earlier
from shardtool._steps.embed import Embed
from shardtool._steps.find_files import FindFiles
from shardtool._steps.follow import Follow
from shardtool._steps.ledger import Ledger
from shardtool._steps.pack import Pack
from shardtool._steps.rename import Rename
from shardtool._steps.sample import Sample
from shardtool._steps.schema import PinSchema
from shardtool._steps.split import Split
from shardtool._steps.split_by import SplitBy
from shardtool._steps.split_by_file import SplitByFile
from shardtool._steps.stack import Stack
from shardtool._steps.standardize import Standardize
from shardtool._steps.stratify import Stratify
from shardtool._steps.tokenize import Tokenize
from shardtool._steps.unwrap import Unwrap
from shardtool._steps.where import Where

# In the order in which they run, whatever the order of the flags.
STEPS: list[type[Step]] = [
    Rename,
    PinSchema,
    Cast,
    DropBadCasts,
    Derive,
    Where,
    Sample,
    Dedupe,
    FindFiles,
    Split,
    Stratify,
    SplitBy,
    SplitByFile,
    Categorify,
    Standardize,
    Arrange,
    Collect,
    Embed,
    Tokenize,
    Pack,
    Stack,
    Unwrap,
    Adapt,
]


def steps_for(
    spec: Spec, storage: Mapping[str, Any] | None, base: Earlier | None = None
) -> list[Step]:
    """Those that are asked for. Raises UsageError."""
    kinds: list[type[Step]] = [*STEPS, Follow] if base else STEPS
    steps = [kind(spec, storage, base) for kind in kinds if kind.is_asked(spec)]
    for number, step in enumerate(steps):
        step.used_later = [pattern for later in steps[number + 1 :] for pattern in later.uses]
    return steps


def request_for(spec: Spec, steps: Sequence[Step], **more: Any) -> Request:
    """What the steps need of the inputs."""
    return Request(
        spec.reading,
        spec.columns,
        keys=tuple(pattern for step in steps for pattern in step.keys),
        uses=tuple(pattern for step in steps for pattern in step.uses),
        made=frozenset(name for step in steps for name in step.makes),
        limit=spec.limit,
        keeps_splits=spec.order.keep_splits,
        requires_splits=spec.order.keep_splits,
        **more,
    )


def plan_steps(steps: Sequence[Step], columns: Selection) -> tuple[list[Step], Selection]:
    """Those that have something to do, and the columns that come out of the last."""
    for step in steps:
        if step.has_pass or step.makes:  # it would meet values whose types do not mix
            columns.checked()
        columns = step.after = step.columns(columns)
    return [step for step in steps if step.says], columns.checked()


def output_of(columns: Selection, request: Request) -> pa.Schema:
    """--columns also gives a place to those that steps make."""
    output, known = columns.output, columns.renamed
    patterns = names.separated(request.columns.keep, known)
    if request.made.isdisjoint(map(str.strip, patterns)):
        return output
    found = [names.match_any([pattern], list(known)) for pattern in patterns]
    asked = [known[name] for each in found for name in known if name in each]
    return pa.schema(
        output.field(n) for n in dict.fromkeys(asked + output.names) if n in output.names
    )


def run_steps(steps: Sequence[Step], stretches: list[Stretch], ledger: Ledger) -> list[Stretch]:
    for step in steps:
        stretches = step.apply_to_splits(stretches, ledger)
    starts = accumulate((len(each.rows) for each in stretches), initial=0)
    return [replace(each, start=start) for each, start in zip(stretches, starts, strict=False)]
