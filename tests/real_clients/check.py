"""The one check that every real client must pass. `python -m tests.real_clients` runs it."""

import json
import os
import re
from itertools import combinations, takewhile
from operator import eq

import pytest

from tests.real_clients.drivers import AFTER, DRIVERS, TASK
from tests.real_clients.session import CACHE, Session
from tests.support.provider import Provider, Raw

TIME = r"\[\d{4}-\d\d-\d\d \d\d:\d\d EDT\]"
STAMP = re.compile(rf"{TIME} |\\n\\n<system-reminder>Time: {TIME}</system-reminder>")
WEEKDAY = re.compile(r"\\n\\n<system-reminder>Today is \w+\.</system-reminder>")
CLASSIFIERS = (b"You are a security classifier", b"You are a specialized Task Routing AI")
DATE = re.compile(r"\\n *(Today's date(:| is)|\d\. Date:) [^\\\"]+")
CHOSEN = [name for name in DRIVERS if name.split(".")[0] in os.environ["CLAWMINI_TESTS_CLIENTS"].split()]


class Tap(Provider):
    """Stands before the gateway, and keeps each request as the client sent it."""

    def __init__(self, world):
        super().__init__()
        self.usual = self.forward
        self.world = world

    def forward(self, request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        headers["X-Tapped"] = str(id(request))
        self.world.later(minutes=1)
        answer = self.world.http(request.path, request.body, headers, request.method)
        return Raw(answer.status, answer.body, {"Content-Type": answer.headers["Content-Type"]})


def prompt(request):
    """What a provider's cache goes by: the system prompt, then each message."""
    unmarked = json.loads(
        request.body, object_hook=lambda o: {k: v for k, v in o.items() if k != "cache_control"}
    )
    system = [unmarked.get(key) for key in ("system", "systemInstruction", "instructions")]
    messages = unmarked.get("messages") or unmarked.get("contents") or unmarked["input"]
    for message in messages:
        if isinstance(message.get("content"), str):
            message["content"] = [{"type": "text", "text": message["content"]}]
    return [json.dumps(each, sort_keys=True) for each in (system, *messages)]


def undated(texts):
    return [DATE.sub("", text) for text in texts]


def shared(one, other):
    return sum(1 for _ in takewhile(bool, map(eq, one, other)))


def stamped(body, words):
    """Each of the words that has a stamp, which leads its text or ends the result that holds it."""
    found = {}
    for stamp in STAMP.finditer(body):
        places = [(at.start(), each) for each in words for at in re.finditer(re.escape(each), body)]
        if stamp[0].endswith("] "):
            _, each = min(place for place in places if place[0] >= stamp.end())
        else:
            _, each = max(place for place in places if place[0] < stamp.start())
        assert each not in found
        found[each] = stamp[0]
    return found


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", CHOSEN)
def test_a_real_client(name, world, provider, tmp_path):
    client = name.split(".")[0]
    driver, chats, subagents = DRIVERS[name]
    mock = {"baseUrl": provider.url.removesuffix("/v1"), "api": "openai-chat"}
    world.configure(providers={"mock": mock}, model="mock/m", toolStampInterval=False)
    with Tap(world) as tap:
        url = f"http://127.0.0.1:{tap.server_port}/{world.token}/mock"
        session = Session(tmp_path, provider, url, CACHE / client / "bin")
        driver(session)
    assert not session.calls, "a tool was never offered"
    compacted = next(got for got in provider.requests if f"EDT] {AFTER}".encode() in got.body)
    first_reply = world.said("assistant")[0].encode()
    assert first_reply not in compacted.body, "it did not compact"
    arrived = {request.headers["X-Tapped"]: request for request in provider.requests}
    pairs = [(sent, arrived[str(id(sent))]) for sent in tap.requests if sent.method == "POST"]

    # The person's messages are what was typed, and nothing else.
    assert world.said() == session.typed
    where = "SELECT count(DISTINCT chat), client, project FROM history WHERE role = 'user' GROUP BY 2, 3"
    project = None if client in ("aider", "open-webui") else str(session.project)  # they name no folder
    assert world.sql(where) == [(chats, client, project)]
    linked = """
        SELECT content FROM chats AS child JOIN chats AS parent ON parent.session = child.parent_session
        JOIN messages ON chat_id = child.id WHERE kind = 'task'
    """
    assert [task[: len(TASK)] for task in world.column(linked)] == [TASK] * subagents
    assert len(world.sql("SELECT 1 FROM chats WHERE name NOT LIKE '%/side-requests'")) == chats + subagents

    # Credentials pass as they are, and in the body only stamps and date lines differ.
    for sent, got in pairs:
        assert got.headers["Authorization"] == sent.headers["Authorization"]
        assert undated(WEEKDAY.sub("", STAMP.sub("", text)) for text in prompt(got)) == undated(prompt(sent))
        assert not any(words in sent.body for words in CLASSIFIERS) or got.body == sent.body

    # Each typed message has one stamp for good, and nothing else has any but a subagent's task.
    words = [re.sub(r"^(!|/\w+ )", "", text) for text in session.typed if text not in session.untimed]
    stamps = {each: set() for each in words}
    for _, got in pairs:
        found = stamped(got.body.decode(), [*words, TASK])
        for each in words:
            if found and each.encode() in got.body:
                stamps[each].add(found.get(each))
    assert {each: found for each, found in stamps.items() if len(found) != 1 or None in found} == {}

    # Each request extends an earlier one as far as the client let it, and across a change of date.
    prompts = [(undated(prompt(sent)), prompt(got)) for sent, got in pairs]
    for (sent, got), (sent_later, got_later) in combinations(prompts, 2):
        assert shared(got, got_later) >= shared(sent, sent_later)
