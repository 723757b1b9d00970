"""NetCDF's conventions (CF): packed numbers, fill values, and times that count from a date."""

import re
from datetime import datetime, timedelta

import h5py
import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, ndarrays
from shardtool._core.classes import frozen
from shardtool._sources.hdf5.files import attribute

_EXACT_IN_FLOAT = 2**53
_FILLS = ("_FillValue", "missing_value")
# What NetCDF stores where nothing was written. Those of smaller integers are likely values too.
_DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36}
_DEFAULT_FILLS |= {"i4": -(2**31) + 1, "i8": -(2**63) + 2}
_SECOND = 10**9
_NANOSECONDS_IN = {
    **dict.fromkeys(("day", "d"), 86_400 * _SECOND),
    **dict.fromkeys(("hour", "hr", "h"), 3600 * _SECOND),
    **dict.fromkeys(("minute", "min"), 60 * _SECOND),
    **dict.fromkeys(("second", "sec", "s"), _SECOND),
    "millisecond": 10**6,
    "microsecond": 1000,
    "nanosecond": 1,
}
_SINCE = re.compile(
    r"(?P<unit>[a-z]+?)s? +since +(?P<year>\d{1,4})-(?P<month>\d\d?)-(?P<day>\d\d?)"
    r"(?:[t ]+(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.(?P<part>\d*))?)?)?)?"
    r" *(?:z|utc|gmt|(?P<sign>[-+ ])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
)
_FIRST_GREGORIAN_DAY = datetime(1582, 10, 15)


@frozen
class Clock:
    """Numbers that count from an epoch. Both figures are in the timestamp's unit."""

    unit: str
    epoch: int
    step: int

    def times(self, counts: np.ndarray, valid: np.ndarray) -> pa.Array:
        counts = np.where(valid, counts, 0)
        if not (np.abs(counts * float(self.step) + self.epoch) < 9.2e18).all():
            raise OverflowError("one of its times is too far off for a timestamp")
        # The product of the whole number and the step would round as a float.
        whole = counts.astype(np.int64)
        ticks = whole * self.step + self.epoch
        if counts.dtype.kind == "f":
            ticks += np.rint((counts - whole) * self.step).astype(np.int64)
        return arrays.from_numbers(ticks, pa.timestamp(self.unit), valid)


@frozen
class Packing:
    scale: float
    offset: float
    fills: tuple[float, ...]
    is_unsigned: bool
    gives_floats: bool  # Floats get NaN for a fill value, where integers get a null.
    clock: Clock | None

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def unpack(self, values: np.ndarray) -> pa.Array:
        """Of flat values. Raises OverflowError."""
        is_fill = self._is_fill(values)
        if self.is_unsigned and values.dtype.kind == "i":
            values = values.astype(f"u{values.itemsize}")
            is_fill |= self._is_fill(values)
        if self.is_scaled:
            values = values.astype(np.float64) * self.scale + self.offset
        if self.clock:
            return self.clock.times(values, ~(is_fill | np.isnan(values)))
        if not self.gives_floats:
            kind = ndarrays.to_arrow(values[:0]).type
            return arrays.from_numbers(values, kind, ~is_fill if is_fill.any() else None)
        if values.dtype.kind != "f" and (np.abs(values[~is_fill]) > _EXACT_IN_FLOAT).any():
            raise OverflowError("it has integers past 2^53, which floats would round")
        return ndarrays.to_arrow(np.where(is_fill, np.nan, values))

    def _is_fill(self, values: np.ndarray) -> np.ndarray:
        """A Python number is compared in the array's own type, so 1e20 is found in float32."""
        is_fill = np.zeros(values.shape, bool)
        with np.errstate(over="ignore"):
            for fill in self.fills:
                is_fill |= values == fill
        return is_fill


def is_netcdf(h5: h5py.File) -> bool:
    is_marked = "_NCProperties" in h5.attrs or "_nc3_strict" in h5.attrs
    return is_marked or bool(re.search("CF|COARDS", attribute(h5, "Conventions")))


def packing_of(dataset: h5py.Dataset, in_netcdf: bool, wants_floats: bool) -> Packing | None:
    """None where its values mean what they say."""
    if not (in_netcdf or wants_floats or h5py.h5a.get_num_attrs(dataset.id)):
        return None
    dtype, stated = dataset.dtype, set(dataset.attrs)
    if dtype.kind not in "iuf" or h5py.check_enum_dtype(dtype):
        return None

    def numbers(name: str) -> list[float]:
        found = np.ravel(dataset.attrs[name]) if name in stated else np.empty(0)
        return found[~np.isnan(found)].tolist() if found.dtype.kind in "iuf" else []

    scale, offset = [*numbers("scale_factor"), 1][0], [*numbers("add_offset"), 0][0]
    fills = [fill for name in _FILLS for fill in numbers(name)]
    is_unsigned = attribute(dataset, "_Unsigned").lower() == "true"
    clock = _clock_of(dataset) if in_netcdf else None
    is_stated = bool(fills or numbers("scale_factor") or numbers("add_offset"))
    # Trainers and tars have no place for a null inside a tensor.
    gives_floats = dtype.kind == "f" or (scale, offset) != (1, 0)
    gives_floats |= (wants_floats and is_stated) or (bool(fills) and dataset.ndim > 1)
    has_default = in_netcdf or (wants_floats and dtype.kind == "f")
    if has_default and "_FillValue" not in stated and dtype.str[1:] in _DEFAULT_FILLS:
        fills.append(_DEFAULT_FILLS[dtype.str[1:]])
    if not (is_stated or fills or is_unsigned or clock):
        return None
    return Packing(scale, offset, tuple(fills), is_unsigned, gives_floats, clock)


def _clock_of(dataset: h5py.Dataset) -> Clock | None:
    """None for other units, and for the calendars of climate models, whose days are no dates."""
    calendar = attribute(dataset, "calendar").lower() or "standard"
    found = _SINCE.fullmatch(attribute(dataset, "units").strip().lower())
    is_real = calendar in ("standard", "gregorian", "proleptic_gregorian")
    if not (is_real and found and found["unit"] in _NANOSECONDS_IN):
        return None
    try:
        parts = ("year", "month", "day", "hour", "minute", "second")
        year, month, day, hour, minute, second = (int(found[name] or 0) for name in parts)
        start = datetime(year, month, day, hour, minute, second)
    except ValueError:
        return None
    since = start - datetime(1970, 1, 1)
    if start < _FIRST_GREGORIAN_DAY and calendar != "proleptic_gregorian":  # It is a Julian date.
        year -= month < 3
        since += timedelta(year // 100 - year // 400 - 2)
    zone = timedelta(hours=int(found["zone_hours"] or 0), minutes=int(found["zone_minutes"] or 0))
    since += zone if found["sign"] == "-" else -zone
    epoch = since // timedelta(seconds=1) * _SECOND + int((found["part"] or "").ljust(9, "0")[:9])
    step = _NANOSECONDS_IN[found["unit"]]
    # Seconds in floats have digits below the microsecond, which days in floats lack.
    is_fine = step == 1 or epoch % 1000 or (dataset.dtype.kind == "f" and step <= _SECOND)
    if is_fine and abs(epoch) < 2**63:
        return Clock("ns", epoch, step)
    return Clock("us", epoch // 1000, step // 1000) if step > 1 else None
