"""Asks a real model about the time in each style, through the daemon's own chats.

`pytest tests/model/test_time_questions.py --full -s` prints the table in docs/stamps.md. Wording is tuned
with CLAWMINI_TESTS_SEED=1, and never on the default seed.
"""

import calendar
import os
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest

from tests.support.replies import say
from tests.support.world import NEW_YORK

pytestmark = pytest.mark.xdist_group("llama")

SEED = int(os.environ.get("CLAWMINI_TESTS_SEED", "2"))
SIMPLE = {
    "year": ["What year is it?", "Which year are we in?", "Tell me the current year."],
    "month": ["What month is it?", "Which month are we in?", "Tell me the current month."],
    "weekday": [
        "What day of the week is it?",
        "Which weekday is it today?",
        "Tell me today's day of the week.",
    ],
    "clock": ["What time is it?", "Do you know what time it is now?", "Tell me the current time."],
    "hours since": [
        "How many hours have passed since my last message?",
        "How many hours ago was my previous message?",
        "How long was I away, in hours?",
    ],
    "days since": [
        "How many days have passed since my last message?",
        "How many days ago was my previous message?",
        "How long was I away, in days?",
    ],
}
HARD = {
    "yesterday": [
        "Was my last message yesterday? Answer yes or no.",
        "Did I send my previous message yesterday? Yes or no?",
    ],
    "several gaps": [
        "How many hours have passed since my first message?",
        "How many hours ago did this conversation start?",
    ],
    "tomorrow": ["What day of the week is it tomorrow?", "Which weekday will tomorrow be?"],
}
OPENINGS = [
    "I am starting the backup.",
    "The cake is in the oven.",
    "I sent the report.",
    "I am off for a walk.",
]
NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


class Question(NamedTuple):
    kind: str
    text: str
    times: list[datetime]  # of each message; the last is the question's


def questions(kinds, count):
    for kind, phrasings in kinds.items():
        chance = random.Random(f"{SEED} {kind}")
        for number in range(count):
            now = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=chance.randrange(8 * 365 * 1440))
            while True:
                hours, days = chance.uniform(1, 20), chance.uniform(2, 20)
                gaps = {
                    "hours since": [hours],
                    "days since": [24 * days],
                    "yesterday": [chance.uniform(0.1, 72)],
                    "several gaps": [hours / 2 + 2, chance.uniform(1, 2)],
                }.get(kind, chance.choice([[], [hours], [24 * days]]))
                times = [(now - timedelta(minutes=int(60 * gap))).astimezone(NEW_YORK) for gap in [*gaps, 0]]
                question = Question(kind, phrasings[number % len(phrasings)], times)
                if kind != "yesterday" or was_yesterday(question) == (number % 4 < 2):  # half of each
                    break
            yield question


def was_yesterday(question):
    return (question.times[-1].date() - question.times[0].date()).days == 1


def is_right(question, reply):
    """The first value of the kind that was asked for counts. A span in one unit can be rounded."""
    now, reply = question.times[-1], reply.lower()

    def first(pattern):
        found = re.search(rf"\b(?:{pattern})\b".lower(), reply)
        return found[0] if found else ""

    match question.kind:
        case "year":
            return first(r"(?:19|20)\d\d") == str(now.year)
        case "month":
            return first("|".join(calendar.month_name[1:])) == f"{now:%B}".lower()
        case "weekday" | "tomorrow":
            day = now + timedelta(days=question.kind == "tomorrow")
            return first("|".join(calendar.day_name)) == f"{day:%A}".lower()
        case "clock":
            told = first(r"\d\d?:\d\d(?: ?[ap]m)?").replace(" ", "").lstrip("0")
            return told in {f"{now:{form}}".lower().lstrip("0") for form in ("%H:%M", "%I:%M%p")}
        case "yesterday":
            return first("yes|no") == ("yes" if was_yesterday(question) else "no")
    unit, seconds = ("day", 86_400) if question.kind == "days since" else ("hour", 3600)
    span = (now.timestamp() - question.times[0].timestamp()) / seconds
    finer = re.search(rf"{unit}s?(?:,| and|, and) (\d+) (?:hour|minute)", reply)
    if finer:
        exact = int(span), int(span % 1 * (24 if unit == "day" else 60) + 1e-6)
        return (first(rf"\d+(?= {unit})"), finer[1]) == tuple(map(str, exact))
    told = first(rf"(?:[\d.]+|{'|'.join(NUMBERS)})(?= {unit}s?\b)|^\d+(?=\.?$)")
    return told in {
        word for count in (int(span), round(span)) for word in (str(count), *NUMBERS[count : count + 1])
    }


def ask(world, llama, style, asked):
    """Counts the right answers of each kind, and under "copied" the replies that open with a stamp."""
    world.provider.usual = lambda request: say("Noted.")
    world.configure(
        timestampPrefix=style,
        tools=False,
        systemPrompt="You are a helpful assistant.",
        providers=world.settings["providers"] | {"llamacpp": {"baseUrl": f"{llama}/v1"}},
    )
    score = Counter()
    for question in asked:
        chat = os.urandom(6).hex()
        for number, world.now in enumerate(question.times[:-1]):
            world.send(OPENINGS[(world.now.minute + number) % len(OPENINGS)], chat=chat)
        world.now = question.times[-1]
        reply = world.send(question.text, chat=chat, model="llamacpp/m")
        assert reply.error is None
        score[question.kind] += is_right(question, reply)
        score["copied"] += world.said("assistant")[-1].lstrip().startswith("[")
    return score


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("year", "It is 2026.", "2023, not 2026"),
        ("month", "March", "It is May."),
        ("weekday", "It is Monday.", "Tuesday or Monday"),
        ("tomorrow", "Tuesday", "Monday"),
        ("clock", "It is 1:05 PM EDT.", "1:05 AM"),
        ("clock", "13:05", "1:05"),
        ("hours since", "Three hours.", "13 hours"),
        ("hours since", "4 hours", "3 days"),
        ("hours since", "3 hours and 45 minutes", "4 hours and 45 minutes"),
        ("yesterday", "No.", "Yes, I know."),
    ],
)
def test_the_scoring_tells_right_from_wrong(kind, right, wrong):
    question = Question(kind, "", [datetime(2026, 3, 30, *at, tzinfo=NEW_YORK) for at in ((9, 20), (13, 5))])
    assert (is_right(question, right), is_right(question, wrong)) == (True, False)


@pytest.mark.timeout(3600)
def test_a_small_model_answers_best_with_words(world, llama, scale):
    count = int(os.environ.get("CLAWMINI_TESTS_QUESTIONS", scale(2, 12)))  # of each kind
    kinds = scale(SIMPLE, SIMPLE | HARD)
    asked = list(questions(kinds, count))
    scores = {
        style: ask(world, llama, style, asked) for style in [*scale([], ["default"]), "weekday", "words"]
    }
    print(f"\n| Right, of {count} | {' | '.join(scores)} |")
    for row in [*kinds, "copied"]:
        print(f"| {row} | {' | '.join(str(score[row]) for score in scores.values())} |")
    simple = {style: sum(score[kind] for kind in SIMPLE) for style, score in scores.items()}
    assert scores["words"]["year"] == count
    assert simple["words"] > simple["weekday"]
