"""Whatever Gemini's and Ollama's messages and replies hold, they pass as valid JSON and break nothing."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.provider import Raw

SCALARS = st.sampled_from([None, True, 7, "", "hi", "<system-reminder>x</system-reminder>", [], {}])


def objects(**fields):
    return st.fixed_dictionaries({}, optional={name: value | SCALARS for name, value in fields.items()})


def lists(item):
    return st.lists(item, max_size=3)


FUNCTION = objects(name=SCALARS, args=SCALARS, arguments=SCALARS, response=objects(output=SCALARS))
PART = objects(
    text=SCALARS, thought=SCALARS, functionCall=FUNCTION, functionResponse=FUNCTION, inlineData=SCALARS
)
MESSAGE = objects(
    role=st.sampled_from(["user", "model", "assistant", "tool", "system"]),
    parts=PART | lists(PART),
    content=SCALARS,
    images=lists(SCALARS),
    tool_calls=lists(objects(function=FUNCTION)),
)
REPLY = objects(
    message=MESSAGE, done=SCALARS, candidates=lists(objects(content=MESSAGE, finishReason=SCALARS))
)


@pytest.mark.timeout(3600)
def test_odd_messages_and_replies(world, scale):
    @settings(max_examples=scale(150, 5000))
    @given(lists(MESSAGE) | SCALARS, REPLY)
    @example("hi", {})
    @example([{"parts": {"text": "<system-reminder>x</system-reminder>"}}], {})
    @example([{"role": "user", "content": 7, "images": ["x"]}], {})
    @example([{"role": "user", "content": [], "images": ["x"]}], {})
    @example([{"parts": {"text": None}}], {})
    def check(messages, reply):
        world.provider.usual = lambda request: Raw(200, json.dumps(reply).encode())
        for path, field in [("v1/models/m:generateContent", "contents"), ("api/chat", "messages")]:
            response = world.http(f"openai-chat/{path}", {field: messages})
            assert (response.status, json.loads(response.body)) == (200, reply)
            assert field in world.provider.last.json
            world.later(minutes=10)

    check()
