from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from gpumarket.market.offers.hours import Hours
from gpumarket.records.errors import BadInput

BERLIN = ZoneInfo("Europe/Berlin")


def at(texts, local):
    def offset_s(unix_ms):
        return int(datetime.fromtimestamp(unix_ms / 1000, BERLIN).utcoffset().total_seconds())

    now_ms = int(datetime.fromisoformat(local).replace(tzinfo=BERLIN).timestamp() * 1000)
    is_open, until_ms = Hours(texts).at(now_ms, offset_s)
    return is_open, until_ms and datetime.fromtimestamp(until_ms / 1000, BERLIN).strftime("%a %H:%M %Z")


@pytest.mark.parametrize(
    ("texts", "local", "expected"),
    [
        (["23:00-08:00"], "2026-12-25 22:59:59", (False, "Fri 23:00 CET")),
        (["23:00-08:00"], "2026-12-25 23:00", (True, "Sat 08:00 CET")),
        (["11pm \u2013 8am"], "2026-12-26 08:00", (False, "Sat 23:00 CET")),
        (["fri 23:00-08:00"], "2026-12-26 07:00", (True, "Sat 08:00 CET")),
        (["Mon-Fri 9-17"], "2026-12-25 17:00", (False, "Mon 09:00 CET")),
        (["sat, sun", "23:00-08:00"], "2026-12-25 23:30", (True, "Mon 08:00 CET")),
        (["11pm to 7am"], "2026-12-25 23:00", (True, "Sat 07:00 CET")),
        (["2300-0800"], "2026-12-25 23:00", (True, "Sat 08:00 CET")),
        (["23-8"], "2026-12-25 23:00", (True, "Sat 08:00 CET")),
        (["23:00-08:00 mon-fri"], "2026-12-26 08:00", (False, "Mon 23:00 CET")),
        (["fri 24:00-08:00"], "2026-12-25 12:00", (False, "Sat 00:00 CET")),
        (["always"], "2026-12-25 12:00", (True, None)),
        (["fri-mon"], "2026-12-25 12:00", (True, "Tue 00:00 CET")),
        (["00:00-24:00"], "2026-12-25 12:00", (True, None)),
        (["23:00-08:00"], "2026-03-28 23:30", (True, "Sun 08:00 CEST")),
        (["23:00-02:30"], "2026-03-28 23:30", (True, "Sun 03:00 CEST")),  # That night has no 02:30.
        (["23:00-08:00"], "2026-10-24 23:30", (True, "Sun 08:00 CET")),
    ],
)
def test_hours_are_kept_in_local_time(texts, local, expected):
    assert at(texts, local) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is not hours"),
        ("23:00", "is not hours"),
        ("9:60-10", "is not hours"),
        ("25:00-08:00", "not a time of day"),
        ("9-5pm", "am or pm"),
        ("08:00-08:00", "no length"),
        ("24:00-00:00", "no length"),
        ("11-7", "11am-7pm or 11pm-7am"),
        ("mon-fri 9-5", "9am-5pm"),
        ("9:30am-5", "9:30am-5pm"),
        ("sat 23:00-08:00 sun", "is not hours"),
        ("nights", "not a day"),
        ("mon- 9-17", "not a day"),
        ("mon " * 10_000, "is not hours"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_hours_is_refused_with_the_cause(text, words):
    with pytest.raises(BadInput, match=words):
        Hours([text])
