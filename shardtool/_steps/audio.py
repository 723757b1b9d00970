"""The step that checks sound files, resamples them and mixes their channels."""

import io
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardtool._core import decoding
from shardtool._core.arrow.meanings import Meaning
from shardtool._core.classes import frozen
from shardtool._core.errors import Malformed, UsageError, import_extra
from shardtool._options.declare import option
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.media_files import Conversion, columns_read, one_column, plan_for_files

_HIGHEST_RATE, _MOST_CHANNELS = 655_350, 8  # FLAC holds no more.
_MOST_SAMPLES = 2**31
_FINE = ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")  # These kinds of sample have more than 16 bits.
_READ_SAMPLE, _WRITTEN_SAMPLE = 10, 24  # So many bytes are held for each, over all its copies.


@frozen
class Audio(Step):
    """Decode each sound file whole, resample it, and mix its channels.

    With no setting it only checks the files, and keeps their bytes. A clip that would pass full
    scale is made just quiet enough, and never clipped. It adds COL_seconds, and needs the extra
    `media`.
    """

    name, example = "audio", "audio audio rate=16000 channels=1"

    column: str = option("A column of WAV, FLAC, Ogg or MP3 files.", "COL", is_required=True)
    rate: int | None = option("The samples in a second.", "HZ", least=1)
    channels: int | None = option("1 takes the mean of all channels.", "N", least=1)
    format: str | None = option(
        "The default is flac.",
        "flac|wav",
        parse=lambda given, _: str(given).lower(),
        choices=("flac", "wav"),
    )

    def __post_init__(self) -> None:
        if (self.rate or 0) > _HIGHEST_RATE or (self.channels or 0) > _MOST_CHANNELS:
            raise UsageError(
                f"audio takes up to {_HIGHEST_RATE:,} Hz, and up to {_MOST_CHANNELS} channels."
            )

    @property
    def reads(self) -> Sequence[str]:
        return [self.column]

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        return super().needs(wanted, names).union(columns_read(self.column))

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        for library in ("soundfile", "soxr"):
            if not find_spec(library):  # Only the workers pay for importing it.
                import_extra(library, "media", "audio")
        step = replace(self, column=one_column(self.column, before, self.name))
        meaning = Meaning("audio", settings=(("sampling_rate", self.rate),) if self.rate else ())
        return plan_for_files(step, step.column, _Resampling(step), meaning, before, environment)


@frozen
class _Resampling(Conversion):
    title = "Decoding sound"
    measures: ClassVar = {"seconds": pa.float64()}

    asked: Audio

    def open(self, data: bytes) -> tuple[Any, int]:
        with decoding.sound_file(data) as file:
            decoding.check_whole(file, data)
        read, rate = file.frames * file.channels, self.asked.rate or file.samplerate
        written = file.frames * rate // file.samplerate * (self.asked.channels or file.channels)
        if max(read, written) > _MOST_SAMPLES:
            raise Malformed(f"it has over {_MOST_SAMPLES:,} samples, or does not say how many")
        return file, _READ_SAMPLE * read + _WRITTEN_SAMPLE * written

    def convert(self, file: Any, data: bytes) -> tuple[bytes, float]:
        import soxr

        asked, (samples, own_rate) = self.asked, decoding.samples_of(data)
        if not len(samples) or not np.isfinite(samples).all():
            raise Malformed("it has samples that are no numbers" if len(samples) else "it is empty")
        if asked == Audio(asked.column):
            return data, len(samples) / own_rate
        rate, samples = asked.rate or own_rate, _mixed(samples, asked.channels or file.channels)
        if rate != own_rate:
            samples = soxr.resample(samples, own_rate, rate)
        return _encoded(samples, rate, asked.format or "flac", file.subtype), len(samples) / rate


def _mixed(samples: np.ndarray, channels: int) -> np.ndarray:
    if samples.shape[1] == channels:
        return samples
    if channels == 1:
        return samples.mean(axis=1, keepdims=True)
    if samples.shape[1] == 1:
        return samples.repeat(channels, axis=1)
    raise Malformed(f"its {samples.shape[1]} channels can be mixed to 1, but not to {channels}")


def _encoded(samples: np.ndarray, rate: int, format: str, source: str) -> bytes:
    """Resampling overshoots, and floats may lie past 1, where integers would be clipped."""
    import soundfile

    bits = 24 if source in _FINE else 16
    full = 2 ** (bits - 1)
    peak = max(1, -samples.min(initial=0), samples.max(initial=0) * full / (full - 1))
    levels = np.rint(samples * (full / peak)).clip(-full, full - 1).astype(np.int32)
    levels <<= 32 - bits  # libsndfile takes the upper bits of each integer.
    soundfile.write(encoded := io.BytesIO(), levels, rate, f"PCM_{bits}", format=format)
    return encoded.getvalue()
