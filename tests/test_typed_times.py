"""Times as people type them. The tables are model-labelled, from a calendar, for New York."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clawmini.errors import ClawminiError
from clawmini.stamps.moment import Moment, Zone
from clawmini.stamps.style import style_named
from clawmini.typed_times import parse_when, split_when
from tests.support.world import NEW_YORK

# Under each use and time of typing: the words, and what they mean. "?" marks what may be refused.
TABLE = """
remind, Wed 2026-04-01 10:15 -0400
    20m                             2026-04-01 10:35 EDT
    1h30m                           2026-04-01 11:45 EDT
    in 5 minutes                    2026-04-01 10:20 EDT
    in ten minutes                  2026-04-01 10:25 EDT
    in an hour                      2026-04-01 11:15 EDT
    in half an hour                 2026-04-01 10:45 EDT
    in an hour and a half           2026-04-01 11:45 EDT
    in two and a half hours         2026-04-01 12:45 EDT
    in a quarter of an hour         2026-04-01 10:30 EDT
    1 hour and 20 minutes           2026-04-01 11:35 EDT
    2 hours from now                2026-04-01 12:15 EDT
    in a week                       2026-04-08 10:15 EDT
    in 2 months                     2026-06-01 10:15 EDT
    in 3 days at 5pm                2026-04-04 17:00 EDT
    9:00                            2026-04-02 09:00 EDT
    at 17:30                        2026-04-01 17:30 EDT
    5:30 p.m.                       2026-04-01 17:30 EDT
    9.30am                          2026-04-02 09:30 EDT
    noon                            2026-04-01 12:00 EDT
    midnight                        2026-04-02 00:00 EDT
    tonight                         2026-04-01 20:00 EDT
    tonight at 7                    2026-04-01 19:00 EDT
    tonight at 1                    2026-04-02 01:00 EDT
    8:30 tonight                    2026-04-01 20:30 EDT
    this afternoon                  2026-04-01 15:00 EDT
    7 in the evening                2026-04-01 19:00 EDT
    6 o'clock this evening          2026-04-01 18:00 EDT
    Tomorrow                        2026-04-02 09:00 EDT
    tomorrow morning                2026-04-02 09:00 EDT
    tomorrow at 12am                2026-04-02 00:00 EDT
    noon tomorrow                   2026-04-02 12:00 EDT
    the day after tomorrow          2026-04-03 09:00 EDT
    monday 9am                      2026-04-06 09:00 EDT
    9am on Monday                   2026-04-06 09:00 EDT
    wednesday                       2026-04-08 09:00 EDT
    wed 9am                         2026-04-08 09:00 EDT
    Thurs. 4 PM                     2026-04-02 16:00 EDT
    this friday                     2026-04-03 09:00 EDT
    next friday                     2026-04-03 09:00 EDT
    next wednesday at 2pm           2026-04-08 14:00 EDT
    friday next week                2026-04-10 09:00 EDT
    saturday night                  2026-04-04 20:00 EDT
    next week                       2026-04-06 09:00 EDT
    next month                      2026-05-01 09:00 EDT
    Apr 5                           2026-04-05 09:00 EDT
    April 5th at 2:30pm             2026-04-05 14:30 EDT
    Apr 5 in the evening            2026-04-05 18:00 EDT
    the 5th of May                  2026-05-05 09:00 EDT
    Jan 5                           2027-01-05 09:00 EST
    Sunday, April 5, 2026, 1:00 PM  2026-04-05 13:00 EDT
    2026-04-05 14:00 EDT            2026-04-05 14:00 EDT
    2026/4/5 14:00                  2026-04-05 14:00 EDT
    3pm PDT                         2026-04-01 18:00 EDT
    tomorrow 15:00 UTC              2026-04-02 11:00 EDT
    9am JST                         2026-04-01 20:00 EDT
    2026-04-05 14:00 GMT+5:30       2026-04-05 04:30 EDT
    half past five pm               2026-04-01 17:30 EDT ?
    in a fortnight                  2026-04-15 10:15 EDT ?
    this weekend                    2026-04-04 09:00 EDT ?
    the 15th                        2026-04-15 09:00 EDT ?
since, Wed 2026-04-01 10:15 -0400
    2h                              2026-04-01 08:15 EDT
    an hour ago                     2026-04-01 09:15 EDT
    last 3 days                     2026-03-29 10:15 EDT
    3 months                        2026-01-01 10:15 EST
    14:30                           2026-03-31 14:30 EDT
    noon                            2026-03-31 12:00 EDT
    Yesterday                       2026-03-31 00:00 EDT
    yesterday afternoon             2026-03-31 12:00 EDT
    this morning                    2026-04-01 00:00 EDT
    last night                      2026-03-31 18:00 EDT
    monday 9am                      2026-03-30 09:00 EDT
    wednesday                       2026-04-01 00:00 EDT
    last wednesday                  2026-03-25 00:00 EDT
    last week                       2026-03-23 00:00 EDT
    this year                       2026-01-01 00:00 EST
    February                        2026-02-01 00:00 EST
    24 Dec                          2025-12-24 00:00 EST
    2026-01-02 3pm                  2026-01-02 15:00 EST
    2026-01-02T15:00Z               2026-01-02 10:00 EST
    3/30/2026                       2026-03-30 00:00 EDT ?
until, Wed 2026-04-01 10:15 -0400
    yesterday                       2026-04-01 00:00 EDT
    last night                      2026-04-01 05:00 EDT
    last week                       2026-03-30 00:00 EDT
    last month                      2026-04-01 00:00 EDT
    Dec 2025                        2026-01-01 00:00 EST
    monday 5pm                      2026-03-30 17:00 EDT
    2026-03-08                      2026-03-09 00:00 EDT
    2026-W14                        2026-04-06 00:00 EDT
remind, Wed 2026-04-01 00:40 -0400
    tonight at 1                    2026-04-01 01:00 EDT
    tonight at 11                   2026-04-01 23:00 EDT
    tonight                         2026-04-01 20:00 EDT
since, Wed 2026-04-01 00:40 -0400
    tonight                         2026-03-31 18:00 EDT
    2026-03-30 14:30-07:00          2026-03-30 17:30 EDT
remind, Fri 2026-10-30 09:00 -0400
    in 3 days                       2026-11-02 09:00 EST
    72h                             2026-11-02 08:00 EST
    monday 9am                      2026-11-02 09:00 EST
    sunday 1:30am EDT               2026-11-01 01:30 EDT
    sunday 1:30am EST               2026-11-01 01:30 EST
remind, Sun 2026-11-01 01:45 -0400
    30m                             2026-11-01 01:15 EST
    1:30                            2026-11-01 01:30 EST
remind, Sun 2026-11-01 01:15 -0500
    10m                             2026-11-01 01:25 EST
remind, Sat 2026-03-07 22:00 -0500
    in 1 day 2 hours                2026-03-09 00:00 EDT
    8 hours                         2026-03-08 07:00 EDT
    7am                             2026-03-08 07:00 EDT
since, Sun 2026-03-08 12:00 -0400
    1 day ago                       2026-03-07 12:00 EST
    24h                             2026-03-07 11:00 EST
"""


def rows():
    heading = []
    for line in TABLE.strip().splitlines():
        if line.startswith(" "):
            yield pytest.param(*heading, line[:36].strip(), line[36:], id=line[:36].strip())
        else:
            heading = line.split(", ")


def read(use, now, text, zone=NEW_YORK):
    now = datetime.strptime(now, "%a %Y-%m-%d %H:%M %z")
    at = parse_when(text, now, zone, ahead=use == "remind", end=use == "until")
    return f"{at.astimezone(zone):%F %R %Z}"


@pytest.mark.parametrize(("use", "now", "text", "meant"), list(rows()))
def test_a_typed_time_is_never_misread(use, now, text, meant):
    try:
        assert read(use, now, text) == meant.removesuffix(" ?")
    except ClawminiError:
        assert meant.endswith("?")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("9", "9am, 9pm"),
        ("tomorrow at 9", "9am or 9pm"),
        ("1/5", "Jan 5"),
        ("6M", "mo for months"),
        ("2026-04-05 09:30-10:00", "one end of the range"),
        ("01/02/2026", "Jan 5"),
        ("friday at midnight", "23:59"),
        ("tomorrow morning at 5pm", "part of the day"),
        ("Monday Apr 5", "is a Sunday"),
        ("Mar 30", "add the year"),
        ("July 4 9am EST", "09:00 EDT"),
        ("2027-03-14 02:30", "skip 02:30"),
        ("2026-11-01 01:30", "'01:30 -0400' or '01:30 -0500'"),
        *(
            (text, "try 20m")
            for text in (
                "", "soon", "25:00", "13pm", "2026-02-30", "999999999w", "1,5h", "1.5 months", "2h ago",
                "5pm 6pm", "monday tuesday", "next week 5pm", "every monday", "tomorrow after lunch",
                "9am XYZ", "2h 5pm", "9:00-10:00", "next monday week", "2nd week",
            )
        ),
    ],
)  # fmt: skip
def test_what_is_ambiguous_or_partly_understood_is_refused_with_an_example(text, hint):
    with pytest.raises(ClawminiError, match=hint):
        read("remind", "Wed 2026-04-01 10:15 -0400", text)


@pytest.mark.parametrize(
    "words",
    [
        "tomorrow 5", "tomorrow 1730", "tomorrow five pm", "tomorrow late afternoon", "tomorrow eod",
        "9am pacific", "9am Tokyo time", "9am Europe/Berlin", "3pm SGT", "5pm tmrw", "9am weds",
        "9am on the 5th", "5pm on 4/5", "5pm feb 30", "5pm this weekend", "5pm coming friday",
        "9am every day", "friday after next", "2 weeks on friday", "2 days before friday",
    ],
)  # fmt: skip
def test_a_time_that_is_only_partly_understood_is_not_cut_short(words):
    now = datetime(2026, 3, 25, 18, tzinfo=UTC)
    with pytest.raises(ClawminiError, match="put quotes"):
        split_when([*words.split(), "call", "back"], now, NEW_YORK)


@pytest.mark.parametrize("text", ["may need milk", "the bins go out", "monitor the build", "a day off"])
def test_ordinary_words_after_a_time_are_its_text(text):
    assert split_when(["5pm", *text.split()], datetime(2026, 3, 25, tzinfo=UTC), NEW_YORK) == ("5pm", text)


def test_an_abbreviation_means_the_workspaces_own_zone_first():
    shanghai = ZoneInfo("Asia/Shanghai")
    assert read("remind", "Thu 2026-01-15 08:00 +0800", "9am CST", shanghai) == "2026-01-15 09:00 CST"


ZONES = st.sampled_from(
    ["America/New_York", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata", "UTC"]
)
INSTANTS = st.integers(0, 4 * 365 * 1440).map(
    lambda n: datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=n)
)


@given(INSTANTS, ZONES, st.sampled_from(["default", "weekday", "{at:%A, %B %-d, %Y, %-I:%M %p %Z}"]))
def test_a_time_that_clawmini_prints_can_be_typed_back(at, name, style):
    zone = Zone(name, ZoneInfo(name))
    text = style_named(style).stamp(Moment.of(at, zone))[0].strip("[] ")
    assert parse_when(text, at - timedelta(days=3), zone.rules, ahead=True) == at


WORDS = "in at 1 5 12 30 2026 :30 am pm h days a half and ago next last this week monday may night est +2 /"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=5), INSTANTS, ZONES, st.booleans())
def test_any_words_are_read_or_refused(words, now, name, ahead):
    try:
        assert parse_when(" ".join(words), now, ZoneInfo(name), ahead=ahead).tzinfo is UTC
    except ClawminiError as error:
        assert str(error).startswith("cannot read")  # noqa: PT017
