"""Times and spans are whole milliseconds; a time counts from 1970 in UTC."""

from datetime import UTC, datetime, timedelta

type Millis = int

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_datetime(time: Millis) -> datetime:
    return _EPOCH + time * _MILLISECOND


def to_millis(moment: datetime) -> Millis:
    return (moment - _EPOCH) // _MILLISECOND


def format_time(time: Millis) -> str:
    """RFC 3339, with a fraction only when there is one."""
    precision = "milliseconds" if time % SECOND else "seconds"
    return to_datetime(time).isoformat(timespec=precision).replace("+00:00", "Z")
