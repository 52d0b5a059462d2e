"""A client of the gateway that holds its own history, in any wire format."""

import json

PATHS = {"openai-chat": "chat/completions", "openai-responses": "responses", "claude": "messages"}
# These two have no provider of their own in a test's workspace.
NATIVE_PATHS = {"gemini": "v1beta/models/m:generateContent", "ollama": "api/chat"}
ALL_APIS = (*PATHS, *NATIVE_PATHS)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def system(content):
    return {"role": "system", "content": content}


def text(words, **more):
    return {"type": "text", "text": words} | more


def _content(message):
    """A message of plain text in Gemini's shape."""
    role = message["role"].replace("assistant", "model")
    return message if "parts" in message else {"role": role, "parts": [{"text": message["content"]}]}


class Client:
    def __init__(self, world, api="openai-chat", headers=None, **fields):
        self.world, self.api, self.headers, self.fields = world, api, headers or {}, fields
        self.history = []
        if api == "ollama":
            self.fields.setdefault("stream", False)

    def body(self, messages):
        if self.api == "gemini":
            return {"contents": [_content(message) for message in messages]} | self.fields
        return {
            "model": "m",
            "input" if self.api == "openai-responses" else "messages": messages,
        } | self.fields

    @property
    def path(self):
        if self.api in NATIVE_PATHS:
            return f"openai-chat/{NATIVE_PATHS[self.api]}"
        return f"{self.api}/{PATHS[self.api]}"

    def post(self, messages):
        return self.world.http(self.path, self.body(messages), self.headers)

    def ask(self, messages):
        """The reply's items."""
        response = self.post(messages)
        assert response.status == 200, response.body
        reply = json.loads(response.body)
        if self.api == "openai-chat":
            return [reply["choices"][0]["message"]]
        if self.api in NATIVE_PATHS:
            return [reply["message"] if self.api == "ollama" else reply["candidates"][0]["content"]]
        return reply["output"] if self.api == "openai-responses" else [assistant(reply["content"])]

    def say(self, content=None):
        """Takes a turn, and gives the user's messages as the provider got them."""
        if content is not None:
            self.history.append(content if isinstance(content, dict) else user(content))
        self.history += self.ask(self.history)
        return self.world.provider.last.texts

    def tool_result(self, output):
        last = self.history[-1]
        if self.api == "openai-chat":
            return {"role": "tool", "tool_call_id": last["tool_calls"][0]["id"], "content": output}
        if self.api == "openai-responses":
            return {"type": "function_call_output", "call_id": last["call_id"], "output": output}
        return user([{"type": "tool_result", "tool_use_id": last["content"][-1]["id"], "content": output}])


def stamped(clock, words, day="2026-03-30"):
    return f"[{day} {clock} EDT] {words}"


def extends(earlier, later):
    """Whether one request's messages start with another's, byte for byte."""

    def messages(request):
        body = request.body.decode()
        key = '"input":' if "input" in request.json else '"messages":'
        start = body.index("[", body.index(key))
        return body[start : json.JSONDecoder().raw_decode(body, start)[1] - 1]

    return messages(later).startswith(messages(earlier))
