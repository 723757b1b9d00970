"""shardtool verify"""

from typing import Annotated

import typer

from shardtool._cli.parameters import Json
from shardtool._cli.terminal import Display, print_json
from shardtool._core.words import counted, printable
from shardtool._options.declare import Given, parsed
from shardtool._options.reading import Access


def verify(
    given: Given,
    dataset: Annotated[
        str, typer.Argument(metavar="DATASET", help="A folder or URL with a manifest.")
    ],
    json: Json = False,
) -> int:
    """Check every shard of a dataset against its manifest.

    Exits with 1 if a shard is changed, cut, missing or stray. Example:

    ```
    shardtool verify s3://bucket/out
    ```
    """
    from shardtool._core.runtime.machine import default_workers
    from shardtool._core.storage import Place
    from shardtool._diagnose import verify as checking

    with Display() as display:
        result = checking.verify(
            Place.parse(dataset, parsed(Access, given).storage_options), default_workers(), display
        )
    if json:
        print_json(result)
        return int(not result["ok"])
    for each in result["problems"]:
        print(printable(f"{each['path']}: {each['problem']}: {each['detail']}"))
    what = f"{counted(result['rows'], 'row')} in {counted(result['shards'], 'shard')}"
    if result["ok"]:
        print(printable(f"{result['path']} is whole: {what}."))
    else:
        print(printable(f"{result['path']} has {counted(len(result['problems']), 'problem')}."))
        print("To mend it, delete the files named above and run its convert command again.")
    return int(not result["ok"])
