"""A request that continues a recent one is read and stamped from where they part, to the same result."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clawmini.gateway.clients import ANY_CLIENT
from clawmini.history.messages import Row
from clawmini.providers import stamping
from clawmini.stamps.moment import Moment
from clawmini.wire import FORMATS
from clawmini.wire.reader import Reader
from tests.support.client import assistant, system, text, user

PROMPTS = ["s", "<env>\n  Today's date: Mon\n</env>", "<env>\n  Today's date: Tuesday\n</env>", None]
MESSAGES = [
    *(user("a"), user("ab"), user([text("a"), text("b")]), user([{"type": "image"}])),
    *(assistant("a"), assistant("b"), system(PROMPTS[1])),
    assistant([{"type": "thinking", "signature": "s"}]) | {"reasoning_details": [{"signature": "s"}]},
]
STYLES = ["default", "reminder", "[{time}] ", "off"]


def rarely(usual, others):
    return st.sampled_from([usual] * 3 * len(others) + others)


def row(index, entry, minute):
    moment = Moment(f"2026-03-30T13:{minute:02}:00.000Z", "UTC", 0, "UTC") if entry.role == "user" else None
    return Row(index, "message", entry.key, True, moment, STYLES[minute % 4], minute % 2 == 0)


@pytest.mark.parametrize("wire", FORMATS.values(), ids=FORMATS)
@settings(max_examples=200)
@given(data=st.data(), prompt_first=st.booleans())
def test_what_is_remembered_changes_nothing(wire, data, prompt_first):
    reader, earlier, messages, minutes = Reader(wire, ANY_CLIENT), {}, [], {}
    for _ in range(4):
        dropped = data.draw(rarely(0, [1, 2, 5]))
        more = data.draw(st.lists(st.sampled_from(MESSAGES), min_size=1, max_size=5))
        messages = messages[: len(messages) - dropped] + more
        minutes |= data.draw(st.dictionaries(st.integers(0, 12), st.integers(0, 5), max_size=1))
        prompt = dict.fromkeys(("system", "instructions"), data.draw(rarely(PROMPTS[1], PROMPTS)))
        listed = {wire.messages_field: messages}
        body = json.dumps(prompt | listed if prompt_first else listed | prompt).encode()

        request, fresh = reader.read(body), Reader(wire, ANY_CLIENT).read(body)
        assert (request.spans, request.outline) == (fresh.spans, fresh.outline)
        rows = [row(index, entry, minutes.get(index, 0)) for index, entry in enumerate(fresh.entries)]
        style, before = data.draw(rarely("default", STYLES)), earlier.get(request.follows, stamping.NOTHING)
        earlier[request.serial] = stamping.stamp(request, rows, style, earlier=before)
        assert earlier[request.serial] == stamping.stamp(fresh, rows, style)
