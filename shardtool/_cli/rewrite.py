"""shardtool compact and shardtool delete"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from shardtool._cli.parameters import Json, flag, option
from shardtool._cli.terminal import Display, print_json, say
from shardtool._core.words import counted
from shardtool._options.declare import Given
from shardtool._options.panels import OTHERS

if TYPE_CHECKING:
    from shardtool._pipeline.rewrite.replacing import Rewritten

_Dataset = Annotated[str, typer.Argument(metavar="DATASET", help="A folder or URL.")]
_Quiet = Annotated[bool, flag(OTHERS, "Print nothing but errors.", "--quiet", "-q")]


def compact(
    given: Given,
    dataset: _Dataset,
    shard_size: Annotated[
        str | None, option(OTHERS, "Join up to this. Default: the dataset's own, or 256MB.", "SIZE")
    ] = None,
    json: Json = False,
    quiet: _Quiet = False,
) -> None:
    """Join a dataset's small shards.

    Rows keep their split, their partition and their order. Example:

    ```
    shardtool compact daily --shard-size 128MB
    ```
    """
    from shardtool._pipeline import rewrite

    with Display(quiet) as display:
        done = rewrite.compact(dataset, shard_size, given, display)
    text = f"{done.path} has no shards to join."
    if done.removed_shards:
        verb = "Would join" if done.dry_run else "Joined"
        old = counted(done.removed_shards, "shard")
        text = f"{verb} {old} into {done.written_shards:,}. {_what_is_left(done)}"
    _report(done, text, json, quiet)


def delete(
    given: Given,
    dataset: _Dataset,
    where: Annotated[list[str], option(OTHERS, "Delete the rows for which this is true.", "SQL")],
    json: Json = False,
    quiet: _Quiet = False,
) -> None:
    """Remove rows from a dataset for good.

    With several --where, a row must match them all. Examples:

    ```
    shardtool delete daily --where "user = 'u17'" --dry-run
    shardtool delete daily --where "day < '2024-06-01'"
    ```
    """
    from shardtool._pipeline import rewrite

    with Display(quiet) as display:
        done = rewrite.delete(dataset, where, given, display)
    text = f"No row of {done.path} matches."
    if done.deleted_rows:
        verb = "Would delete" if done.dry_run else "Deleted"
        rows, shards = counted(done.deleted_rows, "row"), counted(done.removed_shards, "shard")
        text = f"{verb} {rows} from {shards}. {_what_is_left(done)}"
    _report(done, text, json, quiet)


def _what_is_left(done: "Rewritten") -> str:
    verb = "would have" if done.dry_run else "has"
    return f"{done.path} {verb} {counted(done.rows, 'row')} in {counted(done.shards, 'shard')}."


def _report(done: "Rewritten", text: str, json: bool, quiet: bool) -> None:
    if json:
        print_json(asdict(done))
    if not quiet:
        say("", text)
