"""Looking at an input that `convert` would refuse. Looking loses nothing, so the risk is taken."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from shardtool._core.errors import ShardtoolError
from shardtool._core.risks import RISKS
from shardtool._options.reading import Reading

T = TypeVar("T")


def risk_in(error: ShardtoolError) -> str | None:
    """The kind that `--allow` would need, if this error is a refusal."""
    return next((risk for risk in RISKS if f"use --allow {risk}." in str(error)), None)


def despite_refusals(read: Callable[[Reading], T], how: Reading, refusals: list[str]) -> T:
    """Read again with each risk allowed in turn. What was refused is added to `refusals`."""
    while True:
        try:
            return read(how)
        except ShardtoolError as error:
            if (risk := risk_in(error)) is None or risk in how.allow:
                raise
            refusals.append(str(error))
            how = replace(how, allow=(*how.allow, risk))
