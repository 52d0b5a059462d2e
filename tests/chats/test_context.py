import json
from itertools import pairwise

import pytest

from tests.support.client import extends
from tests.support.provider import Raw, refuse
from tests.support.replies import say

OVERFLOW = "the request exceeds the available context size"


def breaks(requests):
    return sum(not extends(*pair) for pair in pairwise(requests))


def test_a_long_chat_is_cut_in_large_rare_steps(world):
    world.configure(contextTokens=2000, tools=False)
    world.provider.usual = lambda request: say("ok", input_tokens=len(request.body) // 3)
    notices = [notice for number in range(60) for notice in world.send(f"{number} " + "word " * 40).notices]
    assert max(len(request.body) // 3 for request in world.provider.requests) <= 2000
    assert 3 <= breaks(world.provider.requests) == len(notices) <= 7
    assert set(world.column("SELECT cache_break FROM calls")) == {None, "the context was cut"}
    assert len(world.said()) == 60


def test_a_chat_goes_on_when_the_provider_says_that_it_is_too_long(world, api):
    world.configure(model=f"{api}/m", tools=False)
    world.provider.usual = lambda r: refuse(400, OVERFLOW) if len(r.body) > 4000 else say("ok", signature="s")
    assert {world.send("word " * 40) for _ in range(30)} == {"ok"}
    accepted = [request for request in world.provider.requests if len(request.body) <= 4000]
    cuts = [later for earlier, later in pairwise(accepted) if not extends(earlier, later)]
    assert 1 <= len(cuts) <= 6
    assert all(cut.messages[0]["role"] == "user" and b"signature" not in cut.body for cut in cuts)


def test_one_message_that_can_never_fit_costs_the_chat_nothing(world):
    world.provider.usual = lambda r: refuse(400, OVERFLOW) if len(r.body) > 9000 else say("ok")
    world.send("one")
    assert OVERFLOW in world.send("x" * 10_000).error
    world.send("two")
    assert [text[-3:] for text in world.provider.last.texts] == ["one", "two"]


def error(status, message, code=None):
    return Raw(status, json.dumps({"error": {"message": message, "code": code}}).encode())


TOO_LONG = {
    "Groq": error(400, "Please reduce the length of the messages or completion."),
    "Kimi": error(400, "Invalid request: Your request exceeded model token limit: 8192 (requested: 9000)"),
    "Copilot": error(400, "prompt token count of 9000 exceeds the limit of 8192"),
    "z.ai": error(400, "Prompt exceeds max length", "1261"),
    "z.ai, as a reply": say(stop="model_context_window_exceeded"),
    "OpenAI": error(429, "Request too large for m on tokens per min (TPM): Limit 8192, Requested 9000."),
    "a code alone": error(400, "Bad request", "context_length_exceeded"),
}


@pytest.mark.parametrize("way", TOO_LONG)
def test_each_way_to_say_too_long_cuts_the_chat(world, way):
    world.provider.usual = lambda request: TOO_LONG[way] if len(request.texts) > 3 else say("ok")
    assert [world.send(str(number)) for number in range(5)] == ["ok"] * 5
    assert world.outcomes().count("failed") == 1


def test_a_cut_holds_only_for_the_model_that_needed_it(world):
    def sent(words, model):
        assert world.send(words, model=f"openai-chat/{model}") == "ok"
        return "".join(text[-1] for text in world.provider.last.texts)

    world.provider.usual = lambda r: (
        refuse(400, OVERFLOW) if r.json["model"] == "small" and len(r.texts) > 4 else say("ok")
    )
    for words in "abcd":
        sent(words, "large")
    assert (sent("e", "small"), sent("f", "large")) == ("de", "abcdef")
    world.restart()
    assert (sent("g", "small"), sent("h", "large")) == ("defg", "abcdefgh")
    assert world.outcomes().count("failed") == 1
    previewed = world.objects("preview", "--model", "openai-chat/small")[0]["messages"]
    assert previewed[0]["content"].endswith("] d")


def test_a_cut_mark_of_an_earlier_release_holds_for_every_model(world, new_world):
    world.send("one")
    world.send("two")
    world.sql("INSERT INTO marks SELECT id, 'cut' FROM messages WHERE content = 'reply 1'")
    other = new_world().at("2026-03-30 10:00").start()
    other.cli("import", "-", input=world.cli("export").stdout)
    for place, model in ((world, "openai-chat/m"), (other, "claude/m")):
        place.send("three", model=model)
        assert [text.partition("] ")[2] for text in world.provider.last.texts] == ["two", "three"]


def test_the_page_says_where_a_chat_was_cut(world):
    world.provider.usual = lambda request: refuse(400, OVERFLOW) if len(request.texts) > 3 else say("ok")
    for words in "abcde":
        world.send(words)
    endings = [one["ending"] for one in json.loads(world.http("-/messages?chat=default").body)["messages"]]
    assert [at for at, ending in enumerate(endings) if ending] == [7]
    assert "outgrew" in endings[7]["text"]


@pytest.mark.parametrize(
    ("size", "first", "then"), [(32_768, 400, (2, 8192)), (200_000, 660_000, (1, 32_000))]
)
def test_the_larger_of_the_chat_and_the_room_for_its_reply_gives_way(world, size, first, then):
    def answer(request):
        fits = len(request.body) / 4 + request.json["max_tokens"] <= size
        return say("ok") if fits else refuse(400, "input length and `max_tokens` exceed context limit")

    world.configure(model="claude/m", tools=False).provider.usual = answer
    assert [world.send("a" * first), world.send("b" * 20_000)] == ["ok", "ok"]
    assert (len(world.provider.last.texts), world.provider.last.json["max_tokens"]) == then
