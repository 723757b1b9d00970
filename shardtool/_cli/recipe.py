"""shardtool recipe"""

import os
import sys
from typing import Annotated

import typer

from shardtool._core.errors import UsageError
from shardtool._core.words import printable
from shardtool._options.declare import Given, parsed
from shardtool._options.reading import Access


def recipe(
    given: Given,
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="A folder or URL.")],
) -> None:
    """Print the recipe that made a dataset, as TOML.

    Examples:

    ```
    shardtool recipe out > job.toml
    shardtool convert 'logs/*.csv' -o again --recipe job.toml
    ```
    """
    import tomli_w

    from shardtool._core.storage.secrets import public_url
    from shardtool._pipeline.recipe_sources import recipe_of
    from shardtool._steps.planner.stored import StoredDataset

    if not (found := StoredDataset.at(dataset, parsed(Access, given).storage_options)):
        raise UsageError(f"{public_url(dataset)} is not a dataset.")
    path = os.path.relpath(found.folder.path) if found.folder.is_local else public_url(found.path)
    names, count = (found.manifest.input_names.get(key) for key in ("first", "count"))
    comments = [f"Made by {found.manifest.written_by}" + (", from:" if names else ".")]
    comments += [f"  {name}" for name in names or ()]
    if names and isinstance(count, int) and count > len(names):
        comments.append(f"  and {count - len(names):,} more")
    text = tomli_w.dumps(recipe_of(found, path))
    print("".join(f"# {printable(line)}\n" for line in comments))
    print(printable(text, keep="\n") if sys.stdout.isatty() else text, end="")
