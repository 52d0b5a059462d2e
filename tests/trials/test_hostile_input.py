"""The parsers that we wrote, on anything at all; and each limit, just under and just over."""

import copy
import gzip
import io
import json
import random
import re
import resource
import sys
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clawmini import limits
from clawmini.errors import ClawminiError
from clawmini.formats import FORMATS
from clawmini.history import schema
from clawmini.history.importers.records import Skipped
from clawmini.history.threads import zstd
from clawmini.history.transfer.reading import read_lines
from clawmini.history.transfer.staging import import_lines
from clawmini.history.transfer.typescript import TypeScriptChat
from clawmini.settings.parse import parse_settings
from clawmini.settings.schedule import parse_schedule
from clawmini.settings.zones import zone_for
from clawmini.stamps.moment import Moment
from clawmini.stamps.strip import strip_stamp
from clawmini.typed_times import parse_when
from tests.support import replies
from tests.support.client import Client, assistant, system, text, user
from tests.support.provider import Raw
from tests.support.replies import say
from tests.support.transcripts import ClaudeCode, every_format, exchange, places
from tests.support.world import NEW_YORK, local

NOW, ZONE = local("2026-03-30 09:07"), zone_for("America/New_York")
CHAT = "openai-chat/chat/completions"
WORDS = [
    "role",
    "content",
    "type",
    "text",
    "id",
    "user",
    "assistant",
    "tool",
    "system",
    "thinking",
    "signature",
    "call_id",
]
WORDS += [
    "tool_calls",
    "function",
    "tool_use",
    "tool_result",
    "refusal",
    "reasoning",
    "",
    "\ud83d",
    '"}]{[\\',
    "<path>",
]
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from([*WORDS, 10**30, 1.5, "0001-01-01T00:00:00+23:00"])
)
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=8,
)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=1), max_size=8).map("".join)


def mutated(data, value):
    """With one value somewhere inside it replaced by any JSON."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    if not keys or data.draw(st.integers(0, 7)) == 7:
        return data.draw(JSON)
    key, copy = data.draw(st.sampled_from(keys)), value.copy()
    copy[key] = mutated(data, value[key])
    return copy


@pytest.fixture
def fuzz(scale):
    return lambda *strategies: (
        lambda check: settings(max_examples=scale(200, 5000))(given(*strategies)(check))()
    )


def test_templates_times_and_schedules_are_read_or_refused(fuzz):
    @fuzz(made_of("{", "}", "{time}", "{at:", "%", "-", "Y", "s", "c", "!", ":", "{message}", "[", "(", "\\"))
    def _(template):
        with suppress(ClawminiError):
            style = parse_settings(json.dumps({"timestampPrefix": template}).encode()).style
            before, _ = style.stamp(Moment.of(NOW, ZONE))
            assert strip_stamp(before + "x", style.name).endswith("x")

    @fuzz(
        made_of(
            "9",
            "99",
            "0",
            "h",
            "w",
            ".",
            ":",
            " ",
            "pm",
            "9999-12-31",
            "0001-01-01",
            "T",
            "+",
            "z",
            "tomorrow",
        ),
        st.booleans(),
    )
    def _(words, ahead):
        with suppress(ClawminiError):
            assert Moment.of(parse_when(words, NOW, NEW_YORK, ahead=ahead, end=not ahead), ZONE).local

    @fuzz(
        st.lists(made_of("*", "/", "-", ",", "0", "31", "2", "L", "#", "W", "mon"), min_size=1, max_size=2),
        st.integers(0, 3),
    )
    def _(fields, at):
        cron = " ".join((["*"] * at + fields + ["*"] * 5)[:5])
        with suppress(ClawminiError):
            job = parse_settings(json.dumps({"jobs": {"j": {"cron": cron, "message": "m"}}}).encode()).jobs[
                "j"
            ]
            assert parse_schedule(job.cron, None, None, NEW_YORK).next(NOW, NOW) > NOW


@pytest.mark.parametrize("name", FORMATS)
def test_no_stream_event_makes_a_reply_raise(fuzz, name):
    wire = FORMATS[name]
    render = getattr(replies, name.removeprefix("openai-").partition("-")[0])
    frame = b"data: %b\n\n" if wire.stream_type == "text/event-stream" else b"%b\n"
    answer = say("a", "b", calls=[("f", {"x": 1})], signature="s", id="1")
    events = [
        json.loads(event.rpartition(b"data: ")[2]) for event in render(answer, True) if b"[DONE]" not in event
    ]

    @fuzz(st.data())
    def _(data):
        streamed, whole = wire.reply(), wire.reply()
        for event in [mutated(data, e) if data.draw(st.booleans()) else e for e in events]:
            streamed.feed(frame % json.dumps(event).encode())
        whole.take_whole(json.dumps(mutated(data, render(answer, False))).encode())
        for reply in (streamed, whole):
            assert all(isinstance(piece, str) for piece in reply.fresh)
            assert all(isinstance(wire.read(items).text, str) for items in reply.choices())


def test_any_json_is_forwarded_with_nothing_changed_but_stamps(world, api, fuzz):
    world.configure(timestampPrefix="~{time}~")
    world.provider.usual = lambda request: say("a") if isinstance(request.json, dict) else Raw(400, b"{}")
    client = Client(world, api, system="Be brief.", instructions="Be brief.", conversation=None)
    image = {"type": "image", "source": {}}
    usual = client.body(
        [system("s"), user("q"), assistant("a"), user([image, text("q")]), assistant("a"), user("q")]
    )

    @fuzz(st.data(), st.sampled_from([None, 1]))
    def _(data, indent):
        body = json.dumps(mutated(data, mutated(data, usual)), indent=indent).encode()
        world.http(client.path, body)
        forwarded = world.provider.requests.pop().body.replace(b"~09:07~", b"")
        for kind in (b"text", b"input_text"):
            forwarded = forwarded.replace(b',{"type":"%b","text":""}' % kind, b"")
        assert forwarded == body

    assert "Error" not in world.log()


def test_a_damaged_export_is_imported_whole_or_not_at_all(world, tmp_path, fuzz):
    world.provider.will(say(calls=[("current_time", {})]))
    world.send("hi")
    lines = [json.loads(line) for line in world.cli("export").stdout.splitlines()]
    typescript = [{"id": "1", "role": "user", "content": "x", "timestamp": "2026-01-01T00:00:00Z"}] * 2

    @fuzz(st.data(), st.sampled_from([lines, lines, typescript]))
    def _(data, rows):
        at = data.draw(st.integers(0, len(rows) - 1))
        damaged = "\n".join(json.dumps(mutated(data, row) if n == at else row) for n, row in enumerate(rows))
        file = io.BytesIO(damaged.encode())
        read = read_lines(file) if rows is lines else TypeScriptChat("c", ZONE, NOW).read(file, Skipped())
        for old in tmp_path.glob("fuzz.db*"):
            old.unlink()
        with schema.opened(path := str(tmp_path / "fuzz.db"), write=True) as db:
            try:
                added = import_lines(db, path, read, None, lambda *_: None).added
            except ClawminiError as error:
                added = 0
                assert str(error).startswith("line ")  # noqa: PT017
            assert db.execute("SELECT count(*) FROM history").fetchone()[0] == added


def with_bytes_damaged(chance, data):
    start, end = sorted(chance.choices(range(len(data) + 1), k=2))
    noise = chance.choice([b"\0", b"\xff", b'"', b"\n", b"\\", b"[" * 5000, b"9" * 5000, chance.randbytes(3)])
    head, middle, tail = data[:start], data[start:end], data[end:]
    return chance.choice(
        [head, head + tail, head + middle * 2 + tail, head + noise + data[start + chance.randint(0, 3) :]]
    )


def damaged_file(chance, lines):
    """The ending and bytes of a file whose values, order, text or archive are damaged."""
    lines = json.loads(json.dumps(lines))
    spots = list(places(lines))
    odd = [None, "", "\ud83d", "\0", -1, 1e300, 2**70, True, [], [None], {}, "9999-12-31T23:59:59-23:00"]
    for holder, key in chance.choices(spots, k=chance.randint(0, 6)):
        other, its_key = chance.choice(spots)
        holder[key] = copy.deepcopy(chance.choice([chance.choice(odd), other[its_key]]))
    if chance.random() < 0.2:
        chance.shuffle(lines)
    data = "\n".join(map(json.dumps, lines)).encode(chance.choice(["utf-8"] * 9 + ["utf-16"]))
    ending = chance.choice([".jsonl"] * 4 + [".jsonl.zst", ".zip"])
    if ending == ".zip":
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(zipfile.ZipInfo("conversations.json"), data, zipfile.ZIP_DEFLATED)
        data = packed.getvalue()
    elif ending == ".jsonl.zst":
        data = zstd.compress(data)
    return ending, with_bytes_damaged(chance, data) if chance.random() < 0.5 else data


def test_other_tools_damaged_files_get_a_line_each_and_cost_no_other_file(idle, new_world, tmp_path, scale):
    chance, formats, count = random.Random(1), json.dumps(every_format()), scale(300, 10_000)
    for number in range(count):
        lines = json.loads(re.sub(r'"(s1|c1|ses_1)"', f'"session-{number // 3}"', formats))
        exchange(ClaudeCode(f"good-{number}"), f"whole {number}").save(tmp_path / f"in/{number}-good.jsonl")
        ending, data = damaged_file(chance, chance.choice(lines))
        (tmp_path / f"in/{number}{ending}").write_bytes(data)
    with idle.spawn("import", tmp_path / "in") as process:
        if sys.platform == "linux":
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (500 * 2**20,) * 2)
        report, notes = process.communicate()
    assert report.startswith("Imported "), notes[-2000:]
    about = [re.match(r"(?:error|warning): (\S+): \w|Read ", line) for line in notes.splitlines()]
    names = [found[1] for found in about if found and found[1]]
    assert all(about), notes
    assert "Invalid argument" not in notes
    assert len(set(names)) == len(names) > count / 10
    assert len(idle.objects("history", "--search", "whole", "-n", "0")) == 2 * count
    assert idle.sql("PRAGMA foreign_key_check") == idle.sql("SELECT 1 FROM importing") == []
    (other := new_world()).cli("import", "-", input=idle.cli("export").stdout)
    assert len(other.said()) == len(idle.said()) > count


@pytest.fixture
def capped(idle):
    """A daemon that the system kills after a minute of CPU, and refuses more than 1.5 GB."""
    idle.cli("up")
    if sys.platform == "linux":
        resource.prlimit(idle.pidfile.pid, resource.RLIMIT_DATA, (1500 * 2**20,) * 2)
        resource.prlimit(idle.pidfile.pid, resource.RLIMIT_CPU, (60, 60))
    idle.provider.usual = lambda request: Raw(200, json.dumps(replies.chat(say("ok"), False)).encode())
    return idle


def of_size(size):
    head, tail = b'{"messages": [{"role": "user", "content": "', b'"}]}'
    return head + b"a " * ((size - len(head + tail)) // 2) + b"a" * ((size - len(head + tail)) % 2) + tail


def nested(depth, where):
    inner = b"[" * (depth - 3) + b"]" * (depth - 3)
    parts = (b"0", b"[[%b]]" % inner) if where == "field" else (inner, b"0")
    return b'{"messages": [{"role": "user", "content": "[[[[", "x": %b}], "tools": %b}' % parts


LIMITS = {
    "bytes": (of_size, limits.BODY_BYTES, 413, "64 MiB"),
    "messages": (
        lambda n: json.dumps({"messages": [user("a")] * n}).encode(),
        limits.MESSAGES,
        413,
        "100,000 messages",
    ),
    "depth in a message": (lambda n: nested(n, "message"), limits.JSON_DEPTH, 400, "limit of 200"),
    "depth in a field": (lambda n: nested(n, "field"), limits.JSON_DEPTH, 400, "limit of 200"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_just_under_and_just_over(capped, name):
    make, limit, status, cause = LIMITS[name]
    refused = capped.http(CHAT, make(limit + 1))
    assert (refused.status, cause in refused.body.decode(), capped.provider.requests) == (status, True, [])
    assert capped.http(CHAT, make(limit)).status == 200


def test_bombs_are_refused(capped):
    zipped = gzip.compress(of_size(400 * 2**20), 1)
    assert capped.http(CHAT, zipped, {"Content-Encoding": "gzip"}).status == 413
    assert capped.http(CHAT, b"not gzip", {"Content-Encoding": "gzip"}).status == 400
    assert capped.http(CHAT, nested(10**6, "field")).status == 400
    assert capped.http(CHAT, b'{"messages": [%b{}]}' % (b"{}," * 22_000_000)).status == 413


def test_no_pattern_is_slow_on_ten_megabytes(capped):
    """A pattern that took quadratic time would pass the daemon's limit of CPU many times over."""
    for unit in (
        "[",
        " ",
        "\n",
        "<env>",
        "<env>\n  Today's date:",
        "\nCurrent time: 1:00",
        '\\"{',
        "北é",
        "*a [",
    ):
        long = unit * (10**7 // len(unit.encode()))
        capped.provider.will(say(long))
        assert Client(capped).post([system(f"{long}</env>"), user(f"{long}x")]).status == 200
        capped.provider.requests.clear()
        assert capped.http("-/chats").status == 200
    name = capped.objects("chats")[0]["chat"]
    assert capped.http(f"-/messages?chat={name}").status == 200
