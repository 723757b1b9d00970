"""The public functions, and Writer. They import the rest only when called."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self, Unpack

from shardtool._options.declare import Given, options_of
from shardtool._options.groups import FOR_CONVERTING
from shardtool._options.keywords import (
    ConvertingKeywords,
    PathLike,
    ReadingKeywords,
    RewritingKeywords,
)
from shardtool._options.values import Names

if TYPE_CHECKING:
    from shardtool._loaders.dataset import Dataset
    from shardtool._loaders.loadable import Mixture


def convert(inputs: Any, output: PathLike, **options: Unpack[ConvertingKeywords]) -> dict[str, Any]:
    """Write a dataset, and return its manifest; with `dry_run`, return the plan.

    `inputs` is a path or several, a table or DataFrame, a dict of arrays, a `Dataset`, or an
    iterable of rows (dicts) or of tables. With `split_input` it is None. The keywords are the
    options of `shardtool convert`. Notices go to the logger "shardtool". Raises ShardtoolError
    for bad data, a storage fault or a wrong option.
    """
    given = _given("convert", options, ConvertingKeywords)
    from shardtool._pipeline.writer import convert_any

    return convert_any(inputs, output, given)


class Writer:
    """Writes a dataset from rows or batches. It takes the keywords of `convert`.

    The dataset is published by `close`, or at the end of a `with` block. After an exception in
    the block, or in any method, nothing is published.
    """

    def __init__(self, output: PathLike, **options: Unpack[ConvertingKeywords]) -> None:
        given = _given("Writer", options, ConvertingKeywords)
        from shardtool._pipeline.writer import Writing

        self._writing = Writing(output, given)
        self._manifest: dict[str, Any] | None = None

    def write(self, row: Mapping[str, Any]) -> None:
        """Add a row. Its values are copied, so the caller may reuse them."""
        self._writing.row(row)

    def write_batch(self, batch: Any) -> None:
        """Add the rows of a table, a DataFrame or a dict of arrays."""
        self._writing.table(batch)

    def close(self) -> dict[str, Any]:
        """Write the shards, and return the manifest. Calling it again returns the same."""
        if self._manifest is None:
            self._manifest = self._writing.finish()
        return self._manifest

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.close()
        else:
            self._writing.abandon(error)


def open(
    path: PathLike | Iterable[PathLike],
    *,
    split: Names = None,
    columns: Names = None,
    where: Names = None,
    max_memory: int | str | None = None,
    scratch: PathLike | None = None,
    cache: int | str | None = None,
    cache_dir: PathLike | None = None,
    **reading: Unpack[ReadingKeywords],
) -> "Dataset":
    """Open a dataset, or anything else that `convert` reads.

    `split` is a name or a list of names. `where` keeps the rows for which a condition in SQL is
    true, and opens no partition that cannot have one. With `cache`, a size such as "50GB", what is
    downloaded is kept on local disk, in `cache_dir` or else in the user's cache folder.
    """
    given = _given("open", reading, ReadingKeywords)
    from shardtool._loaders.cache import cache_settings
    from shardtool._loaders.dataset import Dataset
    from shardtool._loaders.handle import Handle

    kept = cache_settings(cache, cache_dir)
    return Dataset(Handle.opened(path, given, split, columns, max_memory, scratch, kept, where))


def mix(
    datasets: Iterable["Dataset"], weights: Iterable[float] | None = None, rows: int | None = None
) -> "Mixture":
    """Draw `rows` rows in each epoch from several datasets, in proportion to `weights`.

    By default the weights are the datasets' lengths, and `rows` is their sum.
    """
    from shardtool._core.errors import UsageError
    from shardtool._loaders.dataset import Dataset
    from shardtool._loaders.feed import Feed
    from shardtool._loaders.loadable import Mixture

    given = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    if not all(isinstance(each, Dataset) for each in given):
        raise UsageError("mix takes a list of datasets from shardtool.open.")
    return Mixture(Feed.mixed([each._handle for each in given], weights, rows))


def compact(
    path: PathLike, *, shard_size: int | str | None = None, **options: Unpack[RewritingKeywords]
) -> dict[str, Any]:
    """Join a dataset's small shards, up to `shard_size`. Returns counts of rows and shards."""
    given = _given("compact", options, RewritingKeywords)
    from shardtool._core.runtime.context import Log
    from shardtool._pipeline import rewrite

    return asdict(rewrite.compact(path, shard_size, given, Log()))


def delete(path: PathLike, where: Names, **options: Unpack[RewritingKeywords]) -> dict[str, Any]:
    """Remove for good the rows for which `where` is true. Returns counts of rows and shards."""
    given = _given("delete", options, RewritingKeywords)
    from shardtool._core.runtime.context import Log
    from shardtool._pipeline import rewrite

    return asdict(rewrite.delete(path, where, given, Log()))


def _given(function: str, options: Given, keywords: type) -> Given:
    options = {"for_" if name == "for" else name: value for name, value in options.items()}
    for name in options.keys() - keywords.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
    return {**options, "header": False} if options.get("no_header") else options


def _spell_out(function: Callable[..., Any], keywords: type) -> None:
    """So that `help` and a notebook's completion show each keyword, with its default."""
    signature, declared = inspect.signature(function), options_of(*FOR_CONVERTING)
    parameters = list(signature.parameters.values())[:-1]
    for name, kind in keywords.__annotations__.items():
        default = declared[name].default if name in declared else False
        default = None if default == () else default
        parameters.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind
            )
        )
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]


_spell_out(convert, ConvertingKeywords)
_spell_out(Writer.__init__, ConvertingKeywords)
