"""Generated clients, several at once, that often say the same things and rework their histories.

They call the core directly, on a real database, so that ten thousand runs take minutes. Nothing in a request
tells when a message was said: the truth is kept beside it.
"""

import copy
import itertools
import json
import random
import re
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from clawmini.core.cache import PrefixCache
from clawmini.core.core import Core
from clawmini.core.request import parse
from clawmini.core.storing import Arrival
from clawmini.formats import endpoint_of
from clawmini.formats.reply import Response
from clawmini.history import schema
from clawmini.settings.zones import zone_for
from clawmini.stamps.moment import Moment
from tests.support import replies
from tests.support.client import PATHS, Client, assistant, system, text, user
from tests.support.provider import Received
from tests.support.replies import say
from tests.support.world import APIS, local

ZONE = zone_for("America/New_York")
HARD_SEEDS = (232, 979, 3899, 4300, 6620, 8493, 8583)  # a version is undone; a message has a twin elsewhere
ACTIONS = ["say"] * 10 + ["tool"] * 3 + ["undo"] * 2
ACTIONS += [
    "fail",
    "retry",
    "regenerate",
    "edit",
    "trim",
    "compact",
    "fork",
    "reorder",
    "poll",
    "twins",
    "sleep",
]


@dataclass
class Turn:
    words: str
    at: int
    then: list = field(default_factory=list)  # replies and tool results; none if it failed


class Daemon:
    """The core as the gateway drives it. If `forgetful`, it restarts at each request, with no cache."""

    def __init__(self, db, *, forgetful):
        self.db, self.forgetful = db, forgetful
        self.core, self.cache = Core(db), PrefixCache(enabled=not forgetful)
        self.now, self.sent = local("2026-03-30 09:07"), []

    def post(self, api, body, headers, answer):
        """Returns the request as the provider got it, and the reply's items. With no answer, it fails."""
        if self.forgetful:
            self.core = Core(self.db)
        endpoint, moment = endpoint_of("POST", f"/{PATHS[api]}"), Moment.of(self.now, ZONE)
        *_, request = parse(self.cache, endpoint, body, headers)
        call = self.core.prepare(request, "p", Arrival(moment, "@{at:%s} ", 300))
        response = Response(
            endpoint.wire.reply(), 200 if answer else 500, outcome="ok" if answer else "failed"
        )
        if answer:
            render = replies.BY_PATH[PATHS[api].rpartition("/")[2]]
            response.reply.take_whole(json.dumps(render(answer, False)).encode())
        self.core.record(call, response, moment)
        self.sent.append(call.body)
        return Received("POST", "", {}, call.body, 0), answer and response.reply.choices()[0]


class Talker:
    def __init__(self, run):
        self.run, chance = run, run.chance
        self.api = chance.choice(APIS)
        self.session = f"s{next(run.numbers)}" if chance.random() < 0.3 else None
        self.prompt = chance.choice([[], [system("Help.")]])
        self.window = chance.choice([None, None, None, 2, 3, 5])  # earlier turns that it sends
        self.wraps = chance.random() < 0.2
        self.merges = chance.random() < 0.5
        self.rewrites = chance.choice([None, None, None, "drop", "cut", "append", "reformat"])
        self.reversed, self.summary, self.turns = False, [], []

    def twin(self):
        other = copy.copy(self)
        other.turns = [Turn(turn.words, turn.at, list(turn.then)) for turn in self.turns]
        other.session = self.session and f"s{next(self.run.numbers)}"
        return other

    def messages(self):
        """Returns what it sends, and the turn of each text of the user's."""
        turns = self.turns[-1 - self.window :] if self.window else self.turns
        sent, truth, unanswered = [*self.prompt, *self.summary], [None] * len(self.summary), []
        for turn in turns:
            words = turn.words
            if self.wraps and turn is turns[-1]:
                words = f"Context: notes from {turn.at % 7} files\nQuestion: {words}\nAnswer:"
            truth.append(turn)
            unanswered.append(words)
            if self.merges and not turn.then and turn is not turns[-1]:
                continue
            sent += [user(list(map(text, unanswered)) if unanswered[1:] else words), *turn.then]
            unanswered = []
        return [dict(reversed(item.items())) for item in sent] if self.reversed else sent, truth

    def rewritten(self, answer, items):
        words = {
            "drop": "" if answer.calls else answer.text,
            "cut": answer.text.partition(". ")[0],
            "append": f"{answer.text}\n\n(3 sources)",
            "reformat": f"**{answer.text.replace('. ', '.**  ')}",
        }.get(self.rewrites)
        if words is None:
            return items
        if self.api == "openai-chat":
            return [items[0] | {"content": words or None}]
        said = [assistant(words) if self.api == "openai-responses" else text(words)] * bool(words)
        if self.api == "openai-responses":
            return said + [item for item in items if "call_id" in item]
        return [assistant(said + [block for block in items[0]["content"] if block["type"] != "text"])]

    def call(self, answer):
        run, (sent, truth) = self.run, self.messages()
        body = json.dumps(Client(None, self.api).body(sent)).encode()
        # The same request again, soon after a failure, is by definition a retry.
        identity = (self.session, json.dumps(sent, sort_keys=True))
        if not self.turns[-1].then and run.time - run.failed.get(identity, 0) < 600:
            self.turns[-1].at = run.failed[identity]
        run.failed[identity] = 0 if answer else self.turns[-1].at
        headers = {"x-session-id": self.session} if self.session else {}
        request, items = run.daemon.post(self.api, body, headers, answer)
        for seen, turn in zip("|".join(request.texts).split("|"), truth, strict=True):
            stamp = re.match(r"@(\d+) ", seen)
            if stamp or turn:
                verdict = "lost" if not stamp else "right" if turn and int(stamp[1]) == turn.at else "wrong"
                run.counts[verdict] += 1
        if answer:
            self.turns[-1].then += self.rewritten(answer, items)

    def say(self, words=None, answer=None, *, fails=False):
        self.turns.append(Turn(words or self.run.words(), self.run.time))
        self.call(None if fails else answer or self.answer())

    def answer(self, **more):
        """A first reply is never a stock one: twins that no program runs in step cannot be told apart."""
        chance, number = self.run.chance, next(self.run.numbers)
        is_stock = any(turn.then for turn in self.turns) and chance.random() < 0.2
        words = "Done." if is_stock else f"Step {number} is over. The tests pass."
        return say(words, id=self.run.id(), **more)

    def take_result(self):
        client = Client(None, self.api)
        client.history = self.turns[-1].then
        self.turns[-1].then.append(client.tool_result("same"))


class Run:
    def __init__(self, seed, daemon):
        self.chance, self.daemon, self.numbers = random.Random(seed), daemon, itertools.count(100)
        self.counts, self.failed = Counter(), {}
        self.talkers = [Talker(self) for _ in range(3)]

    @property
    def time(self):
        return int(self.daemon.now.timestamp())

    def wait(self, seconds):
        self.daemon.now += timedelta(seconds=seconds)

    def id(self):
        return f"{self.chance.getrandbits(40):013}"

    def words(self):
        return self.chance.choices(["yes", "go on", f"what about item {next(self.numbers)}?"], [4, 2, 14])[0]

    def step(self):
        chance, who = self.chance, self.chance.randrange(3)
        talker, action = self.talkers[who], chance.choice(ACTIONS)
        place = chance.randrange(len(talker.turns) or 1)
        self.wait(36_000 if action == "sleep" else chance.choice([20, 60, 60, 300]))
        if action == "poll":
            return self.poll()
        if action == "twins":
            return self.twins()
        if action == "regenerate" and talker.turns and talker.turns[-1].then:
            return talker.say(talker.turns.pop().words)
        if action in ("undo", "edit"):
            del talker.turns[-1 if action == "undo" else place :]
        elif action in ("trim", "compact"):
            del talker.turns[:place]
            talker.summary = [user(f"Summary {next(self.numbers)}.")] * (action == "compact")
        elif action == "fork":
            talker = self.talkers[who - 1] = talker.twin()
        elif action == "reorder":
            talker.reversed = not talker.reversed
        elif action == "tool":
            talker.say(answer=talker.answer(calls=[("read", {})]))
            self.wait(chance.choice([1, 400]))
            talker.take_result()
            return talker.call(talker.answer())
        elif action in ("fail", "retry"):
            talker.say(fails=True)
            self.wait(30)
            if action == "retry":
                return talker.call(talker.answer())
        return talker.say()

    def poll(self):
        """One prompt every five minutes, through an outage. The last reply is news, and gets a question."""
        poller, words = Talker(self), "Is the build green?"
        for fails in self.chance.choices([False, True], k=4):
            poller.turns = []
            poller.say(words, say("All is well.", id=self.id()), fails=fails)
            self.wait(300)
        poller.turns = []
        poller.say(words, say(f"Build {next(self.numbers)} failed.", id=self.id()))
        self.wait(20)
        poller.say()

    def twins(self):
        """A program runs the same conversation several times over, turn by turn."""
        first, opening = Talker(self), f"Take test {next(self.numbers)}."
        twins = [first, first.twin(), first.twin()]
        for words, reply in ((opening, "Ready."), ("yes", "Done."), (None, None)):
            for twin in twins:
                self.wait(2)
                twin.say(words, reply and say(reply, id=self.id()))


def play(template, seed, *, forgetful):
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        template.backup(db)
        db.row_factory = sqlite3.Row
        run = Run(seed, Daemon(db, forgetful=forgetful))
        for _ in range(run.chance.randint(8, 30)):
            run.step()
        columns = "id, chat_id, parent_id, kind, created_at, stamp_on, content"
        rows = db.execute(f"SELECT {columns} FROM messages UNION ALL SELECT {CALLS} FROM calls").fetchall()
        return run.counts, run.daemon.sent, list(map(tuple, rows))


CALLS = "id, chat_id, base_id, layout, versions, last_id, cache_break"


@pytest.mark.timeout(3600)
def test_no_stamp_is_wrong_few_are_lost_and_no_cache_changes_a_byte_or_a_row(tmp_path, scale):
    total = Counter()
    with schema.opened(str(tmp_path / "history.db")) as template:
        for seed in {*range(scale(200, 10_000)), *HARD_SEEDS}:
            result = play(template, seed, forgetful=False)
            assert not result[0]["wrong"], f"seed {seed}"
            assert play(template, seed, forgetful=True) == result, f"seed {seed}"
            total += result[0]
    print(f"{total['lost']:,} of {total.total():,} stamps were lost")
    assert total["lost"] < total.total() / scale(500, 1000)
