from itertools import pairwise

from tests.support.client import extends
from tests.support.provider import refuse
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
