from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import time_machine

from clawmini.chats import failures
from clawmini.jobs import runner
from clawmini.settings.schedule import parse_schedule
from tests.support.client import stamped
from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import NEW_YORK, local, until


def due_times(start, count, cron=None, every=None, hours=None, zone=NEW_YORK):
    schedule, at = (
        parse_schedule(cron, every, hours, zone),
        datetime.fromisoformat(start).replace(tzinfo=zone),
    )
    at = at.astimezone(UTC)
    return [f"{(at := schedule.next(at, at)):%m-%d %H:%M}Z" for _ in range(count)]


@pytest.mark.parametrize(
    ("start", "schedule", "expected"),
    [
        ("2026-11-01", {"cron": "30 1 * * *"}, ["11-01 05:30Z", "11-02 06:30Z"]),
        ("2026-03-08", {"cron": "30 2 * * *"}, ["03-08 07:00Z", "03-09 06:30Z"]),
        *(("2026-06-22", {"cron": f"0 3 * * {day}"}, ["06-28 07:00Z"]) for day in ("0", "7", "sun")),
        *(
            ("2026-06-22", {"cron": f"0 9 * * {days}"}, ["06-27 13:00Z", "06-28 13:00Z", "07-04 13:00Z"])
            for days in ("SAT-SUN", "6-0", "6-7", "sat-7")
        ),
        ("2026-06-28", {"cron": "0 9 * * wed,Sat-Mon"}, ["06-28 13:00Z", "06-29 13:00Z", "07-01 13:00Z"]),
        ("2026-06-26 12:00", {"cron": "0 8 * * 1-5"}, ["06-29 12:00Z"]),
        ("2026-06-22", {"cron": "0 0 1 * fri"}, ["06-26 04:00Z", "07-01 04:00Z"]),
        ("2026-06-22 12:00", {"cron": "@Daily"}, ["06-23 04:00Z"]),
        ("2026-11-01", {"every": "90m"}, ["11-01 05:30Z", "11-01 07:00Z", "11-01 08:30Z"]),
        (
            "2026-06-22 00:56",
            {"every": "4h", "hours": "08:00-23:00", "zone": ZoneInfo("Asia/Shanghai")},
            ["06-22 00:00Z", "06-22 04:00Z", "06-22 08:00Z", "06-22 12:00Z", "06-23 00:00Z"],
        ),
        ("2026-06-22", {"cron": "0 2,8 * * *", "hours": "23:00-08:00"}, ["06-22 06:00Z", "06-23 06:00Z"]),
    ],
)
def test_when_a_schedule_comes_due(start, schedule, expected):
    assert due_times(start, len(expected), **schedule) == expected


@pytest.fixture
def lab(new_world):
    """A daemon whose whole process, apscheduler too, is on a clock that stands still until it is moved."""
    with time_machine.travel(local("2026-03-30 07:00"), tick=False) as traveller:
        world = new_world()

        def jump(time, *, runs=None):
            traveller.move_to(local(time if len(time) > 8 else f"2026-03-30 {time}"))
            if not world.daemon:
                world.start()
            world.http("nobody/")  # a request applies an edit without a wait for the watcher
            world.tick()
            until(lambda: runs is None or (len(world.runs()) >= runs and "running" not in str(world.runs())))

        world.jump = jump
        world.runs = lambda: world.sql("SELECT substr(due_at, 9, 8), outcome FROM runs ORDER BY id")
        world.job = lambda **job: world.configure(jobs={"j": {"message": "go"} | job})
        yield world
        if world.daemon:
            world.stop()


def test_a_job_that_was_slept_through_runs_once_with_the_time_that_it_ran(lab):
    lab.job(cron="0 8 * * *").jump("2026-03-29 23:00")
    lab.jump("08:05", runs=1)
    assert lab.runs() == [("30T12:00", "ok")]
    assert lab.provider.last.texts == [stamped("08:05", "go")]
    assert lab.sql("SELECT role, display_role, content FROM history")[0] == ("system", "user", "go")


def test_no_restart_or_jump_back_of_the_clock_repeats_a_run(lab):
    lab.job(cron="0 22 * * *").jump("21:00")
    lab.jump("22:00", runs=1)
    lab.stop()
    for time in ("22:30", "21:00", "22:00"):
        lab.jump(time)
    lab.jump("2026-03-31 22:00", runs=2)
    assert (lab.runs(), len(lab.provider.requests)) == ([("31T02:00", "ok"), ("01T02:00", "ok")], 2)


@pytest.mark.parametrize(("prefix", "when"), [(True, "Mon 2026-03-30 08:00 EDT"), (False, "earlier")])
def test_a_late_job_says_when_it_was_due(lab, prefix, when):
    lab.configure(timestampPrefix=prefix).job(cron="0 8 * * *").jump("07:00")
    lab.jump("09:15", runs=1)
    assert lab.provider.last.texts[0].endswith(f"go\n\n(This was due {when}.)")


def test_a_job_that_is_far_too_late_is_missed_and_status_says_so(lab):
    lab.job(cron="0 8 * * *").jump("07:00")
    lab.stop()
    lab.jump("19:00", runs=1)
    assert (lab.runs(), lab.provider.requests) == ([("30T12:00", "missed")], [])
    assert "missed job       j: it was due Mon 2026-03-30 08:00 EDT" in lab.cli("status").stdout


def test_a_month_of_downtime_is_one_run(lab):
    lab.job(every="1s").jump("07:00")
    lab.jump("2026-04-30 07:00", runs=1)
    assert lab.runs() == [("30T11:00", "ok")]


def test_a_clock_that_was_wrong_by_years_does_not_silence_a_job(lab):
    lab.job(cron="0 8 * * *").jump("07:00")
    lab.jump("2030-01-01 12:00", runs=1)
    lab.jump("07:30")
    lab.jump("08:00", runs=2)
    assert lab.runs()[-1] == ("30T12:00", "ok")


def test_an_interval_keeps_its_rhythm_across_edits_and_restarts(lab):
    lab.job(every="45m").jump("07:00")
    lab.jump("07:50", runs=1)
    lab.job(every="45m", message="new words").configure(timezone="Asia/Tokyo").jump("08:10")
    lab.stop()
    lab.jump("08:40", runs=2)
    lab.jump("09:15", runs=3)
    assert [due for due, _ in lab.runs()] == ["30T11:45", "30T12:30", "30T13:15"]


def test_a_job_follows_the_zone(lab):
    lab.job(cron="0 8 * * *").jump("07:00")
    lab.configure(timezone="America/Chicago").jump("07:00")
    lab.jump("08:00")
    lab.jump("09:00", runs=1)
    assert lab.runs() == [("30T13:00", "ok")]


def test_runs_of_one_job_neither_overlap_nor_pile_up(lab):
    slow = lab.provider.will(Pause(say("slow")))
    lab.job(every="1m").jump("07:00")
    lab.jump("07:01")
    assert slow.reached.wait(10)
    assert lab.column("SELECT outcome FROM runs") == ["running"]
    assert "running already" in lab.fails("jobs", "run", "j")
    for time in ("07:02", "07:03"):
        lab.jump(time)
    lab.http("-/chats")  # by its answer, the scheduler has had its turn
    slow.resume.set()
    lab.jump("07:03", runs=1)
    lab.jump("07:04", runs=2)
    assert lab.runs() == [("30T11:01", "ok"), ("30T11:04", "ok")]


def test_a_failed_job_shows_in_status_and_runs_again(lab):
    lab.provider.will(refuse(404, "no such thing"))
    lab.job(every="1h").jump("07:00")
    lab.jump("08:00", runs=1)
    assert "failed job       j: openai-chat answered 404: no such thing" in lab.cli("status").stdout
    assert lab.objects("jobs")[0]["outcome"] == "failed"
    lab.jump("09:00", runs=2)
    assert lab.provider.last.texts == [stamped("09:00", "go")]  # the failed one does not pile up
    assert "failed" not in lab.cli("status").stdout.replace(str(lab.root), "")


def test_heartbeats_are_stamped_and_quiet_ones_are_left_out_and_folded_away(lab):
    words = "Current time: ? check mail"
    lab.provider.will(
        say("HEARTBEAT_", "OK\n"),
        say("One new mail."),
        say(calls=[("remind", {"when": "1w", "text": "mail"})]),
        say("HEARTBEAT_OK"),
    )
    lab.job(every="2h", message=words).jump("02:22")
    for number, time in enumerate(("04:22", "06:22", "08:22"), 1):
        lab.jump(time, runs=number)
    assert [request.texts for request in lab.provider.requests[:2]] == [
        [stamped("04:22", words)],
        [stamped("06:22", words)],
    ]
    assert [outcome for _, outcome in lab.runs()] == ["quiet", "ok", "ok"]
    assert len(lab.objects("history", "--all")) - len(lab.objects("history")) == 2


@pytest.mark.parametrize(
    ("replies", "outcome"),
    [
        ([say("<think>No mail.</think>\n\nHEARTBEAT_OK")], "quiet"),
        ([say("<think>Time?</think>", calls=[("current_time", {})]), say("**HEARTBEAT_OK**")], "quiet"),
        ([say("<think>HEARTBEAT_OK?</think>HEARTBEAT_OK, but the disk is full.")], "ok"),
        ([say("The disk is full.", calls=[("current_time", {})]), say("HEARTBEAT_OK")], "ok"),
    ],
)
def test_a_heartbeat_is_quiet_after_thinking_or_a_look_at_the_clock_but_not_if_it_says_more(
    lab, replies, outcome
):
    lab.provider.will(*replies)
    lab.job(every="1h").jump("07:00")
    lab.jump("08:00", runs=1)
    assert lab.runs()[0][1] == outcome
    assert (lab.objects("history") == []) == (outcome == "quiet")
    lab.send("hello")
    assert (len(lab.provider.last.messages) == 1) == (outcome == "quiet")


@pytest.fixture
def outage(lab, monkeypatch):
    """A job that has come due while its provider fails, and is past the usual three tries."""
    monkeypatch.setattr(failures, "_LONGEST_BACKOFF", 0.02)
    lab.provider.usual = lambda request: refuse(503, "not yet")
    lab.job(cron="0 8 * * *").jump("07:00")
    lab.jump("08:00")
    until(lambda: len(lab.provider.requests) > 5)
    return lab


def test_a_job_outlasts_an_outage_and_is_stored_once(outage):
    outage.provider.usual = lambda request: say("Good morning.")
    outage.jump("08:00", runs=1)
    assert (outage.runs(), outage.said("system")) == ([("30T12:00", "ok")], ["go"])


def test_a_job_that_keeps_trying_gives_way_to_a_person(outage):
    assert "503" in outage.send("hello").error
    outage.jump("08:00", runs=1)
    assert outage.runs() == [("30T12:00", "failed")]


def test_a_job_stops_trying_in_the_end(request, monkeypatch):
    monkeypatch.setattr(runner, "RETRY_SECONDS", 0.3)
    monkeypatch.setattr(failures, "RETRIES", 5)
    outage = request.getfixturevalue("outage")
    outage.jump("08:00", runs=1)
    assert outage.runs() == [("30T12:00", "failed")]


def test_a_reminder_arrives_once_however_late_and_can_be_cancelled(lab):
    lab.jump("07:00")
    assert (
        lab.cli("remind", "11:00", "call", "back").stdout
        == "Reminder 1 is set for Mon 2026-03-30 11:00 EDT\n"
    )
    lab.cli("remind", "tomorrow", "never")
    assert [job["next_run"] for job in lab.objects("jobs")] == [
        "2026-03-30T15:00:00.000Z",
        "2026-03-31T13:00:00.000Z",
    ]
    lab.cli("jobs", "cancel", "2")
    assert "no reminder 2" in lab.fails("jobs", "cancel", "2")
    assert "cannot read 'soonish'" in lab.fails("remind", "soonish", "x")
    for time in ("22:10", "2026-04-05 12:00"):
        lab.stop()
        lab.jump(time)
        until(lambda: lab.outcomes() == ["ok"])
    assert lab.provider.last.texts == [
        stamped("22:10", "Reminder (was due Mon 2026-03-30 11:00 EDT): call back")
    ]


@pytest.mark.parametrize(
    ("words", "due", "text"),
    [
        ("tomorrow 17:00 call back", "03-31T21:00", "call back"),
        ("in 1h 30m tea", "03-30T14:37", "tea"),
        ("20m 2 eggs", "03-30T13:27", "2 eggs"),
        ("20m a day off", "03-30T13:27", "a day off"),
        ("in half an hour tea", "03-30T13:37", "tea"),
        ("tomorrow evening at 7 call back", "03-31T23:00", "call back"),
        ("5pm PDT call back", "03-31T00:00", "call back"),
    ],
)
def test_a_reminders_time_needs_no_quotes(world, words, due, text):
    world.cli("remind", *words.split())
    assert world.sql("SELECT substr(due_at, 6, 11), text FROM reminders") == [(due, text)]


@pytest.mark.parametrize(
    "words",
    ["tomorrow at 5 call", "friday around 3 call", "tomorrow half past 3 call", "5pm PT call", "1/5 call"],
)
def test_no_part_of_a_reminders_time_is_taken_for_its_text(world, words):
    assert "error: cannot " in world.fails("remind", *words.split())
    assert world.sql("SELECT * FROM reminders") == []


def test_after_an_opt_out_a_late_reminder_tells_no_time(world):
    world.configure(timestampPrefix=False).cli("remind", "1m", "tea")
    world.later(hours=1)
    world.tick()
    assert until(lambda: world.provider.requests)[0].texts == ["Reminder (was due earlier): tea"]


def test_a_job_and_a_reminder_on_the_real_clock_through_a_real_daemon(idle):
    idle.cli("up")
    idle.configure(jobs={"tick": {"every": "1s", "message": "tick", "chat": "ticks"}})
    idle.cli("remind", "1s", "tea")
    until(lambda: len(idle.sql("SELECT 1 FROM runs WHERE outcome = 'ok'")) >= 2)
    until(lambda: "Reminder: tea" in idle.said("system"))
    first, second = map(datetime.fromisoformat, idle.column("SELECT due_at FROM runs LIMIT 2"))
    assert (second - first) % timedelta(seconds=1) == timedelta()
    assert 'did you mean "tick"' in idle.fails("jobs", "run", "tock")
