"""A client of the gateway that holds its own history, in any wire format."""

import json

PATHS = {"openai-chat": "chat/completions", "openai-responses": "responses", "claude": "messages"}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def system(content):
    return {"role": "system", "content": content}


def text(words, **more):
    return {"type": "text", "text": words} | more


class Client:
    def __init__(self, world, api="openai-chat", headers=None, **fields):
        self.world, self.api, self.headers, self.fields = world, api, headers or {}, fields
        self.history = []

    def body(self, messages):
        return {
            "model": "m",
            "input" if self.api == "openai-responses" else "messages": messages,
        } | self.fields

    @property
    def path(self):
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
