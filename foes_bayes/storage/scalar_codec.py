"""The scalar types that a saved fit can hold beyond JSON's own, each as a list of simpler values."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd


class ScalarCodec(NamedTuple):
    """A type, a function from its values to their components, and the inverse of that function."""

    value_type: type
    get_components: Callable[[Any], list[Any]]
    build_value: Callable[..., Any]


def _get_time_zone(value: Any) -> dt.tzinfo | None:
    """Return a value's time zone as a standard-library object: by name if it has one, else by UTC offset."""
    zone = value.tzinfo
    if zone is None or isinstance(zone, dt.timezone):
        return zone
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo or pytz
        return ZoneInfo(name)
    return None if value.utcoffset() is None else dt.timezone(value.utcoffset())


def _get_clock_components(value: dt.datetime | dt.time) -> list[Any]:
    return [value.replace(tzinfo=None).isoformat(), _get_time_zone(value), value.fold]


def _build_timestamp(instant: np.datetime64, zone: dt.tzinfo | None) -> pd.Timestamp:
    return pd.Timestamp(instant) if zone is None else pd.Timestamp(instant, tz="UTC").tz_convert(zone)


#: By the name that a file uses, which must never change. A subclass precedes its base class.
SCALAR_CODECS = {
    "na": ScalarCodec(type(pd.NA), lambda _: [], lambda: pd.NA),
    "nat": ScalarCodec(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "bytes": ScalarCodec(bytes, lambda value: [value.hex()], bytes.fromhex),
    "bytearray": ScalarCodec(bytearray, lambda value: [value.hex()], bytearray.fromhex),
    "complex": ScalarCodec(complex, lambda value: [value.real, value.imag], complex),
    "decimal": ScalarCodec(Decimal, lambda value: [str(value)], Decimal),
    "fraction": ScalarCodec(Fraction, lambda value: [value.numerator, value.denominator], Fraction),
    "uuid": ScalarCodec(UUID, lambda value: [str(value)], UUID),
    "range": ScalarCodec(range, lambda value: [value.start, value.stop, value.step], range),
    "path": ScalarCodec(Path, lambda value: [value.as_posix()], Path),
    "posix_path": ScalarCodec(PurePosixPath, lambda value: [str(value)], PurePosixPath),
    "windows_path": ScalarCodec(PureWindowsPath, lambda value: [str(value)], PureWindowsPath),
    "datetime64": ScalarCodec(
        np.datetime64,
        lambda value: [int(value.view(np.int64)), value.dtype.str],
        lambda ticks, dtype: np.int64(ticks).view(dtype),
    ),
    "timedelta64": ScalarCodec(
        np.timedelta64,
        lambda value: [int(value.view(np.int64)), value.dtype.str],
        lambda ticks, dtype: np.int64(ticks).view(dtype),
    ),
    "timestamp": ScalarCodec(
        pd.Timestamp, lambda value: [value.to_datetime64(), _get_time_zone(value)], _build_timestamp
    ),
    "pandas_timedelta": ScalarCodec(pd.Timedelta, lambda value: [value.to_timedelta64()], pd.Timedelta),
    "period": ScalarCodec(
        pd.Period,
        lambda value: [value.ordinal, value.freqstr],
        lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    ),
    "interval": ScalarCodec(pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "datetime": ScalarCodec(
        dt.datetime,
        _get_clock_components,
        lambda text, zone, fold: dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    ),
    "date": ScalarCodec(dt.date, lambda value: [value.isoformat()], dt.date.fromisoformat),
    "time": ScalarCodec(
        dt.time,
        _get_clock_components,
        lambda text, zone, fold: dt.time.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    ),
    "timedelta": ScalarCodec(
        dt.timedelta, lambda value: [value.days, value.seconds, value.microseconds], dt.timedelta
    ),
    "zone_info": ScalarCodec(ZoneInfo, lambda zone: [zone.key], ZoneInfo),
    "utc_offset": ScalarCodec(dt.timezone, lambda zone: [zone.utcoffset(None)], dt.timezone),
}
