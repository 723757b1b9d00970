"""A few rows from all over each split, made small enough to show: thumbnails, clips and text."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import jsontext
from shardtool._core.arrow.meanings import CLASS
from shardtool._core.arrow.schema import is_listlike, is_tensor
from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._core.words import brief, counted, format_size
from shardtool._dataset.manifest import Manifest
from shardtool._dataset.side_tables import read_tokenizer
from shardtool._diagnose import media
from shardtool._diagnose.profile.leaves import BYTES, MEDIA, Leaf, items_of
from shardtool._diagnose.profile.source import SplitRows

MOST_COLUMNS = 40
_ROWS, _IMAGE_ROWS = 18, 36  # These are shared out among the splits.
_MOST_CHARACTERS, _MOST_ITEMS, _MOST_TOKENS = 400, 12, 160
_THUMBNAIL_SIDE = 192  # This is in pixels.
_CLIP_SECONDS = 8
_SMALL_FILE = 100_000  # Without a decoder, a file of at most so many bytes is shown as it is.
_BROWSER_TYPES = {
    "jpg": "image/jpeg", "png": "image/png", "gif": "image/gif", "webp": "image/webp",
    "wav": "audio/wav", "flac": "audio/flac", "mp3": "audio/mpeg", "ogg": "audio/ogg",
    "m4a": "audio/mp4",
}  # fmt: skip


class Cell(NamedTuple):
    text: str | None  # None stands for a null. For media, this describes the file.
    kind: str
    media_type: str = ""
    data: bytes = b""


class SampleRow(NamedTuple):
    split: str
    number: int  # It counts from 0 in its split.
    cells: dict[str, Cell]


class Sampler:
    """Takes its rows from the blocks that are read for the profile, so that nothing need seek."""

    def __init__(
        self, rows: SplitRows, leaves: list[Leaf], folder: Place, manifest: Manifest | None
    ) -> None:
        telling = [leaf for leaf in leaves if leaf.kind in MEDIA or leaf.is_label]
        shown = set(list(dict.fromkeys([*telling, *leaves]))[:MOST_COLUMNS])
        self._leaves = [leaf for leaf in leaves if leaf in shown]
        self._memory = rows.workers.context.memory // (4 * rows.workers.context.threads)
        self.notices: list[str] = []
        self._tokenizers = {
            leaf: self._tokenizer(folder, manifest, leaf.name)
            for leaf in self._leaves
            if manifest and is_listlike(leaf.type) and pa.types.is_integer(leaf.item_type)
        }
        has_images = any(leaf.kind == media.IMAGE for leaf in self._leaves)
        each = max(1, (_IMAGE_ROWS if has_images else _ROWS) // len(rows.sizes))
        random = np.random.default_rng(0)
        self._wanted: dict[int, tuple[str, int]] = {}
        for (split, size), start in zip(rows.sizes.items(), rows.edges[:_ROWS], strict=False):
            edges = np.unique(np.linspace(0, size, each + 1).astype(np.int64))
            numbers = random.integers(edges[:-1], edges[1:]).tolist()
            self._wanted |= {start + number: (split, number) for number in numbers}
        self._found: dict[int, SampleRow] = {}

    def _tokenizer(self, folder: Place, manifest: Manifest, column: str) -> Any:
        try:
            if not (definition := read_tokenizer(folder, manifest, column)):
                return None
            from tokenizers import Tokenizer

            loaded = Tokenizer.from_str(definition.decode())
            return loaded.compile() if hasattr(loaded, "compile") else loaded  # It has since 1.0.
        except ImportError:
            problem = "tokenizers is missing (pip install 'shardtool[text]')."
        except DataError as error:
            problem = str(error)
        self.notices.append(f"The tokens of {brief(column)} are shown as numbers: {problem}")
        return None

    def add(self, batch: pa.RecordBatch, first_row: int) -> None:
        for row, (split, number) in self._wanted.items():
            if first_row <= row < first_row + len(batch):
                one = batch.slice(row - first_row, 1)
                cells = {leaf.name: self._cell(leaf, leaf.of(one)) for leaf in self._leaves}
                self._found[row] = SampleRow(split, number, cells)

    def finish(self) -> list[SampleRow]:
        return [self._found[row] for row in sorted(self._found)]

    def _cell(self, leaf: Leaf, value: pa.Array) -> Cell:
        if value.null_count:
            return Cell(None, leaf.kind)
        items = items_of(value)
        if leaf.kind in (BYTES, *MEDIA):
            return self._file_cell(leaf.kind, items.drop_null().cast(pa.binary()))
        if leaf.kind == CLASS:
            numbers = items.drop_null()[:_MOST_ITEMS].to_pylist()
            return Cell(", ".join(map(leaf.class_name, numbers)), CLASS)
        if tokenizer := self._tokenizers.get(leaf):
            # A negative id marks a token that the loss ignores.
            ids = [n for n in items.drop_null()[: 100 * _MOST_TOKENS].to_pylist() if 0 <= n < 2**31]
            text = tokenizer.decode(ids[:_MOST_TOKENS], skip_special_tokens=False)
            return Cell(text + ("..." if len(ids) > _MOST_TOKENS else ""), "tokens")
        if is_listlike(value.type):
            return Cell(_list_text(leaf.type, items), "list")
        return Cell(_shortened(text_of(value)), CLASS if leaf.is_label else leaf.kind)

    def _file_cell(self, kind: str, files: pa.Array) -> Cell:
        if not len(files):
            return Cell("no file", BYTES)
        data, (format,) = files[0].as_py(), media.formats_of(files[:1])
        text = f"{'bytes' if format == media.UNKNOWN else format}, {format_size(len(data))}"
        if len(files) > 1:
            text += f", the first of {len(files):,}"
        try:
            if kind == media.IMAGE:
                small, size = media.thumbnail(data, format, _THUMBNAIL_SIDE, self._memory)
                return Cell(f"{size[0]}x{size[1]} {text}", kind, "image/jpeg", small)
            if kind == media.AUDIO:
                small, seconds = media.excerpt(data, format, _CLIP_SECONDS)
                return Cell(f"{seconds:.1f} s {text}", kind, "audio/flac", small)
        except media.Undecodable:
            return Cell(f"{text}, damaged", kind)
        except media.Unchecked:
            if len(data) <= _SMALL_FILE and format in _BROWSER_TYPES:
                return Cell(text, kind, _BROWSER_TYPES[format], data)
        return Cell(text, kind)


def text_of(value: pa.Array) -> str:
    """The one value of this array as `cat` spells it, but without quotes around a text."""
    spelled = (jsontext.to_json(value)[0].as_py() or b"null").decode()
    with suppress(ValueError):
        if spelled.startswith('"'):
            return json.loads(spelled)
    return spelled


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."


def _list_text(kind: pa.DataType, items: pa.Array) -> str:
    first = items[:_MOST_ITEMS]
    if pa.types.is_floating(items.type):
        numbers = first.cast(pa.float64()).to_pylist()
        shown = ["null" if number is None else f"{number:.4g}" for number in numbers]
    else:
        shown = [(each or b"null").decode() for each in jsontext.to_json(first).to_pylist()]
    text = _shortened(", ".join(shown))
    if len(items) <= _MOST_ITEMS:
        return f"[{text}]"
    size = "x".join(map(str, kind.shape)) if is_tensor(kind) else counted(len(items), "item")
    return f"[{text}, ...] ({size})"
