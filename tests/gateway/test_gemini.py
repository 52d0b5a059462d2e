"""Gemini's own API, through its official library and in the shapes that Gemini CLI gives it."""

import json

import pytest
from google import genai
from google.genai import errors, types

from clawmini.settings.values import PREDEFINED
from clawmini.upstream.client import url_for
from tests.support.client import stamped
from tests.support.native_replies import gemini
from tests.support.provider import Raw
from tests.support.replies import say

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBtb2RlbA=="
CLI = {"User-Agent": "GeminiCLI-tui/0.72.0/m (linux; x64)"}
TIME = "<system-reminder>Time: [2026-03-30 09:17 EDT]</system-reminder>"


@pytest.fixture
def google(world):
    """The library's client, for a provider whose base URL ends as Google's does."""
    base_url = world.provider.url.replace("/v1", "/v1beta/openai")
    world.configure(
        providers=world.settings["providers"] | {"g": {"api": "openai-chat", "baseUrl": base_url}}
    )
    return genai.Client(api_key="made-up", http_options={"base_url": world.url("g"), "api_version": "v1"})


def said(role, *parts):
    return {"role": role, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def ask(world, contents, headers=None, method="generateContent", **fields):
    """The contents as the provider got them."""
    response = world.http(f"openai-chat/v1beta/models/m:{method}", {"contents": contents} | fields, headers)
    assert response.status == 200, response.body
    return world.provider.last.json["contents"]


@pytest.mark.parametrize("streams", [False, True])
def test_the_library_holds_a_chat_with_a_signed_call(world, google, streams):
    def find_kettle(room: str) -> str:
        world.later(minutes=10)
        return f"Not in the {room}."

    world.provider.will(
        say(calls=[("find_kettle", {"room": "hall"})], signature=SIGNATURE),
        say("Not ", "there.", signature=SIGNATURE),
    )
    config = types.GenerateContentConfig(system_instruction="Be brief.", tools=[find_kettle])
    chat = google.chats.create(model="flash", config=config)
    for words in ("Where is it?", "Thanks"):
        list(chat.send_message_stream(words)) if streams else chat.send_message(words)
        world.later(minutes=1)
        world.restart()

    _, second, last = world.provider.requests
    method = "streamGenerateContent?alt=sse" if streams else "generateContent"
    assert (last.path, last.headers["x-goog-api-key"]) == (f"/v1/models/flash:{method}", "made-up")
    sent = last.json["contents"]
    assert sent[: len(second.json["contents"])] == second.json["contents"]
    asked, result, thanks = [content["parts"][0] for content in sent if content["role"] == "user"]
    assert [asked["text"], thanks["text"]] == [stamped("09:07", "Where is it?"), stamped("09:18", "Thanks")]
    assert result["functionResponse"]["response"] == {
        "result": "Not in the hall.",
        "time_of_this_result": TIME,
    }
    assert last.body.count(SIGNATURE.encode()) == 2
    assert world.sql(
        "SELECT role, content, created_at IS NOT NULL FROM history WHERE role IN ('user', 'assistant')"
    ) == [
        ("user", "Where is it?", 1),
        ("assistant", "", 1),
        ("assistant", "Not there.", 1),
        ("user", "Thanks", 1),
        ("assistant", "reply 3", 1),
    ]
    usage = (
        "SELECT DISTINCT model, outcome, input_tokens, cached_tokens, output_tokens, cache_break FROM calls"
    )
    assert world.sql(usage) == [("flash", "ok", 10, 4, 3, None)]
    assert world.column("SELECT count(*) FROM messages WHERE instr(wire, ?)", SIGNATURE) == [2]


def test_the_library_counts_tokens_lists_models_and_shows_our_errors(world, google):
    world.provider.will(Raw(200, b'{"totalTokens": 21}'), Raw(200, b'{"models": [{"name": "models/flash"}]}'))
    assert google.models.count_tokens(model="flash", contents="hi").total_tokens == 21
    assert world.provider.last.json["contents"] == [said("user", stamped("09:07", "hi"))]
    assert [model.name for model in google.models.list()] == ["models/flash"]
    assert (world.provider.last.path, world.said()) == ("/v1/models", [])
    astray = genai.Client(api_key="made-up", http_options={"base_url": world.url("nowhere")})
    with pytest.raises(errors.ClientError, match="unknown provider") as caught:
        astray.models.generate_content(model="flash", contents="hi")
    assert caught.value.status == "NOT_FOUND"


@pytest.mark.parametrize(
    ("path", "address"),
    [
        ("/v1beta/models/m:streamGenerateContent?alt=sse", "/v1beta/models/m:streamGenerateContent?alt=sse"),
        ("/v1/models/m:generateContent", "/v1/models/m:generateContent"),
        ("/models/m:generateContent", "/v1beta/models/m:generateContent"),
        ("/v1alpha/cachedContents", "/v1alpha/cachedContents"),
        ("/upload/v1beta/files?key=k", "/upload/v1beta/files?key=k"),
        ("/v1/chat/completions", "/v1beta/openai/chat/completions"),
        ("/v1beta/openai/chat/completions", "/v1beta/openai/chat/completions"),
        ("/v1/models", "/v1beta/openai/models"),
    ],
)
def test_both_of_googles_apis_are_reached_under_one_name(path, address):
    assert str(url_for(PREDEFINED["gemini"], path)) == f"https://generativelanguage.googleapis.com{address}"


def test_rest_as_people_write_it(world):
    image = {"inline_data": {"mime_type": "image/png", "data": "AAAA"}}
    assert ask(world, [{"parts": {"text": "hi"}}], system_instruction={"parts": {"text": "Be brief."}}) == [
        {"parts": {"text": stamped("09:07", "hi")}}
    ]
    assert ask(world, [{"parts": [image]}]) == [{"parts": [image, {"text": "[2026-03-30 09:07 EDT]"}]}]
    events = [json.loads(chunk.removeprefix(b"data:")) for chunk in gemini(say("One ", "array."), True)]
    world.provider.will(Raw(200, json.dumps(events).encode()))
    ask(world, [said("user", "Stream it")], method="streamGenerateContent")
    assert (world.said("assistant")[-1], world.outcomes()) == ("One array.", ["ok"] * 3)


def test_a_blocked_prompt_and_a_broken_stream_are_not_whole_replies(world):
    world.provider.will(
        Raw(200, b'{"promptFeedback": {"blockReason": "SAFETY"}}'),
        Raw(200, gemini(say("Half", " more"), True)[:1]),
    )
    ask(world, [said("user", "one")])
    ask(world, [said("user", "two")], method="streamGenerateContent?alt=sse")
    assert world.sql("SELECT outcome, error FROM calls") == [
        ("failed", "the prompt was blocked: SAFETY"),
        ("cut", "the reply stopped before its end"),
    ]


def context(date_line):
    return f"<session_context>{date_line}\n- **Workspace Directories:**\n  - /p\n</session_context>"


def test_gemini_cli(world):
    def turn(contents):
        router = said("user", "\nYou are a specialized Task Routing AI. Score this.")
        assert ask(world, contents, CLI, systemInstruction=router) == contents
        return ask(world, contents, CLI, systemInstruction=said("user", "Help with code."))

    def called(call_id, signature):
        call = {"functionCall": {"id": call_id, "name": "read", "args": {}}, "thoughtSignature": signature}
        response = {"functionResponse": {"id": call_id, "name": "read", "response": {"output": "shed"}}}
        return [said("model", call), said("user", response)]

    files = ["\n--- Content from referenced files ---", "A file's text", "\n--- End of content ---"]
    monday = said("user", context("\nToday's date is Monday, March 30."), "Read @a", *files)
    world.provider.will(say("{}"), say(calls=[("read", {})], signature=SIGNATURE), say("In the shed."))
    turn([monday])
    world.later(minutes=10)
    before = ask(
        world, [monday, *called("read_1", SIGNATURE)], CLI, systemInstruction=said("user", "Help with code.")
    )
    weekday = "\n\n<system-reminder>Today is Monday.</system-reminder>"
    assert before[0] == said("user", context(""), stamped("09:07", f"Read @a{weekday}"), *files)
    assert before[2]["parts"][0]["functionResponse"]["response"] == {"output": f"shed\n\n{TIME}"}

    world.later(days=1)
    world.restart()
    tuesday = said("user", context("\nToday's date is Tuesday, March 31."), "Read @a", *files)
    resumed = called("read__read_1", "skip_thought_signature_validator")
    after = turn([tuesday, *resumed, said("model", "In the shed."), said("user", "Again")])
    assert after[:2] == [before[0], resumed[0]]
    assert after[2]["parts"][0]["functionResponse"]["response"] == {"output": f"shed\n\n{TIME}"}
    assert world.sql("SELECT chat, project, content FROM history WHERE role = 'user'") == [
        ("gemini/read-a", "/p", "Read @a"),
        ("gemini/read-a", "/p", "Again"),
    ]
