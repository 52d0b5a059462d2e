"""This checkout beside an earlier revision. The two take each step in turn, in a random order."""

import asyncio
import os
import random
from collections import defaultdict
from statistics import median

from tests.benchmarks import scale
from tests.benchmarks.load import Agent, Connection, Conversation, Target
from tests.benchmarks.peers import throughput, timed_turn
from tests.benchmarks.programs import BASELINE, PORTS, Programs
from tests.support.world import APIS


class Side:
    """One install. A measure yields a label and milliseconds for each step; an untimed one has no label."""

    def __init__(self, programs):
        self.programs = programs

    async def restart(self):
        if "clawmini" in self.programs.running:
            self.programs.stop("clawmini")
        target, took = await self.programs.start("clawmini")
        self.connection = await Connection.to(target)
        return took

    async def start(self):
        for _ in range(7):
            yield "Start until the first request is served", await self.restart()

    async def short_chats(self):
        for number in range(400):
            conversation, stream = Conversation(), number % 2
            for _ in range(5):
                yield None, await self.connection.turn(conversation)
            label = "A stream of 200 events" if stream else "11 messages"
            yield label, await self.connection.call(conversation.ask(), stream)
        for _ in range(15):
            yield "1,000 requests from 16 clients", 1e6 / await throughput(self.connection.target, 1.5)

    async def first_word(self):
        direct = await Connection.to(Target("direct", PORTS["direct"]))
        for _ in range(50):
            talks = [(connection, Conversation()) for connection in (self.connection, direct)]
            for _ in range(8):
                times = await timed_turn(talks)
                yield "Added before the first word of a short chat", times["clawmini"] - times["direct"]

    async def long_chats(self):
        for conversation, label, first, last in (
            (Conversation(), "1,000 messages", 440, 560),
            *((Agent(), "An agent's request", 0, 100) for _ in range(2)),
        ):
            for turn in range(last):
                yield turn >= first and label, await self.connection.turn(conversation)

    async def large_requests(self):
        for api in APIS * 3:
            for count in (1000, 1000, 1000, 10_000):
                conversation, label = Conversation(api, unseen=count), f"{count:,} messages"
                yield f"{label}, all new", await self.connection.turn(conversation)
                yield None, await asyncio.sleep(1)
                for _ in range(9):
                    yield f"{label}, next turn", await self.connection.turn(conversation)
                yield None, await self.restart()
                yield f"{label}, first after a restart", await self.connection.turn(conversation)
            for megabytes in (2, 20):
                image = scale.ATTACHMENTS[api](os.urandom(megabytes * 500_000).hex())
                conversation = Conversation(api).ask(attachment=image)
                yield f"{megabytes} MB image", await self.connection.call(conversation)
                conversation.answered(conversation.reply_from(self.connection.target))
                yield None, await asyncio.sleep(0.3)
                yield f"{megabytes} MB image, next turn", await self.connection.turn(conversation)

    async def alike(self):
        for number in range(3000):
            conversation = Conversation().ask("hi mark-00000000")
            conversation.mark = "00000000"
            yield None, await self.connection.call(conversation)
            conversation.answered(conversation.reply_from(self.connection.target))
            yield (
                number > 2500 and "Second turn, 3,000 chats open alike",
                await self.connection.turn(conversation),
            )

    async def commands(self):
        programs = self.programs
        scale.write_chat_file(path := programs.home / "chat.jsonl", 30_000)
        for _ in range(3):
            yield "`import` of 30,000 messages", programs.run("clawmini", "import", path, "--chat", "big")
            yield None, programs.run("clawmini", "send", "hi mark-00000001")
            for command in scale.COMMANDS * 5:
                yield f"`{command}`", programs.run("clawmini", *command.split())
            for route in scale.ROUTES * 10:
                yield f"Page `/{route}`", scale.get(self.connection.target, route)
            yield "`export --chat big`", programs.run("clawmini", "export", "--chat", "big", quiet=True)
            yield "`chats delete big`", programs.run("clawmini", "chats", "delete", "big", "--yes")


MEASURES = ("short_chats", "first_word", "long_chats", "large_requests", "alike", "commands", "start")


async def report(programs):
    await programs.start("direct")
    (home := programs.home / "baseline").mkdir()
    with Programs(home, BASELINE, 9110) as earlier:
        sides = [Side(programs), Side(earlier)]
        print("| Whole time, ms | Now | Baseline | Ratio |\n|---|---|---|---|")
        for measure in os.environ.get("MEASURES", " ".join(MEASURES)).split():
            for side in sides:
                side.connection = await scale.fresh(side.programs, measure)
            steps, times = [getattr(side, measure)() for side in sides], defaultdict(lambda: ([], []))
            try:
                while True:
                    for which in random.sample((0, 1), 2):
                        label, took = await anext(steps[which])
                        times[label][which].append(took)
            except StopAsyncIteration:
                pass
            for label in filter(None, times):
                now, then = map(median, times[label])
                print(f"| {label} | {now:,.2f} | {then:,.2f} | {now / then:.2f} |", flush=True)
