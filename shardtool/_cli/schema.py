"""shardtool schema"""

from contextlib import closing
from typing import Annotated

from shardtool._cli.parameters import Paths, flag, option
from shardtool._cli.terminal import Display, print_json
from shardtool._options.declare import Given
from shardtool._options.panels import OTHERS
from shardtool._options.values import check_choice


def schema(
    given: Given,
    paths: Paths,
    to: Annotated[str, option(OTHERS, "json (default) or tensorflow.", "FORM")] = "json",
    lossless: Annotated[
        bool, flag(OTHERS, "For shards that will be written with --lossless.", "--lossless")
    ] = False,
) -> None:
    """Print the columns and their types.

    Edit the JSON and give it to `convert --schema`, or get a `tf.io` feature spec.

    Examples:

    ```
    shardtool schema data.csv > schema.json
    shardtool schema out --to tensorflow > features.py
    ```
    """
    check_choice(to, ("json", "tensorflow"), "--to")
    if to == "tensorflow":
        _print_feature_spec(paths, given, lossless)
    else:
        _print_json(paths, given)


def _print_json(paths: list[str], given: Given) -> None:
    from shardtool._core.arrow.schema import schema_to_json
    from shardtool._core.runtime.context import Context
    from shardtool._core.runtime.machine import budget_from
    from shardtool._core.storage.scratch import Scratch
    from shardtool._loaders.reading import Reader

    with closing(Scratch()) as scratch, Display(has_bar=False) as display:
        reader = Reader(paths, given, Context.of(budget_from(), scratch))
        source = reader.scan(keep_rows=False)
        for notice in source.notices:
            display.notice(notice)
    print_json(schema_to_json(reader.columns_of(source).output))


def _print_feature_spec(paths: list[str], given: Given, lossless: bool) -> None:
    from shardtool._formats.tfrecord.doubles import Doubles
    from shardtool._formats.tfrecord.features import doubles_for
    from shardtool._loaders.feature_spec import feature_spec_source
    from shardtool._loaders.handle import Handle
    from shardtool._options.output import Encoding

    handle = Handle.opened(paths, given)
    with closing(handle.context.scratch):
        plain, manifest, header = (
            handle.rows.selection.plain,
            handle.manifest,
            handle.tfrecord_header,
        )
        # After an append the shards may differ, and the manifest describes the latest.
        written = manifest if manifest and manifest.format == "tfrecord" else header
        if written:
            doubles = Doubles.of(written.layout)
        else:
            doubles = doubles_for(plain, Encoding(lossless=lossless))
        print(feature_spec_source(plain, handle.nulls, doubles), end="")
