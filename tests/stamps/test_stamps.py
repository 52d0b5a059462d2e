import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clawmini.errors import ClawminiError
from clawmini.stamps.moment import Moment, Zone
from clawmini.stamps.strip import StampStripper, strip_stamp
from clawmini.stamps.style import NAMED, style_named
from tests.support.replies import say

# As JavaScript's Intl.DateTimeFormat prints them for en-US.
TIMES = [
    ("2026-01-29T03:30:00Z", "America/New_York", "Wed 2026-01-28 22:30 EST"),
    ("2026-03-30T13:07:59.999Z", "America/New_York", "Mon 2026-03-30 09:07 EDT"),
    ("2026-02-01T04:59:00Z", "America/New_York", "Sat 2026-01-31 23:59 EST"),
    ("2026-02-01T05:00:00Z", "America/New_York", "Sun 2026-02-01 00:00 EST"),
    ("2026-03-08T06:59:00Z", "America/New_York", "Sun 2026-03-08 01:59 EST"),
    ("2026-03-08T07:00:00Z", "America/New_York", "Sun 2026-03-08 03:00 EDT"),
    ("2026-11-01T05:30:00Z", "America/New_York", "Sun 2026-11-01 01:30 EDT"),
    ("2026-11-01T06:30:00Z", "America/New_York", "Sun 2026-11-01 01:30 EST"),
    ("2026-06-05T04:10:00Z", "America/Los_Angeles", "Thu 2026-06-04 21:10 PDT"),
    ("2026-01-15T12:00:00Z", "America/Chicago", "Thu 2026-01-15 06:00 CST"),
    ("2026-01-15T12:00:00Z", "Asia/Shanghai", "Thu 2026-01-15 20:00 GMT+8"),
    ("2026-03-30T13:07:00Z", "Asia/Kolkata", "Mon 2026-03-30 18:37 GMT+5:30"),
    ("2026-01-15T12:00:00Z", "Europe/London", "Thu 2026-01-15 12:00 GMT"),
    ("2026-07-15T12:00:00Z", "Europe/London", "Wed 2026-07-15 13:00 GMT+1"),
    ("2026-07-15T12:00:00Z", "Europe/Berlin", "Wed 2026-07-15 14:00 GMT+2"),
    ("2026-07-15T12:00:00Z", "America/Sao_Paulo", "Wed 2026-07-15 09:00 GMT-3"),
    ("2026-01-15T12:00:00Z", "America/St_Johns", "Thu 2026-01-15 08:30 GMT-3:30"),
    ("2026-12-31T10:00:00Z", "Pacific/Kiritimati", "Fri 2027-01-01 00:00 GMT+14"),
    ("2028-02-29T00:00:00Z", "UTC", "Tue 2028-02-29 00:00 UTC"),
    ("2026-01-15T12:00:00Z", "America/Havana", "Thu 2026-01-15 07:00 GMT-5"),
]
LEFT_ALONE = [
    "[2026-01-28 22:30 EST] hello",
    "[Wed 2026-01-28 22:30 EST] hello",
    "[Thu 2026-01-29 04:29:53 CET] hello",
    "[Slack sam 2025-12-24 09:00 UTC] delivered late",
    "[Discord user1 2026-01-28 20:30 EST] hello",
    "[Telegram Sam id:42 +2m 2026-01-28 20:30 GMT+5:30] hello",
    "[cron:a1 brief] check the build\n"
    "Current time: Wednesday, January 28th, 2026 — 8:30 PM (America/New_York)",
    "hello\n\n<system-reminder>Wed Jan 28 2026 22:30:00 GMT-0500 (Eastern Standard Time)</system-reminder>",
]
STAMPED = [
    "[2024-01-01 10:00:01] ERROR disk full. Why?",
    "[2024-01-01 10:00 UTC] job failed, why?",
    "[ERROR 2024-01-01 10:00 UTC] job failed",
    "check the build\nCurrent time: Monday, January 5th, 2026 — 8:30 PM (America/New_York)",
    "[INFO 2024-01-01 10:00] started",
    "[draft] move the call to 2026-02-03 10:00 EST",
    "Why does my clock widget print Current time: undefined?",
    "Current time: ? check mail",
    "Fix this:\nCurrent time: 2020-05-01 10:00\nshould be in bold",
    "what does <system-reminder> mean?",
    "{date} {0} %s {message.__class__}",
    "  leading and trailing space  \n",
    "[2026-01-28 22:29:01] ERROR a log line of today",
    "[2026-13-45 10:00 EST] no such day",
]


def moment(at="2026-01-29T03:30:00Z", zone="America/New_York", **since):
    instant, zone = datetime.fromisoformat(at), Zone(zone, ZoneInfo(zone))
    return Moment.of(instant, zone, Moment.of(instant - timedelta(**since), zone) if since else None)


@pytest.mark.parametrize(("at", "zone", "expected"), TIMES)
def test_a_stamp_reads_as_javascript_prints_it(at, zone, expected):
    assert style_named("weekday").stamp(moment(at, zone)) == (f"[{expected}] ", "")
    assert style_named("default").stamp(moment(at, zone)) == (f"[{expected[4:]}] ", "")


def test_only_text_that_really_tells_its_time_is_left_alone(world):
    world.at("2026-01-28 22:30")
    for text in LEFT_ALONE + STAMPED:
        world.send(text)
    assert world.provider.last.texts == LEFT_ALONE + [f"[2026-01-28 22:30 EST] {text}" for text in STAMPED]
    assert world.said() == LEFT_ALONE + STAMPED


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (True, "[2026-01-28 22:30 EST] hello"),
        (False, "hello"),
        ("weekday", "[Wed 2026-01-28 22:30 EST] hello"),
        (
            "reminder",
            "hello\n\n"
            "<system-reminder>Wed Jan 28 2026 22:30:00 GMT-0500 (America/New_York)</system-reminder>",
        ),
        ("words", "[2 hours and 5 minutes later. It is Wednesday, January 28, 2026, 10:30 PM EST.] hello"),
        (
            "{later}{message} ({now})",
            "2 hours and 5 minutes later. hello (It is Wednesday, January 28, 2026, 10:30 PM EST.)",
        ),
        ("[{time} {elapsed}] ", "[22:30 +2h 5m] hello"),
        (
            '{{"{at:%A, %B %-d, %-I:%M %p %Z}"}}\\ {message} ({timezone})',
            '{"Wednesday, January 28, 10:30 PM EST"}\\ hello (America/New_York)',
        ),
    ],
)
def test_a_change_of_style_applies_to_the_whole_next_request(world, setting, expected):
    world.at("2026-01-28 20:25").send("first")
    world.at("2026-01-28 22:30").send("hello")
    world.configure(timestampPrefix=setting).send("third")
    assert world.provider.last.texts[1] == expected


@pytest.mark.parametrize(
    ("since", "expected"),
    [
        ({}, "+0m"),
        ({"seconds": 59}, "+0m"),
        ({"hours": 2}, "+2h"),
        ({"hours": 49, "minutes": 1}, "+2d 1h 1m"),
        ({"hours": -1}, "+0m"),
    ],
)
def test_elapsed_time_is_short_and_never_negative(since, expected):
    assert style_named("{elapsed}").stamp(moment(**since))[0] == expected


@pytest.mark.parametrize(
    ("since", "expected"),
    [
        ({}, ""),
        ({"seconds": 59}, ""),
        ({"seconds": 60}, "1 minute later. "),
        ({"hours": 3}, "3 hours later. "),
        ({"hours": 23, "minutes": 59}, "23 hours and 59 minutes later. "),
        ({"days": 1, "minutes": 59}, "1 day later. "),
        ({"days": 400, "hours": 1, "minutes": 1}, "400 days and 1 hour later. "),
    ],
)
def test_words_tell_the_gap_if_there_is_one_and_a_copy_is_hidden(since, expected):
    before, after = style_named("words").stamp(moment("2026-03-30T17:00:00Z", **since))
    assert (before, after) == (f"[{expected}It is Monday, March 30, 2026, 1:00 PM EDT.] ", "")
    assert strip_stamp(f"{before}Hello.", "words") == "Hello."


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("", "time field"),
        ("weekdya", 'did you mean "weekday"'),
        ("[{zone}] ", "time field"),
        ("{tiem} ", 'did you mean "time"'),
        ("{time", "unmatched brace"),
        ("{time.__class__}", "unknown template field"),
        ("{time:>999999999}", "takes a format"),
        ("{at:%Q}", "unknown directive %Q"),
        ("{time}{message}{message}", "only once"),
    ],
)
def test_a_bad_template_names_its_fault(template, cause):
    with pytest.raises(ClawminiError, match=cause):
        style_named(template)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("off", (False, False)),
        ("default", (True, False)),
        ("weekday", (True, True)),
        ("reminder", (True, True)),
        ("words", (True, True)),
        ("{later}", (False, False)),
        ("{at:%c} ", (True, True)),
        ("{at:%A %R} ", (False, True)),
        ("{at:%F %u %%a} ", (True, False)),
    ],
)
def test_a_style_tells_whether_it_shows_the_date_and_the_weekday(name, shown):
    assert (style_named(name).shows_date, style_named(name).shows_weekday) == shown


STAMP = "[2026-03-30 09:07 EDT]"
REMINDER = "<system-reminder>Mon Mar 30 2026 09:07:00 GMT-0400 (America/New_York)</system-reminder>"
TEMPLATES = [
    "[{time} {elapsed}] ",
    "<{at:%A %-d %B %Y, %r %z}>\n",
    "{date} {time} | ",
    "{message}\n(sent {at:%c})",
]


@pytest.mark.parametrize(
    ("style", "reply", "shown"),
    [
        ("default", f"{STAMP} {STAMP}\nHello.", "Hello."),
        ("default", f"<think>Hm.</think>\n\n{STAMP} Hello.", "<think>Hm.</think>\n\nHello."),
        ("default", f"<system-reminder>Time: {STAMP}</system-reminder>Hello.", "Hello."),
        ("reminder", f"Hello.\n\n{REMINDER}\n", "Hello."),
        ("reminder", f"{REMINDER}\nHello.", "Hello."),
        ("[{at:%a %H:%M}] ", "[Mon 09:07] Hello.", "Hello."),
        ("{time} ", "22:30 is late", None),
        ("default", f"{STAMP}\n", None),
        ("reminder", REMINDER, None),
        ("default", f"You wrote that at {STAMP}", None),
        ("default", "[1] says so. <system-reminder>is a tag</system-reminder>", None),
    ],
)
def test_a_copied_stamp_is_hidden_unless_it_may_be_the_answer(world, style, reply, shown):
    world.provider.will(say(*re.findall(".{1,7}", reply, re.DOTALL)))
    assert world.configure(timestampPrefix=style).send("hi") == (shown or reply)
    assert world.said("assistant") == [reply]
    assert strip_stamp(reply, style) == (shown or reply)


@given(st.sampled_from([*NAMED, *TEMPLATES]), st.sampled_from(TIMES), st.integers(0, 10**7))
def test_every_styles_own_stamp_is_hidden(style, time, seconds):
    before, after = style_named(style).stamp(moment(*time[:2], seconds=seconds))
    assert strip_stamp(f"{before}{before}Hello.{after}", style) == "Hello."


PIECES = [
    STAMP,
    REMINDER,
    "[",
    "2026-03-30",
    " 09:07",
    " EDT",
    "]",
    " ",
    " | ",
    "\n",
    "x" * 70,
    "<",
    "<think>",
    "</think>",
]


@given(
    st.sampled_from([*NAMED, *TEMPLATES]), st.lists(st.sampled_from(PIECES)).map("".join), st.integers(1, 9)
)
def test_a_stream_hides_just_what_a_whole_reply_does(style, text, size):
    before, after = style_named(style).stamp(moment())
    for reply in (text, before + text + after):
        stripper = StampStripper(style)
        shown = "".join(stripper.feed(reply[at : at + size]) for at in range(0, len(reply), size))
        assert shown + stripper.flush() == strip_stamp(reply, style)


def test_a_stream_that_cannot_be_a_stamp_is_not_held_back():
    stripper = StampStripper("reminder")
    assert [stripper.feed(text) for text in ("Yes", ", 1 < 2", ".")] == ["Yes", ", 1 < 2", "."]
