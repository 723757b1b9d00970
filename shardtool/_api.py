"""The public functions, and Writer. They import the rest only when called."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from shardtool._options.declare import Given, options_of
from shardtool._options.spec import FOR_CONVERTING

if TYPE_CHECKING:
    import pyarrow as pa

    from shardtool._loaders.dataset import Dataset
    from shardtool._loaders.loadable import Mixture

_Path = str | os.PathLike
_Names = str | Iterable[str] | None
_Pairs = str | Iterable[str] | Mapping[str, Any] | None


# Editors and type checkers cannot read the declarations in _options, so the keywords stand here
# too. A test keeps them in step.
class _Reading(TypedDict, total=False):
    input_format: str | None
    delimiter: str | None
    quote: str | None
    encoding: str | None
    decimal: str | None
    date_order: str | None
    skip_rows: int | None
    header: bool | None
    no_header: bool
    null_values: _Names
    skip_bad_rows: bool
    hdf5_group: str | None
    hdf5_unpack: bool
    zip: bool
    hdf5_rows: str
    hdf5_attrs: _Names
    source_column: str | None
    embed: _Names
    embed_root: _Path | None
    max_bad_rows: int | None
    storage_options: Mapping[str, Any] | None


class _Converting(_Reading, total=False):
    format: str
    compression: str | None
    compression_level: int | None
    lossless: bool
    for_: str | None
    key: str | None
    member: _Pairs
    overwrite: bool
    append: bool
    allow_empty: bool
    num_shards: int | None
    shard_rows: int | None
    shard_size: int | str | None
    row_group_size: int | str | None
    columns: _Names
    drop: _Names
    rename: _Pairs
    cast: _Pairs
    schema: "_Path | Mapping[str, Any] | pa.Schema | None"
    limit: int | None
    shuffle: bool
    seed: int
    group_by: _Names
    sort_by: _Names
    split: _Pairs
    split_key: _Names
    split_salt: str
    stratify: _Names
    split_by: str | None
    keep_splits: bool
    split_input: _Pairs
    derive: _Pairs
    where: _Names
    sample: float | None
    dedupe: _Names
    categorify: _Names
    standardize: _Pairs
    fit_on: str | None
    fitted: _Path | None
    collect: _Names
    last: int | None
    min_group: int | None
    tokenize: _Pairs
    pack: int | None
    pack_separator: str | int | None
    stack: _Pairs
    stats: bool
    max_memory: int | str | None
    workers: int | None
    scratch: _Path | None
    engine: str
    dry_run: bool
    rejects: _Path | None


def convert(inputs: Any, output: _Path, **options: Unpack[_Converting]) -> dict[str, Any]:
    """Write a dataset, and return its manifest; with `dry_run`, return the plan.

    `inputs` is a path or several, a table or DataFrame, a dict of arrays, a `Dataset`, or an
    iterable of rows (dicts) or of tables. With `split_input` it is None. The keywords are the
    options of `shardtool convert`. Notices go to the logger "shardtool". Raises ShardtoolError
    for bad data, a storage fault or a wrong option.
    """
    given = _given("convert", options, _Converting)
    from shardtool._pipeline.writer import convert_any

    return convert_any(inputs, output, given)


class Writer:
    """Writes a dataset from rows or batches. It takes the keywords of `convert`.

    The dataset is published by `close`, or at the end of a `with` block. After an exception in
    the block, or in any method, nothing is published.
    """

    def __init__(self, output: _Path, **options: Unpack[_Converting]) -> None:
        given = _given("Writer", options, _Converting)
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
    path: _Path | Iterable[_Path],
    *,
    split: str | None = None,
    columns: _Names = None,
    max_memory: int | str | None = None,
    scratch: _Path | None = None,
    **reading: Unpack[_Reading],
) -> "Dataset":
    """Open a dataset, or anything else that `convert` reads."""
    given = _given("open", reading, _Reading)
    from shardtool._loaders.dataset import Dataset
    from shardtool._loaders.handle import Handle

    return Dataset(Handle.opened(path, split, columns, max_memory, scratch, given))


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


_spell_out(convert, _Converting)
_spell_out(Writer.__init__, _Converting)
