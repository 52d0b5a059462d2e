"""Conversations in the shapes that opencode, Codex and aider give them."""

import json

from tests.support.client import Client, assistant, stamped, system, text, user
from tests.support.replies import say

OPENCODE = {"User-Agent": "opencode/1.19.5", "x-session-id": "ses_1"}


def environment(day):
    return (
        f"You help with code.\n<env>\n  Platform: linux\n  Today's date: {day}\n</env>\nToday's date: stays"
    )


def today(weekday):
    return f"\n\n<system-reminder>Today is {weekday}.</system-reminder>"


def test_opencode(world):
    def ask(day, *messages, headers=OPENCODE):
        reply = Client(world, "claude", headers, system=[text(environment(day))]).ask(list(messages))
        world.later(hours=9)
        return reply[0]

    title = Client(world, "claude", OPENCODE, system="You are a title generator. Be short.")
    title.ask([user([text("Generate a title for this conversation:\n"), text("Fix the login bug")])])
    marked = text("Fix the login bug", cache_control={"type": "ephemeral"})
    first = ask("Mon Mar 30 2026", user([marked, text("<system-reminder>\nOnly plan.\n</system-reminder>")]))
    attached = user([text("<path>a.py</path> print()"), text("And this")])
    history = [user("Fix the login bug"), first, attached]
    history += [ask("Mon Mar 30 2026", *history), user("Go on")]
    history += [ask("Tue Mar 31 2026", *history)]
    expected = [
        stamped("09:07", f"Fix the login bug{today('Monday')}"),
        "<path>a.py</path> print()|" + stamped("18:07", "And this"),
        stamped("03:07", f"Go on{today('Tuesday')}", "2026-03-31"),
    ]
    assert world.provider.last.texts == expected
    undated = "You help with code.\n<env>\n  Platform: linux\n</env>\nToday's date: stays"
    assert {request.json["system"][0]["text"] for request in world.provider.requests[1:]} == {undated}
    assert world.column("SELECT cache_break FROM calls")[-1] is None

    ask("Tue Mar 31 2026", *history, user("In a fork"), headers=OPENCODE | {"x-session-id": "ses_2"})
    assert world.provider.last.texts[:3] == expected
    ask("Tue Mar 31 2026", user("What did we do so far?"), assistant("A summary."), user("After compaction"))
    assert world.sql("SELECT chat, content FROM history WHERE role = 'user'") == [
        ("opencode/fix-the-login-bug", "Fix the login bug"),
        ("opencode/fix-the-login-bug", "And this"),
        ("opencode/fix-the-login-bug", "Go on"),
        ("opencode/in-a-fork", "In a fork"),
        ("opencode/fix-the-login-bug", "After compaction"),
    ]
    assert "title" not in world.cli("history").stdout
    assert world.objects("history", "--chat", "opencode/in-a-fork")[0]["content"] == "Fix the login bug"


def test_the_date_line_stays_unless_a_stamp_shows_the_date(world):
    client = Client(world)
    for setting, kept in [(True, False), ("reminder", False), ("[{time}] ", True), (False, True)]:
        world.configure(timestampPrefix=setting)
        client.ask([system(environment("Mon Mar 30 2026")), user(environment("Mon Mar 30 2026"))])
        assert ["Mon Mar 30 2026\n" in m["content"] for m in world.provider.last.messages] == [kept, True]


def test_codex(world):
    def item(number, words):
        content = [{"type": "input_text", "text": words}]
        return {"type": "message", "id": f"msg_0000-0000-0000-{number}", "role": "user", "content": content}

    client = Client(world, "openai-responses", {"User-Agent": "codex_exec/0.177.4", "session-id": "s"})
    context = item(0, "<environment_context>\n<cwd>/p</cwd>\n</environment_context>")
    client.history = [{"role": "developer", "content": "Code well."}, context]
    asked = [item(number, "yes") for number in (1, 2, 3)]
    for message in asked:
        client.say(message)
        world.later(minutes=1)
    stamps = [stamped(f"09:0{minute}", "yes") for minute in (7, 8, 9)]
    assert client.say(item(4, "You are performing a CONTEXT CHECKPOINT COMPACTION. Sum up."))[1:4] == stamps
    client.history = [
        *asked[1:],
        context,
        item(5, "Another language model started to solve this problem. So far: x"),
    ]
    assert client.say()[:2] == stamps[1:]
    world.restart()
    seen = client.say(item(6, "yes"))
    assert [*seen[:2], seen[-1]] == [*stamps[1:], stamped("09:10", "yes")]
    assert world.sql("SELECT chat, content FROM history WHERE role = 'user'") == [("codex/yes", "yes")] * 4


def test_aider(world):
    prompt = system("Act as an expert software developer. Edit files.")
    rules = "\n\n# *SEARCH/REPLACE block* Rules:\n\nKeep to the format."
    world.provider.usual = lambda request: say("\nSure.\n")
    done = []
    for number, words in enumerate(["rename f", "yes", "yes"]):
        repository = [
            user(f"Here are summaries of some files present in my git repository. {number}"),
            assistant("Ok."),
        ]
        files = [user(f"I have *added these files to the chat* {number}"), assistant("Ok.")] * bool(number)
        Client(world).ask([prompt, *repository, *done, *files, user(words + rules)])
        Client(world).ask(
            [
                system("You are an expert software engineer that generates concise, one-line Git notes."),
                user("a diff"),
            ]
        )
        done += [user(words), assistant("Sure.")]
        world.later(minutes=1)
    seen = [said for said in world.provider.requests[-2].texts if said.startswith("[")]
    assert seen == [stamped("09:07", "rename f"), stamped("09:08", "yes"), stamped("09:09", "yes" + rules)]
    assert world.said() == ["rename f", "yes", "yes"]
    assert world.column("SELECT name FROM chats ORDER BY id") == ["aider/rename-f", "aider/side-requests"]
    world.cli("chats", "delete", "aider/rename-f", "--yes")
    assert b"a diff" not in world.bytes_on_disk()


def test_replies_that_come_back_rewritten_are_still_ours(world):
    client = Client(world)
    world.provider.will(say(calls=[("read", '{"a":1}')]), say("<think>hm</think>\n\nDone."))
    client.say("one")
    call = client.history[-1]
    call["content"], call["tool_calls"][0]["function"]["arguments"] = "", json.dumps({"a": 1}, indent=2)
    client.say(client.tool_result("x"))
    client.history[-1] = assistant([text("Done.")])
    client.say("two")
    assert world.sql("SELECT count(*), count(created_at) FROM history") == [(6, 6)]


def test_a_person_who_types_what_a_client_would_is_still_a_person(world):
    typed = [
        "Generate a title for this conversation please",
        "I committed the changes with git hash abc123, now what?",
        "<path>/usr/bin is missing, why?",
        "<system-reminder> what does this tag mean?",
        "What did we do so far?",
        "Translate this.\n\nReply in English.\nBonjour",
    ]
    client = Client(world)
    assert [client.say(words)[-1] for words in typed] == [stamped("09:07", words) for words in typed]
    assert world.said() == typed


def test_replies_that_come_back_as_references_or_without_their_parroted_stamp(world):
    client = Client(world, "openai-responses")
    world.provider.will(say("a", id="1"), say(stamped("09:07", "b")))
    client.say("one")
    client.history[-1] = {"type": "item_reference", "id": "msg_1"}
    client.say("two")
    client.history[-1] = assistant("b")
    world.restart()
    assert client.say("three") == [stamped("09:07", words) for words in ("one", "two", "three")]
    assert world.sql("SELECT count(*), count(created_at) FROM history") == [(6, 6)]


def test_a_person_can_open_with_the_words_of_a_notice(world):
    client = Client(world, "claude", {"User-Agent": "claude-cli/2", "x-claude-code-session-id": "s"})
    for words in (
        "Start",
        "Continue from where you left off.",
        "Continue from where you left off. Add tests.",
    ):
        client.say(words)
    assert world.said() == ["Start", "Continue from where you left off. Add tests."]
