"""The hours of the week in which an offer is open, in local time."""

import re
from collections.abc import Callable, Sequence

from gpumarket.records.errors import BadInput, quoted

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_DAY, _WEEK = 1440, 7 * 1440
_EPOCH_WEEKDAY = 3
_GROUPS = {"weekdays": "mon-fri", "weekends": "sat-sun", "weekend": "sat-sun"}
_GROUPS |= {"daily": "mon-sun", "always": "mon-sun"}
_TIME = r"([0-9]{1,2})(?:[:.]?([0-5][0-9]))?\s*([ap]m)?"
_SPAN = re.compile(rf"([a-z][a-z,\s-]*?)?[\s:,]*(?:{_TIME}\s*-\s*{_TIME}(?:\s+([a-z][a-z,\s-]*))?)?")


class Hours:
    """Each text is days, times or both: "23:00-08:00", "mon-fri 09:00-17:00" or "sat,sun".

    A span that passes midnight belongs to the day on which it begins."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._open = bytearray(_WEEK)
        for text in texts:
            days, start, length = _read_span(text)
            for day in days:
                for minute in range(start, start + length):
                    self._open[(day * _DAY + minute) % _WEEK] = 1

    @property
    def is_always(self) -> bool:
        return 0 not in self._open

    def at(self, now_ms: int, utc_offset_s: Callable[[int], int]) -> tuple[bool, int | None]:
        """Whether it is open, and when that changes, if it ever does. Clocks may go forward or back before then."""

        def is_open(minute: int) -> bool:
            local = minute + utc_offset_s(minute * 60_000) // 60
            return bool(self._open[(local + _EPOCH_WEEKDAY * _DAY) % _WEEK])

        first = now_ms // 60_000
        now = is_open(first)
        coming = range(first, first if self.is_always else first + 2 * _WEEK)
        return now, next((minute * 60_000 for minute in coming if is_open(minute) != now), None)


def _read_span(text: str) -> tuple[list[int], int, int]:
    """Days from Monday, the first minute, and how many."""
    plain = text.strip().lower().replace("\u2013", "-").replace(" to ", "-")
    found = _SPAN.fullmatch(plain) if 0 < len(plain) <= 80 else None
    if not found or not (found[1] or found[2]) or (found[1] and found[8]):
        raise BadInput(f'{quoted(text)} is not hours. Write them like 23:00-08:00 or "mon-fri 09:00-17:00".')
    days = [
        day
        for word in re.split(r"[,\s]+", re.sub(r"\s*-\s*", "-", found[1] or found[8] or "daily"))
        for day in _days(word)
    ]
    if not found[2]:
        return days, 0, _DAY
    start, end = _minute(*found.group(2, 3, 4)), _minute(*found.group(5, 6, 7))
    if found[7] and not found[4]:
        raise BadInput(f"{quoted(text)} needs am or pm after both times.")
    if start == end or (start, end) == (_DAY, 0):
        raise BadInput(f"{quoted(text)} has no length. A whole day is 00:00-24:00.")
    is_bare = not (found[3] or found[4]) or not (found[6] or found[7])
    if is_bare and end < start < 13 * 60:
        first, last = (f"{at // 60 % 12 or 12}:{at % 60:02}".removesuffix(":00") for at in (start, end))
        raise BadInput(
            f"{quoted(text)} could be a day or a night. Write {first}am-{last}pm or {first}pm-{last}am, "
            "or use the 24-hour clock, like 23:00-08:00."
        )
    return days, start, (end - start) % _DAY or _DAY


def _days(word: str) -> list[int]:
    ends = []
    for name in _GROUPS.get(word, word).split("-", 1) if word else ():
        if not (named := [n for n, day in enumerate(DAYS) if len(name) >= 2 and day.startswith(name)]):
            raise BadInput(f"{quoted(name)} is not a day. Write days like mon-fri or sat,sun.")
        ends += named
    return [(ends[0] + n) % 7 for n in range((ends[-1] - ends[0]) % 7 + 1)] if ends else []


def _minute(hour: str, minute: str | None, half: str | None) -> int:
    total = (int(hour) % 12 + 12 * (half == "pm") if half else int(hour)) * 60 + int(minute or 0)
    if total > _DAY or (half and not 1 <= int(hour) <= 12):
        raise BadInput(f"{hour}:{minute or '00'}{half or ''} is not a time of day.")
    return total
