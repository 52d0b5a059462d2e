"""Anthropic's body on Vertex's and Bedrock's paths."""

import base64
import json
import struct
from zlib import crc32

import pytest

from tests.support.client import assistant, stamped, user
from tests.support.provider import Raw
from tests.support.replies import anthropic, say

VERTEX = "claude/v1/projects/p/locations/global/publishers/anthropic/models/"
BEDROCK = "claude/model/us.claude-v1%3A0/"
FRAMES = {"Content-Type": "application/vnd.amazon.eventstream"}


def frame(payload):
    headers = b"\x0b:event-type\x07\x00\x05chunk\x0d:message-type\x07\x00\x05event"
    data = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    whole = lengths + struct.pack(">I", crc32(lengths)) + headers + data
    return whole + struct.pack(">I", crc32(whole))


def frames(reply):
    events = (event.partition(b"data: ")[2].strip() for event in anthropic(reply, True))
    return [frame({"bytes": base64.b64encode(event).decode(), "p": "abc"}) for event in events]


def body(*messages):
    return {"anthropic_version": "any", "max_tokens": 9, "messages": list(messages)}


REPLY = say("It is ", "Monday.")
WHOLE, FRAMED = json.dumps(anthropic(REPLY, False)).encode(), b"".join(frames(REPLY))


@pytest.mark.parametrize(
    ("path", "answer", "model"),
    [
        (f"{VERTEX}claude@1:rawPredict", Raw(200, WHOLE), "claude@1"),
        (f"{VERTEX}claude@1:streamRawPredict", Raw(200, anthropic(REPLY, True)), "claude@1"),
        (f"{BEDROCK}invoke", Raw(200, WHOLE), "us.claude-v1:0"),
        (
            f"{BEDROCK}invoke-with-response-stream",
            Raw(200, [FRAMED[at : at + 11] for at in range(0, len(FRAMED), 11)], FRAMES),
            "us.claude-v1:0",
        ),
    ],
)
def test_a_conversation_is_stamped_and_stored(world, path, answer, model):
    world.provider.usual = lambda request: answer
    response = world.http(path, body(user("Which day?")))
    assert response.body == (answer.body if answer.body is WHOLE else b"".join(answer.body))
    world.later(minutes=1)
    world.http(path, body(user("Which day?"), assistant("It is Monday."), user("Sure?")))
    assert world.provider.last.texts == [stamped("09:07", "Which day?"), stamped("09:08", "Sure?")]
    assert world.provider.last.path.endswith(path.removeprefix("claude"))
    assert world.said("assistant") == ["It is Monday."] * 2
    assert world.sql("SELECT model, outcome, output_tokens FROM calls") == [(model, "ok", 3)] * 2


def test_bedrocks_error_in_mid_stream_is_recorded(world):
    world.provider.will(Raw(200, [*frames(REPLY)[:3], frame({"message": "Too many requests"})], FRAMES))
    world.http(f"{BEDROCK}invoke-with-response-stream", body(user("hi")))
    assert world.sql("SELECT outcome, error FROM calls") == [("cut", "Too many requests")]


@pytest.mark.parametrize(
    ("sent", "headers", "reason"),
    [
        (body(user("hi")), {"Authorization": "AWS4-HMAC-SHA256 Credential=made-up, Signature=0"}, "signed"),
        ({"messages": [user([{"text": "another maker's model"}])]}, {}, "shape"),
    ],
)
def test_what_cannot_be_stamped_passes_untouched_and_is_counted(world, sent, headers, reason):
    world.provider.will(Raw(200, WHOLE))
    world.http(f"{BEDROCK}invoke", sent, headers)
    assert (world.provider.last.body, world.said()) == (json.dumps(sent).encode(), [])
    assert reason in world.column("SELECT reason FROM unstamped")[0]
