"""The step that checks images, turns them upright and resizes them."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar

import pyarrow as pa

from shardtool._core import decoding
from shardtool._core.arrow.meanings import Meaning
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError, import_extra
from shardtool._options.declare import Option, flag, option
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.media_files import Conversion, columns_read, one_column, plan_for_files

_LONGEST_SIDE = 16_383  # WebP holds no more.
_QUALITY = 90
_FORMATS = {"JPEG": "jpeg", "MPO": "jpeg", "PNG": "png", "WEBP": "webp"}
# For each EXIF orientation, this is the number of Pillow's `Transpose` that sets it upright.
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
# These bytes are held for each pixel. Alpha, palettes and most decoders need copies on the way.
_PLAIN_PIXEL, _OTHER_PIXEL, _PROGRESSIVE_PIXEL = 10, 24, 8
Size = tuple[int, int]


def _size(given: Any, declared: Option) -> str:
    text = str(given).lower()
    sides = text.split("x") if re.fullmatch(r"\d{1,5}(x\d{1,5})?", text, re.ASCII) else ["0"]
    if not all(0 < int(side) <= _LONGEST_SIDE for side in sides):
        raise UsageError(
            f"{declared.flag} takes N or WxH, from 1 to {_LONGEST_SIDE:,} pixels, not {given!r}."
        )
    return text


def _format(given: Any, declared: Option) -> str:
    return str(given).lower().replace("jpg", "jpeg")


@frozen
class Image(Step):
    """Decode each image whole, turn it upright, and resize it.

    With no setting it only checks the files, and keeps their bytes. Otherwise they become RGB, on
    white where they are transparent. It adds COL_width and COL_height, and needs the extra `media`.
    """

    name, example = "image", "image image short=256 format=jpeg"

    column: str = option("A column of image files.", "COL", is_required=True)
    size: str | None = option("Scale, and crop the centre to this size.", "N|WxH", parse=_size)
    short: int | None = option("Shrink until the shorter side is at most this.", "N", least=1)
    long: int | None = option("Shrink until the longer side is at most this.", "N", least=1)
    format: str | None = option(
        "By default a JPEG or WebP file stays one, and any other becomes PNG.",
        "jpeg|png|webp",
        parse=_format,
        choices=("jpeg", "png", "webp"),
    )
    quality: int | None = option(f"For JPEG and WebP. The default is {_QUALITY}.", "N", least=1)
    mask: bool = flag("The pixels are classes: keep their values, and store a PNG.", metavar="true")

    def __post_init__(self) -> None:
        if self.size and (self.short or self.long):
            raise UsageError("image: size= fixes both sides, so it takes no short= or long=.")
        if (self.quality or 0) > 100:
            raise UsageError(f"image quality= goes up to 100, not {self.quality}.")
        if self.mask and (self.quality or self.format not in (None, "png")):
            raise UsageError(
                "image: a mask is stored as PNG, since a lossy format invents classes."
            )

    @property
    def reads(self) -> Sequence[str]:
        return [self.column]

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        return super().needs(wanted, names).union(columns_read(self.column))

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        if not find_spec("PIL"):  # Only the workers pay for importing it.
            import_extra("PIL", "media", "image")
        column = one_column(self.column, before, self.name)
        step, meaning = replace(self, column=column), Meaning("image")
        meaning = replace(meaning, settings=(("mask", True),)) if self.mask else meaning
        return plan_for_files(step, column, _Resizing(step), meaning, before, environment)


@frozen
class _Opened:
    image: Any
    orientation: int
    stored: Size
    size: Size  # It is to have this size, before it is turned upright.
    box: tuple[float, ...]  # This part of the decoded pixels is kept.


@frozen
class _Resizing(Conversion):
    title = "Decoding images"
    measures: ClassVar = {"width": pa.int32(), "height": pa.int32()}

    asked: Image

    @property
    def _only_checks(self) -> bool:
        return self.asked == Image(self.asked.column, mask=self.asked.mask)

    def open(self, data: bytes) -> tuple[_Opened, int]:
        image = decoding.opened(data)
        # Pillow would decode a whole PNG to look for its tags, and turns a TIFF by itself.
        has_tags = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        orientation, stored = decoding.orientation_of(image) if has_tags else 1, image.size
        size, scale = self._geometry(stored, orientation in decoding.TURNED_SIDEWAYS)
        # A JPEG can be decoded at a half, a quarter or an eighth of its size.
        least = (1, 1) if self._only_checks else [round(side * scale) or 1 for side in stored]
        drafted = None if self.asked.mask and not self._only_checks else image.draft(None, least)
        width, height = drafted[1][2:] if drafted else stored
        cut_x, cut_y = (
            1 - min(1, new / scale / old) for new, old in zip(size, stored, strict=True)
        )
        box: tuple[float, ...] = (0, 0, width, height)
        if self.asked.size:
            box = (
                width * cut_x / 2,
                height * cut_y / 2,
                width * (1 - cut_x / 2),
                height * (1 - cut_y / 2),
            )
        is_plain = image.format in ("JPEG", "MPO", "PNG") and image.mode == "RGB"
        memory = (
            width
            * height
            * (_PLAIN_PIXEL if is_plain and not image.has_transparency_data else _OTHER_PIXEL)
        )
        memory += 0 if self._only_checks else _PLAIN_PIXEL * size[0] * max(size[1], height)
        if image.info.get("progressive"):  # Its decoder holds all of its coefficients.
            memory += _PROGRESSIVE_PIXEL * stored[0] * stored[1]
        return _Opened(image, orientation, stored, size, box), int(memory)

    def _geometry(self, stored: Size, is_sideways: bool) -> tuple[Size, float]:
        """The new size of the stored pixels, and the factor by which they are scaled."""
        asked = self.asked
        if asked.size:
            sides = list(map(int, asked.size.split("x")))
            size = (sides[-1], sides[0]) if is_sideways else (sides[0], sides[-1])
            return size, max(size[0] / stored[0], size[1] / stored[1])
        bounds = ((asked.short, min(stored)), (asked.long, max(stored)))
        scale = min([1, *(most / side for most, side in bounds if most)])
        return (round(stored[0] * scale) or 1, round(stored[1] * scale) or 1), scale

    def convert(self, file: _Opened, data: bytes) -> tuple[bytes, int, int]:
        from PIL.Image import Resampling

        image, asked = file.image, self.asked
        image.load()
        size = file.size[::-1] if file.orientation in decoding.TURNED_SIDEWAYS else file.size
        own = _FORMATS.get(image.format)
        format = "png" if asked.mask else asked.format or own or "png"
        is_as_wanted = asked.mask or (image.mode == "RGB" and not image.has_transparency_data)
        is_unchanged = (file.size, file.orientation, format) == (file.stored, 1, own)
        if self._only_checks or (is_unchanged and is_as_wanted and not asked.quality):
            return data, *size
        if asked.mask:  # Any other filter would blend classes into new ones.
            image = image.resize(file.size, Resampling.NEAREST, file.box)
        else:
            image = decoding.as_rgb(image).resize(file.size, Resampling.BICUBIC, file.box)
        if file.orientation in _TURNS:
            image = image.transpose(_TURNS[file.orientation])
        image.info = {}
        image.save(encoded := io.BytesIO(), format, quality=asked.quality or _QUALITY)
        return encoded.getvalue(), *size
