"""Generated clients, several at once, that say the same few things and rework their histories."""

import itertools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client import Client, extends, system, user
from tests.support.provider import refuse
from tests.support.replies import say
from tests.support.world import APIS

ACTIONS = ["say"] * 5 + ["tool", "fail", "retry", "trim", "edit", "compact", "fork", "rewrite", "restart"]
STEP = st.tuples(
    st.integers(0, 2), st.sampled_from(ACTIONS), st.sampled_from(["hi", "yes", "go on"]), st.integers(0, 9)
)


class Talker(Client):
    """Each of the person's messages carries the minute that it was said at, in a field that nothing reads."""

    appended_only = False
    last_request = None

    def turn_starts(self):
        return [at for at, message in enumerate(self.history) if "said" in message]

    def add(self, words):
        self.history.append(user(words) | {"said": int(self.world.now.timestamp())})

    def call(self, *, fail=False):
        if fail:
            self.world.provider.will(refuse(500, "oops"))
            self.post(self.history)
        else:
            self.say()
        request = self.world.provider.last
        for message in request.messages:
            stamp = re.match(
                r"(\d+) ", json.dumps(message.get("content")).removeprefix('[{"type": "text", "text": ')[1:]
            )
            if stamp or "said" in message:
                assert stamp, "a message lost its time"
                assert int(stamp[1]) == message.get("said"), "a message got another's time"
        if self.appended_only:
            assert extends(self.last_request, request)
        self.appended_only, self.last_request = True, request

    def change(self, history):
        self.history, self.appended_only = history, False


def step(talkers, who, action, words, number):
    talker = talkers[who]
    world, starts = talker.world, talker.turn_starts()
    place = starts[number % len(starts)] if starts else 0
    world.later(minutes=11)
    if action == "restart":
        world.restart()
    elif action == "trim":
        talker.change(talker.history[place:])
    elif action == "edit":
        talker.change(talker.history[:place])
    elif action == "compact":
        talker.change([user("A summary."), *talker.history[place:]])
    elif action == "fork":
        talkers[who - 1].api = talker.api
        talkers[who - 1].change(list(talker.history))
    elif action == "rewrite":
        talker.change([dict(reversed(message.items())) for message in talker.history])
    talker.add(words)
    if action == "tool":
        world.provider.will(say(calls=[("read", {})]))
        talker.call()
        talker.history.append(talker.tool_result("same"))
    elif action in ("fail", "retry") and starts:
        talker.call(fail=True)
        world.later(minutes=1)
        if action == "fail":
            talker.add(f"{words}?")
    talker.call()


@pytest.mark.timeout(3600)
def test_no_message_gets_anothers_time_and_appending_only_extends(new_world, provider, scale):
    numbers = itertools.count()
    provider.usual = lambda request: say(f"reply {next(numbers)}")

    @settings(max_examples=scale(40, 1000))
    @given(st.sampled_from(APIS), st.booleans(), st.lists(STEP, min_size=8, max_size=30))
    def check(api, with_sessions, steps):
        with new_world().at("2026-03-30 09:07").configure(timestampPrefix="{at:%s} ").start() as world:
            talkers = [
                Talker(world, api, {"x-session-id": f"s{n}"} if with_sessions else {}) for n in range(3)
            ]
            for one in steps:
                step(talkers, *one)
            assert len(
                set(world.column("SELECT created_at FROM history WHERE role = 'user' AND created_at"))
            ) == len([said for said in world.said() if said != "A summary."])

    check()


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["yes", "no"]), min_size=5, max_size=15), st.integers(1, 4))
def test_a_sliding_window_of_identical_turns_keeps_its_times(new_world, words, window):
    with new_world().at("2026-03-30 09:07").configure(timestampPrefix="{at:%s} ").start() as world:
        world.provider.usual = lambda request: say("ok")
        talker = Talker(world)
        for said in words:
            world.later(minutes=1)
            talker.change([system("Agree."), *talker.history[1:][-2 * window :]])
            talker.add(said)
            talker.call()
        assert world.said() == words
